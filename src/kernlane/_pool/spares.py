"""Workers that start beside the first one, before it has listed the tests, so that all collect at the same time.

That is a bet that the suite's imports can run side by side. At any sign that they can't, the spares leave.
"""

import math
import os
import time
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

import pytest

from kernlane._devices.device import Need
from kernlane._model.results import file_of
from kernlane._plan import Plan
from kernlane._pool import messages
from kernlane._pool.backlog import Job
from kernlane._pool.crew import Crew
from kernlane._pool.handle import Handle
from kernlane._pool.jobs import listing_jobs
from kernlane._pool.pacing import SECONDS_AROUND_A_TEST
from kernlane._pool.preload import python_files
from kernlane._pool.scheduler import Scheduler
from kernlane._state.journal import Journal

_SECONDS_THAT_FEED_A_WORKER = 0.5
_PATIENCE_SECONDS = 5.0
_DISAGREEMENT = (
    "a worker collected other tests than the first one did, and was not used. "
    "The suite's ids may vary, or its imports may race: --workers 1 avoids that."
)


class Spares:
    def __init__(
        self, plan: Plan, config: pytest.Config, workers: int, scheduler: Scheduler, crew: Crew, journal: Journal
    ) -> None:
        self.jobs = _spare_jobs(plan, config, workers)
        self._plan = plan
        self._scheduler = scheduler
        self._crew = crew
        self._journal = journal
        self._beside_the_first = bool(self.jobs)
        """Until the tests are listed, or the spares have been sent away."""
        self._starts_over = False
        self._checksum: int | None = None
        self._patient_until = math.inf

    def vet(self, handle: Handle) -> None:
        """A worker is ready. It is sent away if its collection may have suffered from the company."""
        if handle.brief.lists_tests:
            differs = any(other.checksum != handle.checksum for other in self._crew.handles.values() if other.ready)
            if self._beside_the_first and (differs or _has_errors(handle)):
                self.start_over()
            else:
                self._beside_the_first, self._checksum = False, handle.checksum
        elif handle.assigned[0].job.spare:
            self._patient_until = time.monotonic() + max(_PATIENCE_SECONDS, time.monotonic() - handle.born)
            if self._checksum not in (None, handle.checksum):
                self._journal.note(_DISAGREEMENT)
                self._crew.send_away(handle)

    def start_over(self) -> bool:
        """Have a worker list the tests alone once all have left, unless the last one was alone already."""
        if not self._beside_the_first:
            return False
        self._beside_the_first, self._starts_over = False, True
        self._scheduler.drop_backlog()
        for handle in self._crew.handles.values():
            self._crew.send_away(handle)
        return True

    def tend(self) -> None:
        if self._starts_over and not self._crew.handles:
            self._starts_over = False
            self._scheduler.add(listing_jobs(self._plan))
        elif self._beside_the_first and time.monotonic() > self._patient_until:
            for handle in self._crew.handles.values():
                if handle.ready:  # The first worker may be waiting for a lock that this one took in an import.
                    self._crew.send_away(handle)


def _has_errors(handle: Handle) -> bool:
    return any(isinstance(event, messages.Reported) and event.data["outcome"] == "failed" for event in handle.events)


def _spare_jobs(plan: Plan, config: pytest.Config, workers: int) -> list[Job]:
    """The history tells how many workers the paths can feed. A file that it lacks counts for one."""
    narrowed = plan.chooser or getattr(config.option, "lf", False)
    if narrowed or plan.isolate != "none" or len(plan.request.compile_only) > 1:
        return []
    files = set(islice(_test_files(config), 50 * workers))
    known = {test: past for test, past in plan.past.items() if file_of(test) in files}
    seconds = sum(past.seconds + SECONDS_AROUND_A_TEST for past in known.values())
    unknown = files - {file_of(test) for test in known}
    fed = len(unknown) + min(len(known), int(seconds / _SECONDS_THAT_FEED_A_WORKER))
    need = Need(target=next(iter(plan.request.compile_only), None))
    return [Job(f"spare {number}", need=need, fresh=True, spare=True) for number in range(1, min(workers, fed))]


def _test_files(config: pytest.Config) -> Iterator[str]:
    """As their tests' ids begin. An argument that picks tests from a file is left out."""
    patterns = config.getini("python_files")
    for path in python_files(Path(argument).absolute() for argument in config.args if "::" not in argument):
        if any(fnmatch(path.name, pattern) for pattern in patterns):
            yield os.path.relpath(path, config.rootpath)
