"""Decides whether an attempt's verdict stands, or the test runs again: alone, in another worker, or as a retry."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace

from kernlane._model.causes import Cause
from kernlane._model.results import Attempt, Key, Outcome, Verdict
from kernlane._runner.scheduler.backlog import Job

_SUCCESSES = (Outcome.PASSED, Outcome.UNCHECKED, Outcome.COMPILED)


@dataclass(frozen=True)
class Circumstances:
    cause: Cause | None = None
    shared: bool = False
    """Whether anything else was on its devices."""
    device_is_broken: bool = False
    collected_early: bool = False
    """Whether its worker imported the suite while another process did."""
    stopping: bool = False


@dataclass(frozen=True)
class Again:
    job: Job
    why: str
    meanwhile: Verdict | None = None
    """The verdict that stands if the test never gets to run again."""


class RetryPolicy:
    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._numbers = itertools.count()
        self._attempts: dict[Key, list[Attempt]] = defaultdict(list)
        self._rerun_alone: set[str] = set()
        self._excused: set[str] = set()

    def rule(self, job: Job, verdict: Verdict, around: Circumstances) -> Verdict | Again:
        """A test is excused for its device or its worker only once: it may be what breaks them."""
        lacking = around.cause is Cause.NOT_COLLECTED and around.collected_early
        if (around.device_is_broken or lacking) and job.id not in self._excused:
            self._excused.add(job.id)
            return Again(self._apart(job), "an early worker did not collect it" if lacking else "its device is broken")
        attempts = self._attempts[job.key]
        if attempts or job.id in self._rerun_alone:
            flaky = bool(attempts) and verdict.outcome in _SUCCESSES
            verdict = replace(verdict, attempts=tuple(attempts), flaky=flaky, reran_alone=job.id in self._rerun_alone)
        failed = verdict.outcome.is_failure
        if failed and around.cause is Cause.OUT_OF_MEMORY and around.shared and not job.need.exclusive:
            self._rerun_alone.add(job.id)
            alone = replace(self._apart(job), fresh=False, need=replace(job.need, exclusive=True, deferred=False))
            return Again(alone, "it ran out of memory while it shared its device")
        if failed and len(attempts) < self._retries and not around.stopping:
            attempts.append(Attempt(verdict.outcome, verdict.message))
            return Again(self._apart(job), f"retry {len(attempts)} of {self._retries}: {verdict.headline}", verdict)
        del self._attempts[job.key]
        return verdict

    def _apart(self, job: Job) -> Job:
        """A group of its own keeps it from the worker that is busy with its old one."""
        return replace(job, fresh=True, group=f"rerun {next(self._numbers)}")
