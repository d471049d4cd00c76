"""A pass is one trip through the tests, with its own scheduler. Every run has a test pass, which gives the verdicts."""

import abc
import signal
from collections.abc import Callable, Sequence
from typing import Any

from kernlane._devices.device import Device, Need
from kernlane._model.causes import Cause, cause_of_death
from kernlane._model.errors import ExitCode
from kernlane._model.results import Verdict
from kernlane._os.log import log
from kernlane._plan import Plan, Role
from kernlane._runner.controller.attempt import Attempt
from kernlane._runner.controller.events import Action, Begin, Note, Record, Stop, Withdraw
from kernlane._runner.controller.retries import Again, Circumstances, RetryPolicy
from kernlane._runner.controller.worker import Worker
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.scheduler.backlog import Job
from kernlane._runner.scheduler.scheduler import Scheduler
from kernlane._standin.gpu import Gpu

_MOST_FAILED_STARTS = 10


class Pass(abc.ABC):
    scheduler: Scheduler
    plugins: tuple[Callable[[Any], object], ...] = ()
    """What its workers get beside the usual ones."""

    def threads(self) -> int | None:
        """The limit for a test that starts now, if there is one."""
        return None

    @abc.abstractmethod
    def add(self, jobs: Sequence[Job]) -> None: ...

    @abc.abstractmethod
    def role_for(self, need: Need) -> Role: ...

    @abc.abstractmethod
    def started(self, attempt: Attempt) -> None: ...

    @abc.abstractmethod
    def finished(self, worker: Worker, finished: messages.Finished, now: float) -> None: ...

    @abc.abstractmethod
    def died(self, worker: Worker, report: CrashReport, now: float) -> None:
        """In a test, or after its last."""

    @abc.abstractmethod
    def failed_to_start(self, problem: str, *, hopeless: bool) -> None: ...

    @abc.abstractmethod
    def stopping(self, worker: Worker | None, stopping: messages.Stopping, now: float) -> None:
        """One of its workers, or a template of theirs, wants the run to stop."""


class TestPass(Pass):
    def __init__(
        self,
        plan: Plan,
        scheduler: Scheduler,
        do: Callable[[Action], None],
        replay: Callable[[orders.ReplayTest], None],
    ) -> None:
        self.scheduler = scheduler
        self.is_stopping = False
        """Once set, no test starts, or runs again."""
        self.failures_to_replay = 0
        """Those that the reporter has not yet put through the suite's hooks."""
        self.wait_to_collect = 0.0
        """How long the collection waited for a device. It is charged to the first test."""
        self._do, self._replay = do, replay
        self._policy = RetryPolicy(plan.request.retries)
        self._broken: set[Device] = set()
        self._failed_starts = 0
        self.amend: Callable[[Verdict], Verdict] = lambda verdict: verdict

    def add(self, jobs: Sequence[Job]) -> None:
        self.scheduler.add(jobs)

    def role_for(self, need: Need) -> Role:
        return Role(Gpu.typical(need.target) if need.target else None, need.capability, pooled=True)

    def threads(self) -> int | None:
        """While it expects more, an earlier pass has a worker on every core."""
        return 1 if self.scheduler.expects_more else None

    def started(self, attempt: Attempt) -> None:
        self._failed_starts = 0
        attempt.waited, self.wait_to_collect = attempt.waited + self.wait_to_collect, 0.0
        self._do(Begin(attempt.job.key))

    def finished(self, worker: Worker, finished: messages.Finished, now: float) -> None:
        if finished.broken_device:
            self._take_out(*finished.broken_device)
        self._conclude(worker, finished.verdict, finished.cause, now, broken=bool(finished.broken_device))

    def died(self, worker: Worker, report: CrashReport, now: float) -> None:
        if worker.attempt:
            verdict = worker.attempt.crashed(report, tuple(device.id for device in worker.pin), now)
            killed_for_memory = report.oom_killed and report.status == -signal.SIGKILL
            cause = Cause.OUT_OF_MEMORY if killed_for_memory else cause_of_death(report.stderr)
            self._conclude(worker, verdict, None if report.overdue else cause, now, crash=report)
        elif report.status:  # No test is blamed, but what would have failed plain pytest fails the run.
            problem = report.explain(f"after its last test, worker {worker.name}")
            harmless = report.status == -signal.SIGKILL or worker.excused
            self._do(Note(problem) if harmless else Stop(ExitCode.TESTS_FAILED, problem))

    def failed_to_start(self, problem: str, *, hopeless: bool) -> None:
        self._failed_starts += 1
        if hopeless or self._failed_starts >= _MOST_FAILED_STARTS:
            self.is_stopping = True
            self._do(Stop(ExitCode.INTERNAL_ERROR, f"workers can't start: {problem}"))
        else:
            self._do(Note(problem))

    def stopping(self, worker: Worker | None, stopping: messages.Stopping, now: float) -> None:
        self.is_stopping = True
        self._do(Stop(stopping.exit_code, stopping.reason))

    def drop_impossible(self) -> None:
        if self._broken and self.scheduler.drop_impossible():
            lost = ", ".join(sorted(map(str, self._broken)))
            self._do(Stop(ExitCode.MISSING, f"no working device is left for some tests, after losing {lost}"))

    def _conclude(
        self,
        worker: Worker,
        verdict: Verdict,
        cause: Cause | None,
        now: float,
        *,
        broken: bool = False,
        crash: CrashReport | None = None,
    ) -> None:
        attempt = worker.end_attempt()
        around = Circumstances(cause, worker.shared, broken, worker.is_early, self.is_stopping)
        ruling = self._policy.rule(attempt.job, attempt.measured(verdict, worker.name, now), around)
        if isinstance(ruling, Again):
            log.info("%s runs again: %s", attempt.job.key, ruling.why)
            self._do(Record(ruling.meanwhile) if ruling.meanwhile else Withdraw(attempt.job.key))
            if ruling.job.fresh:
                self.scheduler.put_back(ruling.job)
            else:
                self.scheduler.add([ruling.job])
            return
        self._do(Record(self.amend(ruling)))
        failed = ruling.outcome.is_failure
        self.failures_to_replay += failed
        self._replay(orders.ReplayTest(ruling.key, failed, attempt.location, attempt.transcript, ruling.seconds, crash))

    def _take_out(self, device: Device, problem: str) -> None:
        if device not in self._broken:
            self._broken.add(device)
            self.scheduler.remove_device(device)
            self._do(Note(f"{device} was taken out of the run, as it fails every fresh process: {problem}"))
