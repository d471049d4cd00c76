"""How many workers the work that is left can feed. Pure, like the scheduler that asks.

A driver creates and destroys contexts one at a time, so each worker on a GPU costs the whole run that time.
"""

import math
import statistics
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from kernlane._runner.protocol.cost import Cost
from kernlane._runner.scheduler.backlog import Backlog, Job

SECONDS_AROUND_A_TEST = 0.002

# Measured on an H200, with 6 to 16 processes.
_CONTEXT_SECONDS = 0.19
_EXIT_SECONDS = 0.09
_FIRST_USE_SECONDS = 0.4  # The context, and what a process can do beside others.
_LONGEST_QUEUE_SECONDS = 0.4
_LONG_SECONDS = 2.5  # Such a test may want its context at any time, or never, so no worker waits for it.
_FLOWING_SECONDS = 0.5
_FEWEST_SAMPLES = 3
_RECENT_SAMPLES = 8


class _Pace:
    """How this run's tests have compared with their history."""

    def __init__(self) -> None:
        self.tests = 0
        self._expected = self._taken = 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_SAMPLES)

    @property
    def is_known(self) -> bool:
        return self.tests >= _FEWEST_SAMPLES

    def add(self, job: Job, seconds: float) -> None:
        self._expected += (expected := job.seconds + SECONDS_AROUND_A_TEST)
        self._taken += seconds
        self.tests += 1
        self._recent.append((expected, seconds))

    def correct(self, expected: float, tests: int) -> float:
        """Too few workers cost far more than too many, so the gloomiest correction wins."""
        foreseen, taken = map(statistics.fmean, zip(*self._recent, strict=True))
        slowness = max(self._taken / self._expected, taken / foreseen)
        return max(expected * slowness, expected + tests * (taken - foreseen) if taken > foreseen else 0.0)


@dataclass
class Autoscale:
    start_up: float
    """How long a new worker takes to be ready."""
    has_contexts: bool
    _pace: _Pace = field(default_factory=_Pace)
    _first_pace: _Pace = field(default_factory=_Pace)
    """Of each worker's first test. It is a rough guide, but is known sooner."""
    _warm: set[int] = field(default_factory=set)
    _progress_at: float = -math.inf
    _woke_at: float = -math.inf

    def woke(self, job: Job, now: float) -> None:
        """A worker was given its first test. If that was a little late, the next one's turn is not put off."""
        if job.seconds < _LONG_SECONDS:
            due = self._woke_at + _CONTEXT_SECONDS
            self._woke_at = due if 0 <= now - due < _CONTEXT_SECONDS else now
        self._progress_at = self._progress_at if self._progress_at > -math.inf else now

    def finished(self, worker: int, job: Job, cost: Cost | None, awake: int, now: float) -> None:
        self._progress_at = now
        if cost and worker in self._warm:
            self._pace.add(job, self._work_in(cost, awake))
        elif cost and self.has_contexts:  # A first test has paid for much else.
            self._first_pace.add(job, max(0.0, cost.computing - _FIRST_USE_SECONDS))
        self._warm.add(worker)

    def _work_in(self, cost: Cost, awake: int) -> float:
        """On a GPU, a short time in which a test does not compute is taken for a queue at the driver's lock.

        That queue grows about as the square of the workers, so it must not pass for work that calls for more.
        """
        queueing = min(max(0.0, cost.seconds - cost.computing), _LONGEST_QUEUE_SECONDS) if self.has_contexts else 0.0
        return cost.seconds - queueing + queueing / max(1, awake) ** 2

    def wants_another(self, awake: int, backlog: Backlog, now: float, *, collected: bool) -> bool:
        """Whether one more worker would save more than it costs. Each waits for the last one's context.

        With no history, one that has `collected` need not: the caches are likely cold too, and compilers need no turn.
        """
        if collected and not _has_history(backlog):
            return True
        if self.has_contexts and now - self._woke_at < _CONTEXT_SECONDS:
            return False
        shared = (_FIRST_USE_SECONDS + _EXIT_SECONDS * awake) * awake if self.has_contexts else 0.0
        own = 0.0 if collected else self.start_up * awake
        patience = 2 * self.start_up + (1 + _CONTEXT_SECONDS * awake if self.has_contexts else 0.0)
        stalled = now - self._progress_at
        like_the_running = 0.0 if _has_history(backlog) else stalled * len(backlog)
        return max(self._left(backlog, awake), like_the_running) >= max(shared, own) or stalled > patience

    def has_one_too_many(self, others_since: Iterable[float], backlog: Backlog, now: float) -> bool:
        """Whether one should leave now, so that its context is gone by the time that the others finish.

        `others_since` is when each got its test. One that is deep in a test can't be counted on for what is left.
        None leaves in the first half, since a few quick tests say little of the rest, and a new context is dear.
        """
        known = self.has_contexts and self._pace.is_known and self._pace.tests > len(backlog)
        flowing = 1 + sum(now - since < _FLOWING_SECONDS for since in others_since)
        return known and self._left(backlog, flowing) < _EXIT_SECONDS * flowing * (flowing - 1) / 2

    def _left(self, backlog: Backlog, workers: int) -> float:
        """The history's figure, corrected by how this run has gone: its caches may be warmer, or colder.

        A test can't be shared, so the next one keeps all `workers` for as long as it takes.
        """
        unshared = backlog.first.seconds * workers if backlog.first else 0.0
        expected = max(backlog.seconds, unshared) + len(backlog) * SECONDS_AROUND_A_TEST
        if pace := next((each for each in (self._pace, self._first_pace) if each.is_known), None):
            return pace.correct(expected, len(backlog))
        return expected if _has_history(backlog) else math.inf


def _has_history(backlog: Backlog) -> bool:
    return backlog.seconds > SECONDS_AROUND_A_TEST / 100
