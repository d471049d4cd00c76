"""One run of one test, as the controller sees it."""

from dataclasses import dataclass, field

from msgspec import structs

from kernlane._model.results import Span, Verdict
from kernlane._runner.controller.host_use import HostUse
from kernlane._runner.protocol import messages
from kernlane._runner.protocol.crash import OUT_OF_TIME, CrashReport
from kernlane._runner.scheduler.backlog import Job
from kernlane._util.text import clip

_LONGEST_TEXT = 64 * 1024


@dataclass
class Attempt:
    job: Job
    location: messages.Location
    began: float
    waited: float = 0.0
    """For the device, before the test started."""
    transcript: list[messages.Reported | messages.Warned] = field(default_factory=list)
    used: messages.Used = field(default_factory=messages.Used)
    sampled_memory: int | None = None
    host: HostUse = field(default_factory=HostUse)
    had_neighbours: bool = False
    lost_a_process: bool = False
    """To the OOM killer."""
    met_a_fault: bool = False
    """Of its device, which has ruined its context or kept it from having one."""
    excuse: str | None = None
    """What was wrong with its device or its worker, through no fault of the test."""
    _paused: float = 0.0
    _held: float = 0.0
    _asked_at: float = 0.0
    _held_since: float | None = None
    _spans: list[Span] = field(default_factory=list)

    def acquiring(self, at: float) -> None:
        self._asked_at = at

    def granted(self, now: float) -> None:
        self._paused += now - self._asked_at
        self._held_since = self._held_since or now
        self._spans.append(Span("waiting", self._asked_at, now))

    def released(self, at: float) -> None:
        self._spans += [Span("holding", self._held_since, at)] if self._held_since else []
        self._held, self._held_since = self._held + at - (self._held_since or at), None

    def crashed(self, report: CrashReport, devices: tuple[str, ...], now: float) -> Verdict:
        """The verdict that its worker did not live to give, with what its earlier phases had reported."""
        reports = [entry for entry in self.transcript if isinstance(entry, messages.Reported)]
        sections = [section for entry in reports for section in entry.data.get("sections", ())]
        sections += [("Captured stdout", report.stdout), ("Captured stderr", report.stderr)]
        output = "".join(f"--- {title} ---\n{text.rstrip()}\n" for title, text in dict.fromkeys(sections) if text)
        message = "\n\n".join([report.explain_for_a_test(), *(entry.failure for entry in reports if entry.failure)])
        return Verdict(
            self.job.id,
            report.outcome,
            clip(message, _LONGEST_TEXT),
            seconds=now - self.began,
            devices=devices,
            cut_off=report.overdue == OUT_OF_TIME,
            output=clip(output, _LONGEST_TEXT),
            failed_at=(self.location[0], (self.location[1] or 0) + 1),
        )

    def measured(self, verdict: Verdict, worker: str, now: float) -> Verdict:
        """`verdict` with what only the controller has seen. Waiting for a device is no part of a test's time."""
        self.released(now)
        seconds = round(max(0.0, verdict.seconds - self._paused), 4)
        peaks = [peak for peak in (verdict.peak_memory, self.sampled_memory) if peak is not None]
        running = (span[1:3] for span in verdict.spans if span.kind == "running")
        start, end = next(running, None) or (self.began, now)
        spans = [("running", start, end), *(span[:3] for span in (*verdict.spans, *self._spans))]
        spans += [("waiting", start - self.waited, start)] if self.waited else []
        spans += [("holding", start, end)] if verdict.devices and not self.job.need.deferred else []
        host = self.host.figures(verdict)
        return structs.replace(
            verdict,
            spans=tuple(Span(*span, worker) for span in dict.fromkeys(spans)),
            target=self.job.key.target,
            seconds=seconds,
            wait_seconds=round(self.waited + self._paused, 4),
            held_seconds=round(self._held, 4) if self.job.need.deferred else seconds if verdict.devices else 0.0,
            peak_memory=max(peaks, default=None),
            cores=host.cores,
            peak_host_memory=host.peak,
            kept_host_memory=host.kept,
        )
