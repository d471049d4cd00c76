"""The controller's hold on one worker: its processes, its lease, its clock, and what it leaves behind."""

import math
import os
import signal
import socket
import time
from collections import deque
from dataclasses import dataclass, field, replace

from kernlane._devices.ledger import Lease
from kernlane._model.results import Span, Verdict
from kernlane._os.processes import Kept, describe_exit, oom_kills
from kernlane._plugin.output import read_capped
from kernlane._pool import messages
from kernlane._pool.backlog import Job
from kernlane._pool.channel import Channel
from kernlane._pool.decisions import Assign
from kernlane._pool.forkserver import ForkServer
from kernlane._util.text import clip

_DUMP_SECONDS = 1.0
_LONGEST_STACK = 32 * 1024


@dataclass
class Running:
    """The test that a worker has started and not finished."""

    job: Job
    location: messages.Location
    waited: float
    """For the device, before the test started."""
    began: float = field(default_factory=time.monotonic)
    worker: str = ""
    more: tuple[Job, ...] = ()
    deciding: bool = False
    sampled_memory: int | None = None
    _paused: float = 0.0
    _held: float = 0.0
    _asked_at: float = 0.0
    _held_since: float | None = None
    _spans: list[Span] = field(default_factory=list)

    def has_forfeited_more(self, heard_until: float) -> bool:
        """Whether the worker is sure to find their time up, so that another may have them."""
        return bool(self.more) and not self.deciding and heard_until - self.began > messages.SECONDS_WITHOUT_ASKING

    def acquiring(self, at: float) -> None:
        self._asked_at = at

    def granted(self) -> None:
        self._paused += (now := time.monotonic()) - self._asked_at
        self._held_since = self._held_since or now
        self._spans.append(Span("waiting", self._asked_at, now))

    def released(self, at: float) -> None:
        self._spans += [Span("holding", self._held_since, at)] if self._held_since else []
        self._held, self._held_since = self._held + at - (self._held_since or at), None

    def measured(self, verdict: Verdict) -> Verdict:
        """`verdict` with what only the controller has seen. Waiting for a device is no part of a test's time."""
        self.released(time.monotonic())
        seconds = round(max(0.0, verdict.seconds - self._paused), 4)
        peaks = [peak for peak in (verdict.peak_memory, self.sampled_memory) if peak is not None]
        running = (span[1:3] for span in verdict.spans if span.kind == "running")
        start, end = next(running, None) or (self.began, time.monotonic())
        spans = [("running", start, end), *(span[:3] for span in (*verdict.spans, *self._spans))]
        spans += [("waiting", start - self.waited, start)] if self.waited else []
        spans += [("holding", start, end)] if verdict.devices and not self.job.need.deferred else []
        return replace(
            verdict,
            spans=tuple(Span(*span, self.worker) for span in dict.fromkeys(spans)),
            target=self.job.key.target,
            seconds=seconds,
            wait_seconds=round(self.waited + self._paused, 4),
            held_seconds=round(self._held, 4) if self.job.need.deferred else seconds if verdict.devices else 0.0,
            peak_memory=max(peaks, default=None),
        )


@dataclass(frozen=True)
class Remains:
    """What a worker that died, or had to be killed, left to explain it."""

    cause: str
    timed_out: bool
    stack: str
    stdout: str
    stderr: str

    def explain(self, subject: str) -> str:
        """The last lines of output are included, since an abort or an exit prints its reason there."""
        tail = clip("\n".join(f"{self.stdout.rstrip()}\n{self.stderr.rstrip()}".strip().splitlines()[-10:]), 2000)
        parts = [f"{subject} {self.cause}", self.stack.strip(), f"Its last output:\n{tail}" if tail else ""]
        return "\n\n".join(filter(None, parts))


