"""Decides whether an attempt's verdict stands, or the test runs again: with more room, elsewhere, or as a retry."""

import enum
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from msgspec import structs

from kernlane._model.causes import Cause
from kernlane._model.results import Attempt, Key, Verdict
from kernlane._runner.scheduler.backlog import Job


@dataclass(frozen=True)
class Circumstances:
    cause: Cause | None = None
    shared: bool = False
    """Whether anything else was on its devices."""
    excuse: str | None = None
    """What was wrong with its device or its worker, if anything was."""
    stopping: bool = False
    crowded_out: bool = False
    """Whether the OOM killer took one of its processes while other tests of the run were on the host."""
    ruined: bool = False
    """Whether it met a fault that ruins a context."""
    faults_are_shared: bool = False
    """Whether that fault may be another process's, as under MPS."""


class When(enum.Enum):
    AT_ONCE = enum.auto()
    """In a fresh worker."""
    WITH_ROOM = enum.auto()
    """When it can have its devices to itself."""
    ALONE = enum.auto()
    """In a fresh worker, while no other test runs."""
    ON_ITS_OWN = enum.auto()
    """The same, and even without the tests that it only seems to need before it."""


@dataclass(frozen=True)
class Again:
    job: Job
    when: When
    why: str
    meanwhile: Verdict | None
    """The verdict that stands if the test never gets to run again."""


class RetryPolicy:
    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._tries: dict[Key, list[Verdict]] = defaultdict(list)
        self._failures: dict[Key, Verdict] = {}
        """The last for which the test had no excuse."""
        self._retried: Counter[Key] = Counter()
        self._given_room: set[Key] = set()
        self._given_the_host: set[Key] = set()
        self._excused: set[Key] = set()
        self._suspects: list[Key] = []
        self._has_a_culprit = False

    def rule(self, job: Job, verdict: Verdict, around: Circumstances) -> Verdict | Again:
        """A test is excused for its device or its worker only once: it may be what breaks them."""
        key, failed = job.key, verdict.outcome.is_failure
        self._tries[key].append(verdict)
        if around.excuse and key not in self._excused:
            self._excused.add(key)
            return Again(job, When.AT_ONCE, around.excuse, self._standing(key) if key in self._failures else None)
        if failed:
            self._failures[key] = verdict
        if failed and around.ruined and around.faults_are_shared and key not in self._suspects:
            self._suspects.append(key)
            alone = replace(job, need=replace(job.need, exclusive=True, deferred=False))
            return Again(alone, When.ALONE, "under MPS, the fault may be a neighbour's", self._standing(key))
        self._has_a_culprit |= around.ruined
        if failed and around.crowded_out and key not in self._given_the_host:
            self._given_room.add(key)
            self._given_the_host.add(key)
            return Again(job, When.ALONE, "the OOM killer struck it while other tests ran", self._standing(key))
        if failed and around.cause is Cause.OUT_OF_MEMORY and around.shared and not job.need.exclusive:
            self._given_room.add(key)
            roomy = replace(job, need=replace(job.need, exclusive=True, deferred=False))
            return Again(roomy, When.WITH_ROOM, "it ran out of memory while it shared its device", self._standing(key))
        standing = self._standing(key)
        is_final = around.stopping or around.cause is Cause.SANITIZER
        if standing.outcome.is_failure and self._retried[key] < self._retries and not is_final:
            self._retried[key] += 1
            when = When.ON_ITS_OWN if self._retried[key] == 1 and not job.marked else When.ALONE
            return Again(job, when, f"retry {self._retried[key]} of {self._retries}: {standing.headline}", standing)
        del self._tries[key]
        self._failures.pop(key, None)
        return standing

    def unexplained(self) -> str | None:
        """A fault that no test repeats alone must still fail the run."""
        if self._has_a_culprit or not self._suspects:
            return None
        tests = ", ".join(map(str, self._suspects))
        return f"a device fault struck {tests}. Under MPS it may be any process's, and none of these faults alone"

    def _standing(self, key: Key) -> Verdict:
        """Only a try that succeeds clears a failure. All other tries are the verdict's attempts."""
        *earlier, last = tries = self._tries[key]
        if not earlier:
            return structs.replace(last, reran_alone=True) if key in self._given_room else last
        standing = last if last.outcome.is_success else self._failures.get(key, last)
        others = (each for each in tries if each is not standing)
        attempts = [attempt for each in others for attempt in (*each.attempts, Attempt(each.outcome, each.message))]
        return structs.replace(
            standing,
            attempts=(*attempts, *standing.attempts),
            flaky=standing.flaky or (bool(self._retried[key]) and standing.outcome.is_success),
            reran_alone=key in self._given_room,
        )
