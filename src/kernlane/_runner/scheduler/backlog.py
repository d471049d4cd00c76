"""The tests that have not been handed out, and the order in which they should be."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TypeVar

from kernlane._devices.device import Need
from kernlane._model.results import Key
from kernlane._runner.scheduler.demand import ORDINARY, Demand

_NEGLIGIBLE_SECONDS = 0.1
_FURTHEST_LOOK = 500

Fits = Callable[[Demand], bool]
_T = TypeVar("_T")


@dataclass(frozen=True)
class Job:
    id: str
    file: str = ""
    seconds: float = 0.0
    need: Need = Need()  # noqa: RUF009
    group: str | None = None
    """The jobs of a group run in order on one worker, and all have the same need."""
    fresh: bool = False
    """Whether it needs a worker that has run nothing."""
    ordered: bool = False
    """Whether its group's tests depend on those before them."""
    marked: bool = False
    """Whether the suite's markers say so, and it is not just inferred."""
    repeats: bool = False
    """Whether it has its verdict already, and runs to find out why it failed, or for the sake of a later test."""
    alone: bool = False
    """Whether it runs only while no other test does."""
    demand: Demand = ORDINARY
    """On the host. The jobs of a group all have the same."""
    is_guessed: bool = False
    """Whether `demand` follows the other cases of its function, for want of figures of its own."""

    @cached_property
    def key(self) -> Key:
        return Key(self.id, str(self.need.target) if self.need.target else None)

    @cached_property
    def batch(self) -> str:
        """The jobs that it is best kept with: its group, or else its file."""
        return self.group or str(Key(self.file, self.key.target))


@dataclass(frozen=True)
class Collect(Job):
    """Holds a place on the devices while the tests are being collected. It is no test."""

    early: bool = False
    """Whether it starts an early worker, which collects beside the process that lists the tests."""


class Backlog:
    """Longest first, keeping a file's tests together while that costs no balance.

    Exclusive tests go last, since each empties the device. Tests that take much of the host go first, so that the rest
    can fill in around them. With `keep_order`, the order given stands.
    """

    def __init__(self, workers: int, keep_order: bool = False, is_large: Fits = lambda demand: False) -> None:
        self._workers, self._is_large = workers, is_large
        self._keep_order = keep_order or workers == 1
        self._by_priority: OrderedDict[Key, Job] = OrderedDict()
        self._by_batch: dict[str, OrderedDict[Key, Job]] = defaultdict(OrderedDict)
        self._needs: Counter[Need] = Counter()
        self._demands: Counter[Demand] = Counter()
        self._seconds = self._core_seconds = 0.0
        self._fresh = 0
        self._is_sorted = True

    def __len__(self) -> int:
        return len(self._by_priority)

    def __iter__(self) -> Iterator[Job]:
        """In no particular order."""
        return iter(self._by_priority.values())

    @property
    def jobs(self) -> list[Job]:
        self._sort()
        return list(self._by_priority.values())

    @property
    def seconds(self) -> float:
        return self._seconds

    @property
    def core_seconds(self) -> float:
        return self._core_seconds

    @property
    def first(self) -> Job | None:
        self._sort()
        return next(iter(self._by_priority.values()), None)

    @property
    def has_fresh(self) -> bool:
        return bool(self._fresh)

    @property
    def needs(self) -> set[Need]:
        return set(self._needs)

    @property
    def demands(self) -> Collection[Demand]:
        return self._demands.keys()

    def add(self, jobs: Iterable[Job]) -> None:
        """Into place by priority. Jobs that come one at a time, as precompiled ones do, are sorted when next wanted."""
        for job in jobs:
            self._insert(job)
        self._is_sorted = self._keep_order

    def revise(self, jobs: Iterable[Job]) -> None:
        """Put each in the place of the job that has its key."""
        for job in jobs:
            self._count(old := self._by_priority[job.key], -1)
            self._insert(job)
            self._is_sorted &= self._keep_order or self._is_large(job.demand) == self._is_large(old.demand)

    def _sort(self) -> None:
        if self._is_sorted:
            return
        groups = {name: sum(job.seconds for job in batch.values()) for name, batch in self._by_batch.items()}

        large = set(filter(self._is_large, self._demands))

        def priority(job: Job) -> tuple[bool, bool, int]:
            seconds = groups[job.group] if job.group else job.seconds
            return job.need.exclusive, job.demand not in large, -int(seconds / _NEGLIGIBLE_SECONDS)

        self._by_priority = OrderedDict((job.key, job) for job in sorted(self._by_priority.values(), key=priority))
        self._is_sorted = True

    def put_back(self, job: Job) -> None:
        self._sort()
        self._insert(job)
        self._by_priority.move_to_end(job.key, last=False)
        self._by_batch[job.batch].move_to_end(job.key, last=False)

    def take(self, job: Job) -> None:
        del self._by_priority[job.key], self._by_batch[job.batch][job.key]
        self._count(job, -1)

    def next_in(self, batch: str) -> Job | None:
        return next(iter(self._by_batch[batch].values()), None)

    def likely_after(self, job: Job) -> Job | None:
        return self.next_in(job.batch) or self.first

    def eligible(self, needs: Container[Need], last: Job | None, taken: Container[str], fits: Fits) -> Iterator[Job]:
        """The jobs with one of `needs` for a worker that ran `last`, while others work on the batches `taken`."""
        if not needs or not any(map(fits, self._demands)):
            return
        self._sort()
        fitting: dict[Demand, bool] = {}
        for job in self._by_priority.values():
            if job.need in needs and not (job.fresh and last) and not (job.group and job.group in taken):
                if job.demand not in fitting:
                    fitting[job.demand] = fits(job.demand)
                if fitting[job.demand]:
                    yield job

    def choose(
        self, needs: Container[Need], last: Job | None, taken: Container[str], fits: Fits = lambda demand: True
    ) -> Job | None:
        """The best of the `eligible` jobs."""
        eligible = self.eligible(needs, last, taken, fits)
        best = next(eligible, None)
        if best and not self._keep_order:
            own = self.next_in(last.batch) if last else None
            if own and own.need in needs and not own.need.exclusive and fits(own.demand):
                best = best if self._is_urgent(best, own) else own
            elif best.batch in taken:
                near = islice(eligible, _FURTHEST_LOOK)
                other = next((job for job in near if job.batch not in taken and not job.need.exclusive), best)
                best = best if self._is_urgent(best, other) else other
        return self.next_in(best.group) if best and best.group else best

    def _is_urgent(self, longest: Job, instead: Job) -> bool:
        """Whether putting `longest` off risks leaving it to run alone at the end."""
        if longest.demand != instead.demand and self._is_large(longest.demand) and not self._is_large(instead.demand):
            return True
        share = self._seconds / self._workers
        return longest.seconds > instead.seconds + _NEGLIGIBLE_SECONDS and longest.seconds >= share / 2

    def _insert(self, job: Job) -> None:
        self._by_priority[job.key] = self._by_batch[job.batch][job.key] = job
        self._count(job, 1)

    def _count(self, job: Job, sign: int) -> None:
        self._seconds += sign * job.seconds
        self._core_seconds += sign * job.seconds * job.demand.cores
        self._fresh += sign * job.fresh
        _tally(self._needs, job.need, sign)
        _tally(self._demands, job.demand, sign)


def _tally(counts: Counter[_T], key: _T, change: int) -> None:
    if count := counts[key] + change:
        counts[key] = count
    else:
        del counts[key]
