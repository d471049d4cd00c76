"""Holds the tests that run again while no other test does, and hands them out for one fresh worker at a time. Pure."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kernlane._model.results import Attempt, Key, Outcome, Verdict
from kernlane._runner.scheduler.backlog import Job


class Reruns:
    """A test that keeps an order with others runs again after those before it, unless it is added `on_its_own`."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._chains: dict[str | None, list[Job]] = defaultdict(list)
        self._chain_of: dict[Key, list[Job]] = {}
        self._waiting: dict[Key, Job] = {}
        self._on_their_own: dict[Key, Job] = {}
        self._outcomes: dict[Key, Outcome] = {}

    def know(self, jobs: Sequence[Job]) -> None:
        """All tests, in pytest's order."""
        for job in (job for job in jobs if job.ordered):
            self._chain_of[job.key] = self._chains[job.group]
            self._chain_of[job.key].append(job)

    def chain_of(self, key: Key) -> Sequence[Job]:
        return self._chain_of.get(key, ())

    def add(self, job: Job, *, on_its_own: bool) -> None:
        (self._on_their_own if on_its_own else self._waiting)[job.key] = job

    def concluded(self, verdict: Verdict) -> None:
        self._outcomes[verdict.key] = verdict.outcome

    def has_failed(self, key: Key) -> bool:
        return key in self._outcomes and self._outcomes[key].is_failure

    def first_try(self, key: Key) -> Attempt:
        return Attempt(self._outcomes.get(key, Outcome.NOT_RUN), "")

    def is_waiting_for_one_of(self, key: Key) -> bool:
        """Whether a test that keeps an order with this one is to run again."""
        return any(job.key in self._waiting for job in self.chain_of(key))

    def next(self) -> list[Job]:
        if self._on_their_own:
            return self.together([self._on_their_own.pop(next(iter(self._on_their_own)))])
        if not (first := next(iter(self._waiting.values()), None)):
            return []
        chain = list(self.chain_of(first.key) or [first])
        while chain[-1].key not in self._waiting:
            chain.pop()
        return self.together([self._waiting.pop(job.key, replace(job, repeats=True)) for job in chain])

    def apart(self, job: Job) -> Job:
        """A group of its own keeps it from the worker that is busy with its old one."""
        return replace(job, group=f"rerun {next(self._numbers)}")

    def together(self, jobs: Sequence[Job]) -> list[Job]:
        """As one group. A test that is only repeated is left out if it has ended its worker before."""
        fatal = (Outcome.CRASHED, Outcome.TIMEOUT)
        kept = [job for job in jobs if job is jobs[-1] or not job.repeats or self._outcomes.get(job.key) not in fatal]
        need, group = functools.reduce(operator.or_, (job.need for job in kept)), self.apart(kept[0]).group
        return [replace(job, group=group, need=need, fresh=False, ordered=len(kept) > 1) for job in kept]
