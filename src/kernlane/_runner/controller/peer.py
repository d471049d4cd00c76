"""What the controller knows of another process from its messages: how far it is, and how long it has left. Pure."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import replace

from kernlane._model.results import Verdict
from kernlane._runner.controller.attempt import Attempt
from kernlane._runner.protocol import messages
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.protocol.limits import Limits
from kernlane._runner.scheduler.decisions import Assign


class Clock:
    def __init__(self) -> None:
        self.allowed = 0.0
        self._deadline = math.inf
        self._left: float | None = None

    def allow(self, seconds: float, now: float) -> None:
        """Restart it. Zero is no limit."""
        self.allowed, self._deadline, self._left = seconds, now + seconds if seconds else math.inf, None

    def pause(self, since: float) -> None:
        self._left, self._deadline = self._deadline - since, math.inf

    def resume(self, now: float) -> None:
        if self._left is not None:
            self._deadline, self._left = now + self._left, None

    def has_run_out(self, now: float) -> bool:
        return now > self._deadline


class Peer:
    """A run, precompiling and ``kernlane bench`` all read their processes' messages through `hear`."""

    def __init__(self, number: int, limits: Limits) -> None:
        self.number = number
        self.limits = limits
        self.import_limit = limits.importing
        self.clock = Clock()
        self.born = 0.0
        self.is_reporter = False
        self.lists = False
        """Whether its collection decides which tests the run has."""
        self.collecting: str | None = None
        self.uncollected: list[Verdict] = []
        self.transcript: list[messages.Reported | messages.Warned] = []
        """Of its collection."""
        self.ready: messages.Ready | None = None
        self.assigned: deque[Assign] = deque()
        self.attempt: Attempt | None = None
        """The test that it has started. Its owner takes that away with `end_attempt`."""
        self.teardown: messages.TearingDown | None = None
        self.workeroutput: Mapping[str, object] | None = None
        self.overdue = ""
        """Once it has been given up on, the words for why. Nothing that it says then can change a verdict."""
        self.last_report: CrashReport | None = None
        """Taken when it was given up on, before any teardown could disturb its output."""
        self.excused = False
        """Whether it is known to be leaving or unfit, so that its death tells nothing new."""
        self.has_stopped = False
        """Whether it has ended its own session, so that an interruption would only cut its last hooks short."""

    def hear(self, message: messages.Message, now: float) -> messages.Request | None:
        """Keep track, and give the message back if it calls for a decision."""
        if self.overdue:
            return None
        match message:
            case messages.Reported() | messages.Warned():
                (self.attempt or self).transcript.append(message)
            case messages.Collecting(node):
                self.collecting = node
                self.clock.allow(self.import_limit, now)
            case messages.Uncollected(verdict):
                self.uncollected.append(verdict)
            case messages.Allow(seconds):
                self.clock.allow(seconds, now)
            case messages.Used():
                self.running.used = message
            case messages.TearingDown():
                self.teardown = message
            case messages.Output(workeroutput):
                self.workeroutput = workeroutput
            case messages.Opened():
                pass  # The controller has waited for the first reporter's, and a later one's is the same.
            case _:
                self._track(message, now)
                return message
        return None

    def _track(self, request: messages.Request, now: float) -> None:
        match request:
            case messages.Started(location, seconds):
                order = self.assigned.popleft()
                self.attempt = Attempt(order.job, location, now, order.waited)
                self.clock.allow(seconds, now)
            case messages.Asking(at):
                self.clock.pause(at)
            case messages.Acquiring(at):
                self.clock.pause(at)
                self.running.acquiring(at)
            case messages.Released(at):
                self.running.released(at)
            case messages.Finished():
                self.clock.allow(self.limits.start if self.assigned else 0, now)
            case messages.Ready():
                self.ready, self.collecting = request, None
                self.clock.allow(0, now)
            case messages.Stopping():
                self.has_stopped = True

    def end_attempt(self) -> Attempt:
        attempt, self.attempt = self.running, None
        return attempt

    def time_out(self, now: float) -> bool:
        """Give up on it if its clock has just run out."""
        if self.overdue or not self.clock.has_run_out(now):
            return False
        self.overdue = f"took over {self.clock.allowed:g} s, and was killed"
        return True

    def explained(self, report: CrashReport) -> CrashReport:
        return replace(report, overdue=self.overdue)

    @property
    def running(self) -> Attempt:
        assert self.attempt, "the message belongs to a test"
        return self.attempt
