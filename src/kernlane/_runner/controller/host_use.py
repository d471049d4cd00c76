"""What one run of a test has used of the host, from its worker's word and from surveys of its processes. Pure."""

import math
import statistics
from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kernlane._model.results import Verdict
from kernlane._os.footprint import Footprint

_FEWEST_SAMPLES = 3
_NOTHING = Footprint(0, 0)

Processes = Mapping[int, Footprint]


class _Sample(NamedTuple):
    at: float
    cores: int
    memory: int


class Figures(NamedTuple):
    """As the fields of `Verdict`."""

    cores: float | None
    peak: int
    kept: int


@dataclass
class HostUse:
    resident: int = 0
    """What its worker held as the test began."""
    own_peak: int = 0
    kept: int = 0
    growth: int = 0
    """What the test held at the last survey, and will give back."""
    _inherited: Processes = field(default_factory=dict)
    _samples: list[_Sample] = field(default_factory=list)

    def keep(self, amount: int) -> int:
        """The worker still holds `amount` of what the test took. Returns how much of that is news."""
        news, self.kept = max(0, amount - self.kept), max(amount, self.kept)
        return news

    def surveyed(self, processes: Processes, before: Processes, worker: int, threads: int, now: float) -> None:
        """By pid, at this survey and at the one before, which may have been in an earlier test.

        The `threads` that Kernlane allows each process count as one core, since another run may allow fewer.
        """
        if not self._samples:
            self._inherited = {**before, worker: Footprint(0, self.resident)}
            before = {**before, worker: processes.get(worker, _NOTHING)}
        held = missed = 0
        for pid, process in processes.items():
            held += max(0, process.memory - self._inherited.get(pid, _NOTHING).memory)
            if process.high_water > before.get(pid, _NOTHING).high_water:
                missed += process.fallen  # It has peaked since the last survey.
        cores = sum(math.ceil(process.runnable / threads) for process in processes.values())
        self._samples.append(_Sample(now, cores, held + missed))
        self.growth = max(0, held - self.kept)

    def figures(self, verdict: Verdict) -> Figures:
        """The times at which the test compiled are left out, since a warm run will have none."""
        if not self._samples:
            return Figures(None, max(self.own_peak, self.kept), self.kept)
        edges = _edges_of_compiling(verdict)
        samples = [sample for sample in self._samples if bisect(edges, sample.at) % 2 == 0]
        cores = round(statistics.fmean(each.cores for each in samples), 1) if len(samples) >= _FEWEST_SAMPLES else None
        return Figures(cores, max(self.own_peak, self.kept, *(each.memory for each in samples)), self.kept)


def _edges_of_compiling(verdict: Verdict) -> list[float]:
    """Starts and ends in turn. A verdict holds only so many spans, and if some are missing the last has no end."""
    spans = sorted(span for span in verdict.spans if span.kind == "compiling")
    is_whole = sum(span.end - span.start for span in spans) > verdict.compile_seconds - 0.001
    edges = [edge for span in spans for edge in (span.start, span.end)]
    return edges if is_whole else edges[:-1]
