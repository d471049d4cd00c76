"""A pass is one trip through the tests, with its own scheduler. Every run has a test pass, which gives the verdicts."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

from kernlane._devices.device import Need
from kernlane._plan import Role
from kernlane._runner.controller.attempt import Attempt
from kernlane._runner.controller.worker import Worker
from kernlane._runner.protocol import messages
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.scheduler.backlog import Job
from kernlane._runner.scheduler.scheduler import Scheduler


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
    def fixture_failed(self, worker: Worker, failure: messages.FixtureFailed) -> None: ...

    @abc.abstractmethod
    def died(self, worker: Worker, report: CrashReport, now: float) -> None:
        """In a test, or after its last."""

    @abc.abstractmethod
    def failed_to_start(self, problem: str, *, hopeless: bool) -> None: ...

    @abc.abstractmethod
    def stopping(self, worker: Worker | None, stopping: messages.Stopping, now: float) -> None:
        """One of its workers, or a template of theirs, wants the run to stop."""