class Handle:
    def __init__(self, worker: int, brief: messages.Brief, server: ForkServer, lease: Lease) -> None:
        self.id = worker
        self.born = time.monotonic()
        self.brief = brief
        self.lease = lease
        self.assigned: deque[Assign] = deque()
        self.running: Running | None = None
        self.events: list[messages.Reported | messages.Warned] = []
        """Of the collection or the test under way. They are replayed together once it is over."""
        self.collecting: str | None = None
        self.ready = False
        self.spent = False
        self.session = 0
        self.checksum = 0
        self.shared = False
        """Whether anything else has been on its devices since its last test ended."""
        self.capture_files: list[int] = []
        self._allowed = 0.0
        self._deadline = math.inf
        self._left: float | None = None
        self._overdue = False
        self._oom_kills = oom_kills()
        brief.stacks.touch()
        link, workers_link = socket.socketpair()
        line, keepers_line = socket.socketpair()
        with workers_link, keepers_line:
            server.fork(brief, [workers_link.fileno(), keepers_line.fileno(), lease.descriptor])
        self.channel = Channel(link)
        self.process = Kept(line)

    @property
    def overdue(self) -> bool:
        return self._overdue

    @property
    def device_ids(self) -> list[str]:
        return [device.id for device in self.brief.pin]

    @property
    def is_hurrying(self) -> bool:
        """Whether it has tests to go on to, and so is not about to wait for an answer."""
        return any(current.more for current in (*self.assigned, self.running) if current)

    def start_test(self, started: messages.Started, waited: float) -> Running:
        self.allow(started.seconds)
        assignment = self.assigned.popleft()
        self.running = Running(
            assignment.job, started.location, waited + assignment.waited, worker=self.brief.name, more=assignment.more
        )
        return self.running

    def allow(self, seconds: float) -> None:
        """Restart the clock. Zero is no limit."""
        if not self._overdue:
            self._allowed = seconds
            self._deadline = time.monotonic() + seconds if seconds else math.inf

    def pause_clock(self, since: float) -> None:
        self._left, self._deadline = self._deadline - since, math.inf

    def answer(self, message: messages.Run | messages.Wait | messages.Granted) -> None:
        self.channel.send(message)
        if self._left is not None:
            self._deadline, self._left = time.monotonic() + self._left, None

    def enforce_clock(self, now: float) -> None:
        """When time is up, ask for the stacks, and kill on a later call, once they are written or are not coming."""
        if self._overdue and (now > self._deadline or self.has_dumped()):
            self.process.signal(signal.SIGKILL)
        elif not self._overdue and now > self._deadline:
            self.dump_stacks()

    def dump_stacks(self) -> None:
        self._overdue, self._deadline = True, time.monotonic() + _DUMP_SECONDS
        self.process.signal(messages.DUMP_STACKS)

    def has_dumped(self) -> bool:
        """The stacks are written a line at a time, so this waits for the file to go quiet."""
        status = self.brief.stacks.stat()
        return status.st_size > 0 and time.time() - status.st_mtime > 0.05

    def remains(self, status: int) -> Remains:
        cause = describe_exit(status, out_of_memory=oom_kills() > self._oom_kills)
        stack = self.brief.stacks.read_bytes().decode(errors="replace")
        output = [read_capped(file).decode(errors="replace") for file in self.capture_files] or ["", ""]
        if self._overdue:
            cause = f"took over {self._allowed:g} s, and was killed"
        return Remains(cause, self._overdue, clip(_without_harness(stack), _LONGEST_STACK), *output)

    def close(self) -> None:
        self.channel.close()
        self.process.close()
        for file in self.capture_files:
            os.close(file)


def _without_harness(stack: str) -> str:
    """Drop the forty frames of pytest and of the pool that lie under every test."""
    ours = ("/_pytest/", "/pluggy/", "/kernlane/_pool/", "/kernlane/_os/processes.py", '"<string>"')
    lines = stack.splitlines()
    return "\n".join(line for line in lines if not (line.startswith("  File") and any(map(line.__contains__, ours))))
