"""The rules by which tests share the host's cores and memory. Pure."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kernlane._model.units import format_bytes
from kernlane._runner.scheduler.demand import Demand, rounded

_USABLE_SHARE = 0.9
_STEADY_SECONDS = 1.0
# An idle core is lost for good, while a busy one is only shared. So both rules for cores allow some crowding.
_SHARE_THAT_MUST_FIT = 1 / 3
_CROWDING = 1.25


class Load(NamedTuple):
    """The sum of some tests' demands."""

    cores: float = 0.0
    wide_cores: float = 0.0
    """Those of the tests that want several."""
    memory: int = 0

    @classmethod
    def of(cls, demands: Iterable[Demand]) -> "Load":
        cores, wide_cores, memory = 0.0, 0.0, 0
        for demand in demands:
            cores += demand.cores
            wide_cores += demand.cores if demand.is_wide else 0
            memory += demand.memory
        return cls(cores, wide_cores, memory)

    def plus(self, demand: Demand) -> "Load":
        more = Load.of([demand])
        return Load(self.cores + more.cores, self.wide_cores + more.wide_cores, self.memory + more.memory)


class Room:
    """What the host has for tests. By default that is without limit."""

    def __init__(
        self, cores: float = math.inf, available: float = math.inf, workers: int = 1, for_a_worker: int = 0
    ) -> None:
        self.cores = cores
        self.for_a_worker = for_a_worker
        """The least memory that a new worker is expected to take for itself."""
        self.memory = available * _USABLE_SHARE
        """What would be free if no test were running. All else has been taken off, idle workers included."""
        self.growth: dict[int, int] = {}
        """What each worker's test held at the last survey, which may be more than was expected."""
        self._workers = workers
        self._readings: deque[tuple[float, float]] = deque()

    def surveyed(self, available: int, growth: Mapping[int, int], now: float) -> None:
        """A test may free memory between the readings of its own and of the host's, so the lowest recent sum counts."""
        self.growth = {worker: amount for worker, amount in growth.items() if rounded(amount)}
        self._readings.append((now, (available + sum(self.growth.values())) * _USABLE_SHARE))
        while len(self._readings) > 2 and now - self._readings[0][0] > _STEADY_SECONDS:
            self._readings.popleft()
        self.memory = min(memory for _, memory in self._readings)

    def ended(self, worker: int, kept: int, now: float) -> None:
        """A test has given back all but `kept`. The next test may start before the next survey."""
        self.growth.pop(worker, None)
        if rounded(kept):
            self.memory = max(0.0, self.memory - kept * _USABLE_SHARE)
            self._readings.append((now, self.memory))

    def is_large(self, demand: Demand) -> bool:
        """Whether the host could not have such a test on every worker."""
        return demand.cores > max(1, self.cores / self._workers) or demand.memory > self.memory / self._workers

    def has_cores(self, demand: Demand, load: Load) -> bool:
        """A wide test waits only for other wide ones. The ordinary tests then make way for it as they finish."""
        if demand.is_wide:
            return not load.wide_cores or load.wide_cores + demand.cores * _SHARE_THAT_MUST_FIT <= self.cores
        return not load.wide_cores or load.cores + 1 <= max(self.cores * _CROWDING, self._workers)

    def has_memory(self, demand: Demand, load: Load) -> bool:
        return load.memory + demand.memory <= self.memory

    def describe_lack(self, demand: Demand, load: Load) -> str | None:
        """To follow "waited for"."""
        if not self.has_memory(demand, load):
            wanted, held, room = map(format_bytes, (demand.memory, load.memory, int(self.memory)))
            return f"host memory: it needs {wanted}, and the running tests needed {held} of the {room} available"
        if not self.has_cores(demand, load):
            return f"cores: it uses {demand.cores:g}, and the running tests used {load.cores:g} of {self.cores:g}"
        return None
