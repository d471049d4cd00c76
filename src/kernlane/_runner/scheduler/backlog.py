"""The tests that have not been handed out, and the order in which they should be."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from kernlane._devices.device import Need
from kernlane._model.results import Key

_NEGLIGIBLE_SECONDS = 0.1
_FURTHEST_LOOK = 500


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

    Exclusive tests go last, since each empties the device. With `keep_order`, the order given stands.
    """

    def __init__(self, workers: int, keep_order: bool = False) -> None:
        self._workers = workers
        self._keep_order = keep_order or workers == 1
        self._by_priority: OrderedDict[Key, Job] = OrderedDict()
        self._by_batch: dict[str, OrderedDict[Key, Job]] = defaultdict(OrderedDict)
        self._needs: Counter[Need] = Counter()
        self._seconds = 0.0
        self._fresh = 0
        self._is_sorted = True

    def __len__(self) -> int:
        return len(self._by_priority)

    @property
    def jobs(self) -> list[Job]:
        self._sort()
        return list(self._by_priority.values())

    @property
    def seconds(self) -> float:
        return self._seconds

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

    def add(self, jobs: Iterable[Job]) -> None:
        """Into place by priority. Jobs that come one at a time, as precompiled ones do, are sorted when next wanted."""
        for job in jobs:
            self._insert(job)
        self._is_sorted = self._keep_order

    def _sort(self) -> None:
        if self._is_sorted:
            return
        groups = {name: sum(job.seconds for job in batch.values()) for name, batch in self._by_batch.items()}

        def priority(job: Job) -> tuple[bool, int]:
            seconds = groups[job.group] if job.group else job.seconds
            return job.need.exclusive, -int(seconds / _NEGLIGIBLE_SECONDS)

        self._by_priority = OrderedDict((job.key, job) for job in sorted(self._by_priority.values(), key=priority))
        self._is_sorted = True

    def put_back(self, job: Job) -> None:
        self._sort()
        self._insert(job)
        self._by_priority.move_to_end(job.key, last=False)
        self._by_batch[job.batch].move_to_end(job.key, last=False)

    def take(self, job: Job) -> None:
        del self._by_priority[job.key], self._by_batch[job.batch][job.key]
        self._seconds -= job.seconds
        self._fresh -= job.fresh
        self._needs[job.need] -= 1
        if not self._needs[job.need]:
            del self._needs[job.need]

    def next_in(self, batch: str) -> Job | None:
        return next(iter(self._by_batch[batch].values()), None)

    def likely_after(self, job: Job) -> Job | None:
        return self.next_in(job.batch) or self.first

    def choose(self, needs: Container[Need], last: Job | None, taken: Container[str]) -> Job | None:
        """The best job with one of `needs` for a worker that ran `last`, while others work on the batches `taken`."""
        if not needs:
            return None
        self._sort()
        eligible = (
            job
            for job in self._by_priority.values()
            if job.need in needs and not (job.fresh and last) and not (job.group and job.group in taken)
        )
        best = next(eligible, None)
        if best and not self._keep_order:
            own = self.next_in(last.batch) if last else None
            if own and own.need in needs and not own.need.exclusive:
                best = best if self._is_urgent(best, own) else own
            elif best.batch in taken:
                near = islice(eligible, _FURTHEST_LOOK)
                other = next((job for job in near if job.batch not in taken and not job.need.exclusive), best)
                best = best if self._is_urgent(best, other) else other
        return self.next_in(best.group) if best and best.group else best

    def _is_urgent(self, longest: Job, instead: Job) -> bool:
        """Whether putting `longest` off risks leaving it to run alone at the end."""
        share = self._seconds / self._workers
        return longest.seconds > instead.seconds + _NEGLIGIBLE_SECONDS and longest.seconds >= share / 2

    def _insert(self, job: Job) -> None:
        self._by_priority[job.key] = self._by_batch[job.batch][job.key] = job
        self._needs[job.need] += 1
        self._seconds += job.seconds
        self._fresh += job.fresh
