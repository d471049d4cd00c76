"""What a test is expected to use of the host, going by its history or else by the other cases of its function."""

import functools
import operator
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernlane._model.results import Outcome, Verdict, file_of, function_of
from kernlane._model.units import MIB
from kernlane._state.history import HistoryEntry

_NEGLIGIBLE = 128 * MIB
_FEWEST_CORES = 1.5
_RECENT_CASES = 8


class Demand(NamedTuple):
    cores: float = 1.0
    memory: int = 0
    with_fixtures: int = 0
    """The memory on a worker that has yet to set up the shared fixtures of `file`, if that is more."""
    file: str = ""

    @classmethod
    def of(cls, cores: float | None, memory: int) -> "Demand":
        """Rounded, so that the scheduler has few different ones to weigh. Most tests get the default."""
        return cls(round(cores * 2) / 2 if cores and cores >= _FEWEST_CORES else 1.0, rounded(memory))

    @property
    def is_wide(self) -> bool:
        return self.cores > 1

    def after(self, file: str | None) -> "Demand":
        """On a worker whose last test was in `file`."""
        return Demand(self.cores, max(self.memory, self.with_fixtures)) if self.file and file != self.file else self

    def revised(self, guess: "Demand") -> "Demand":
        """With the test's own figures from `guess`, and those of its file's fixtures as they were."""
        with_fixtures = self.with_fixtures and self.with_fixtures - self.memory + guess.memory
        return Demand(guess.cores, guess.memory, with_fixtures, self.file)

    def __or__(self, other: "Demand") -> "Demand":
        """The least that covers both."""
        memory, with_fixtures = max(self.memory, other.memory), max(self.with_fixtures, other.with_fixtures)
        return Demand(max(self.cores, other.cores), memory, with_fixtures, self.file or other.file)


ORDINARY = Demand()


def demands_of(tests: Sequence[str], past: Mapping[str, HistoryEntry]) -> dict[str, Demand]:
    """Of those tests that are not `ORDINARY`.

    A shared fixture is measured with the test that set it up, but the next run may start the file with any other.
    """
    known = {test: entry.host for test in tests if (entry := past.get(test)) and entry.host}
    fixtures: dict[str, int] = defaultdict(int)
    functions: dict[str, Demand] = defaultdict(Demand)
    for test, (cores, peak, kept) in ((test, entry.host) for test, entry in past.items() if entry.host):
        if cores >= _FEWEST_CORES or peak > _NEGLIGIBLE:
            fixtures[file_of(test)] = max(fixtures[file_of(test)], kept if test in known else 0)
            functions[function_of(test)] |= Demand.of(cores, peak - kept)
    demands = {}
    for test in (test for test in tests if file_of(test) in fixtures) if fixtures else ():
        guess = functions[function_of(test)]
        cores, peak, kept = known.get(test) or (guess.cores, guess.memory, 0)
        demand, with_fixtures = Demand.of(cores, peak), rounded(peak - kept + fixtures[file := file_of(test)])
        if with_fixtures > demand.memory and rounded(fixtures[file]):
            demand = demand._replace(with_fixtures=with_fixtures, file=file)
        demands[test] = demand
    return demands


def demand_of_a_group(members: Iterable[tuple[Demand, float]]) -> Demand:
    """For tests, each with its seconds, that run one after another and can't be held up in between."""
    demands, times = zip(*members, strict=True)
    most: Demand = functools.reduce(operator.or_, demands)
    busy = sum(demand.cores * seconds for demand, seconds in zip(demands, times, strict=True))
    return most._replace(cores=Demand.of(busy / sum(times), 0).cores) if sum(times) else most


class Guesses:
    """For tests with no figures of their own: the most that the last few cases of their function used in this run."""

    def __init__(self) -> None:
        self._recent: dict[str, deque[Demand]] = {}

    def learn(self, verdict: Verdict, guessed: Demand) -> Demand | None:
        """The new guess for the other cases of the verdict's function, if it has changed."""
        if verdict.outcome is Outcome.SKIPPED:
            return None
        used = Demand.of(verdict.cores, (verdict.peak_host_memory or 0) - verdict.kept_host_memory)
        if (function := verdict.function) not in self._recent:
            if used == guessed == ORDINARY:
                return None
            self._recent[function] = deque([Demand(guessed.cores, guessed.memory)], _RECENT_CASES)
        before = functools.reduce(operator.or_, recent := self._recent[function])
        recent.append(used)
        return guess if (guess := functools.reduce(operator.or_, recent)) != before else None


def rounded(memory: int) -> int:
    """Up, by at most a sixteenth. That leaves some slack, and the scheduler fewer different needs to weigh."""
    step = 1 << max(0, memory.bit_length() - 5)
    return -(-memory // step) * step if memory > _NEGLIGIBLE else 0
