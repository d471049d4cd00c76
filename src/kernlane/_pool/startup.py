"""Workers until they are ready: the tests that the first ones list, and what a death in collection means."""

import time
from collections import Counter

from kernlane._model.errors import ExitCode
from kernlane._model.targets import Target
from kernlane._plan import Plan
from kernlane._pool import messages
from kernlane._pool.backlog import Job
from kernlane._pool.briefing import Briefing
from kernlane._pool.handle import Handle, Remains
from kernlane._pool.jobs import jobs_for, listing_jobs, uncompiled_requirements
from kernlane._pool.replay import Replay
from kernlane._pool.rulings import Rulings
from kernlane._state.journal import Journal

_MOST_FAILED_STARTS = 10


class StartUp:
    def __init__(self, plan: Plan, briefing: Briefing, rulings: Rulings, replay: Replay, journal: Journal) -> None:
        self._plan = plan
        self._briefing = briefing
        self._rulings = rulings
        self._replay = replay
        self._journal = journal
        self._listings: dict[Target | None, messages.Ready] = {}
        self._failed_starts = 0
        self._import_deaths: Counter[str] = Counter()
        self.seconds = 0.0
        """How long a worker took to list the tests."""

    def ready(self, handle: Handle, ready: messages.Ready) -> list[Job] | None:
        """The run's jobs, once every target's worker has listed its tests, and so has checked its toolchain."""
        self._failed_starts = 0
        if not handle.brief.lists_tests:
            return None
        listing = handle.assigned[0].job
        self.seconds = time.monotonic() - handle.born
        self._replay.collection(handle.events, listing.key.target)
        self._listings[listing.need.target] = ready
        return self._select() if len(self._listings) == len(listing_jobs(self._plan)) else None

    def _select(self) -> list[Job]:
        listings = [(target, self._listings[target]) for target in self._plan.request.compile_only or [None]]
        jobs = [job for target, listing in listings for job in jobs_for(listing.tests, self._plan, target)]
        self._replay.selection([job.key for job in jobs], listings[0][1].deselected)
        for note in uncompiled_requirements([test for _, listing in listings for test in listing.tests], self._plan):
            self._journal.note(note)
        return jobs

    def died(self, handle: Handle, remains: Remains) -> None:
        """A crash is blamed on a file only when it happens there twice, since the worker may have been killed."""
        if (node := handle.collecting) and handle.brief.lists_tests:
            self._import_deaths[node] += 1
            if remains.timed_out or self._import_deaths[node] > 1:
                self._briefing.fatal_imports[node] = remains.explain(
                    "The import" if remains.timed_out else "Importing this, the worker"
                )
            return
        if handle.assigned[0].job.spare:
            return  # Whatever is amiss, the first worker meets it too, or the one that takes this one's place.
        self._failed_starts += 1
        problem = remains.explain(f"a worker that was starting{f' ({node})' if node else ''}")
        if self._failed_starts < _MOST_FAILED_STARTS and not (remains.timed_out and handle.brief.lists_tests):
            self._journal.note(problem)
        else:
            self._rulings.stopping = True
            self._journal.stopped(ExitCode.INTERNAL_ERROR, f"workers can't start: {problem}")
