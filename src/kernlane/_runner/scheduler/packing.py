"""Which tests the host has room for beside those that are running, and which are waiting for it. Pure."""

import statistics
from collections.abc import Container, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from kernlane._devices.device import Need
from kernlane._model.results import Key, Verdict, function_of
from kernlane._runner.scheduler.backlog import Backlog, Fits, Job
from kernlane._runner.scheduler.demand import ORDINARY, Demand, Guesses
from kernlane._runner.scheduler.room import Load, Room
from kernlane._runner.scheduler.worker_state import Phase, WorkerState


class _Wait(NamedTuple):
    job: Job
    since: float
    lack: str


class Packing:
    """`workers` and `backlog` are the scheduler's own."""

    def __init__(self, room: Room, workers: Mapping[int, WorkerState], backlog: Backlog) -> None:
        self.room = room
        self._workers, self._backlog = workers, backlog
        self._guesses = Guesses()
        self._waits: dict[Key, _Wait] = {}
        self._first: _Wait | None = None
        """The test for which room is kept, so that a stream of smaller ones can't starve it."""
        self._now = 0.0

    # Events

    def started(self, worker: int, resident: int) -> None:
        self._workers[worker].resident = resident

    def learn(self, job: Job, verdict: Verdict) -> None:
        """Lets even a first run keep the other cases of a large test apart."""
        if job.is_guessed and (guess := self._guesses.learn(verdict, job.demand)):
            guessed = (each for each in self._backlog if each.is_guessed and each.file == job.file)
            cases = [each for each in guessed if function_of(each.id) == verdict.function]
            self._backlog.revise(_revised(each, guess) for each in cases)

    def review(self, needs: Container[Need], now: float) -> None:
        """Note which of the foremost tests lack room."""
        self._now, self._first, load = now, None, self._load(self._running())
        if not load.wide_cores and all(self.room.has_memory(each.after(None), load) for each in self._backlog.demands):
            return
        taken = {worker.job.batch for worker in self._workers.values() if worker.job}
        # The first that could start, the first of all, which may be too large to, and the first of the small ones.
        kinds: list[Fits] = [self.could_start, lambda demand: True, lambda demand: not self.room.is_large(demand)]
        foremost = [next(self._backlog.eligible(needs, None, taken, kind), None) for kind in kinds]
        for job in filter(None, foremost):
            if job.key not in self._waits and (lack := self.room.describe_lack(job.demand.after(None), load)):
                self._waits[job.key] = _Wait(job, now, lack)
        if (first := foremost[0]) and (wait := self._waits.get(first.key)):
            self._first = wait._replace(job=first)  # A guess at its demand may have changed.

    def assigned(self, job: Job, now: float) -> str:
        """How long the job has waited and for what, if it has."""
        if not (wait := self._waits.pop(job.key, None)):
            return ""
        if self._first and self._first.job.key == job.key:
            self._first = None
        return f"{now - wait.since:.2f} s for {wait.lack}"

    # Which demands fit

    def admits(self, worker: WorkerState | None) -> Fits:
        """What may start now on `worker`, or on a new one. A test too large for the host starts on the last worker."""
        if self._is_all_ordinary():
            return lambda demand: True
        room, file = self.room, worker.job.file if worker and worker.job else None
        if not (running := self._running(worker)):
            is_alone = all(other is worker or self._is_in_a_group(other) for other in self._workers.values())
            return lambda demand: is_alone or room.has_memory(demand.after(file), Load())
        load, first = self._load(running), self._first
        settling = self._for_new_workers(running, worker)
        is_the_tail = not room.has_cores(ORDINARY, load) and self._would_be_the_tail(running)
        overtakers = self._load([other for other in running if other.since > first.since]) if first else Load()

        def fits(demand: Demand) -> bool:
            here = demand.after(file)
            if (here.memory or load.memory) and not room.has_memory(Demand(memory=here.memory + settling), load):
                return False
            if not (room.has_cores(here, load) or (is_the_tail and not here.is_wide)):
                return False
            if not first or demand == first.job.demand:
                return True
            return not room.describe_lack(first.job.demand.after(None), overtakers.plus(here))

        return fits

    def is_worth_staying_for(self) -> Fits:
        """An idle worker waits for cores. It does not wait for memory, some of which it holds."""
        load = self._load(self._running())
        return lambda demand: self.room.has_memory(demand.after(None), load)

    def could_start(self, demand: Demand) -> bool:
        """Whether the end of the running tests is all that it may have to wait for."""
        return not self._workers or self.room.has_memory(demand.after(None), Load())

    def _is_all_ordinary(self) -> bool:
        """Then nothing can lack room, and a suite of quick tests pays for no sums."""
        demands = chain(self._backlog.demands, [worker.demand for worker in self._workers.values()])
        return not self.room.growth and all(map(ORDINARY.__eq__, demands))

    def _running(self, but: WorkerState | None = None) -> list[WorkerState]:
        resting = (Phase.IDLE, Phase.LEAVING)
        return [worker for worker in self._workers.values() if worker is not but and worker.phase not in resting]

    def _load(self, workers: list[WorkerState]) -> Load:
        grown = self.room.growth
        return Load.of(w.demand | Demand(memory=grown[w.id]) if w.id in grown else w.demand for w in workers)

    def _for_new_workers(self, running: list[WorkerState], worker: WorkerState | None) -> int:
        """The memory that workers take in their first test, as for a context: as much as those before them have."""
        if not (count := sum(other.tests <= 1 for other in running) + (not worker or not worker.tests)):
            return 0
        settled = [other.resident for other in self._workers.values() if other.tests > 1]
        return count * max(self.room.for_a_worker, statistics.median_low(settled or [0]))

    def _is_in_a_group(self, worker: WorkerState) -> bool:
        """Such a worker can't leave, even while it is idle."""
        group = worker.phase is Phase.IDLE and worker.job and worker.job.group
        return bool(group and self._backlog.next_in(group))

    def _would_be_the_tail(self, running: list[WorkerState]) -> bool:
        """Whether holding the longest ordinary test back risks leaving it to run at the end, beside idle cores."""
        begun = sum(max(0.0, w.since + w.job.seconds - self._now) * w.demand.cores for w in running if w.job)
        left = (begun + self._backlog.core_seconds) / self.room.cores
        longest = next(self._backlog.eligible(self._backlog.needs, None, (), lambda demand: not demand.is_wide), None)
        return longest is not None and longest.seconds > left / 2


def _revised(job: Job, guess: Demand) -> Job:
    """A group's demand covers its other tests too, so a guess can only raise it."""
    return replace(job, demand=job.demand | guess if job.group else job.demand.revised(guess))
