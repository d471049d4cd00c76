"""Picks a few cases that still have every value of every parameter, and then as many pairs of values as they can."""

import dataclasses
import heapq
import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

# Both problems are NP-hard, so each search stops after looking at this many cases.
_MOST_STEPS = 200_000
# Of a longer list, all cases are searched for values, but only this many for pairs.
_MOST_FOR_PAIRS = 2_000

Values = frozenset[int]
"""A case, as a number for each of its values."""


class Numbering:
    """Gives equal values of a parameter the same number. The cases must outlive it, since some go by their address."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = defaultdict(itertools.count().__next__)

    def __call__(self, case: object) -> Values:
        return frozenset([self._numbers[name, _frozen(value)] for name, value in _parameters(case).items()])


class Covered:
    """The values and the pairs of values that some cases have."""

    def __init__(self, cases: Iterable[Values] = ()) -> None:
        self._values: dict[int, int] = {}
        self._pairs: dict[tuple[int, int], int] = {}
        for case in cases:
            self.add(case)

    @property
    def worth(self) -> tuple[int, int]:
        """One value outweighs all pairs."""
        return len(self._values), len(self._pairs)

    def gain(self, case: Values) -> tuple[int, int]:
        """What `case` would add to the worth."""
        return self.new_values(case), len(set(_pairs(case)).difference(self._pairs))

    def new_values(self, case: Values) -> int:
        return len(case.difference(self._values))

    def add(self, case: Values) -> None:
        _count(self._values, case, 1)
        _count(self._pairs, _pairs(case), 1)

    def remove(self, case: Values) -> None:
        _count(self._values, case, -1)
        _count(self._pairs, _pairs(case), -1)


def choose(cases: Sequence[object], count: int) -> list[int]:
    """The positions of `count` cases, in order. They depend only on which values are equal, so every process agrees."""
    if len(cases) <= count:
        return list(range(len(cases)))
    parameters = [_parameters(case) for case in cases]  # Kept alive for the numbering.
    return choose_among(list(map(Numbering(), parameters)), count)


def choose_among(cases: Sequence[Values], count: int) -> list[int]:
    """As `choose`, for cases that are numbered."""
    if len(cases) <= count:
        return list(range(len(cases)))
    everything, order = frozenset[int]().union(*cases), list(spread(len(cases)))
    if len(cases) <= _MOST_FOR_PAIRS + count:
        candidates, chosen = order, []
    else:
        # Halving alone can fall in step with a product, and so never vary its last parameters.
        candidates = list(dict.fromkeys(order[:3] + random.Random(0).sample(order, _MOST_FOR_PAIRS + count)))
        chosen = list(itertools.islice(_with_new_values(cases, order), count))
    chosen = _filled(cases, candidates, chosen, count)
    if everything.difference(*(cases[case] for case in chosen)):
        chosen = _filled(cases, candidates, _cover(cases, everything, order, count) or chosen, count)
    return sorted(_improved(cases, candidates, chosen))


def spread(size: int) -> Iterator[int]:
    """The first, the last, the middle, the quarters and so on. Among equals, that keeps the extremes of a list."""
    yield from (0, size - 1)[:size]
    spans = [(0, size - 1)]
    for low, high in spans:
        if high - low > 1:
            yield (middle := (low + high) // 2)
            spans += [(low, middle), (middle, high)]


def _best_first(order: Sequence[int], gain: Callable[[int], tuple[int, int]]) -> Iterator[int]:
    """Each time, the first case with the greatest gain. Gains may only fall, so most need not be asked for again."""

    def ranked(rank: int) -> tuple[int, int, int]:
        values, pairs = gain(order[rank])
        return -values, -pairs, rank

    heap = sorted(map(ranked, range(len(order))))
    while heap:
        if (now := ranked(heap[0][2])) == heap[0]:
            yield order[heapq.heappop(heap)[2]]
        else:
            heapq.heapreplace(heap, now)


def _with_new_values(cases: Sequence[Values], order: Sequence[int]) -> Iterator[int]:
    seen: set[int] = set()
    for case in _best_first(order, lambda case: (len(cases[case] - seen), 0)):
        if cases[case] <= seen:
            return
        seen.update(cases[case])
        yield case


def _filled(cases: Sequence[Values], order: Sequence[int], begun: Sequence[int], count: int) -> list[int]:
    chosen, taken, covered = list(begun), set(begun), Covered(cases[case] for case in begun)
    best = _best_first([case for case in order if case not in taken], lambda case: covered.gain(cases[case]))
    for case in itertools.islice(best, count - len(chosen)):
        chosen.append(case)
        covered.add(cases[case])
    return chosen


def _improved(cases: Sequence[Values], order: Sequence[int], begun: Sequence[int]) -> list[int]:
    """Swaps each case in turn for the best beside the others."""
    chosen, covered, unimproved = list(begun), Covered(cases[case] for case in begun), 0
    for slot in itertools.islice(itertools.cycle(range(len(chosen))), _MOST_STEPS // len(order)):
        covered.remove(cases[own := chosen[slot]])
        least = covered.new_values(cases[own])
        rivals = (case for case in order if covered.new_values(cases[case]) >= least)
        chosen[slot] = max((own, *rivals), key=lambda case: covered.gain(cases[case]))
        covered.add(cases[chosen[slot]])
        if (unimproved := unimproved + 1 if chosen[slot] == own else 0) == len(chosen):
            break
    return chosen


def _cover(cases: Sequence[Values], everything: Values, order: Sequence[int], count: int) -> list[int] | None:
    """At most `count` cases that have every value between them, where taking the best case each time found none."""
    widest, steps = max(map(len, cases)), 0
    paths: list[tuple[list[int], Values]] = [([], everything)]
    while paths and steps < _MOST_STEPS:
        chosen, missing = paths.pop()
        missing = missing - cases[chosen[-1]] if chosen else missing
        if not missing:
            return chosen
        if len(missing) <= widest * (count - len(chosen)):
            steps, first = steps + len(order), min(missing)
            having = (case for case in reversed(order) if first in cases[case])
            ranked = sorted(having, key=lambda case: len(cases[case] & missing))
            paths += [([*chosen, case], missing) for case in ranked]
    return None


def _pairs(case: Values) -> Iterator[tuple[int, int]]:
    return itertools.combinations(sorted(case), 2)


def _count(counts: dict[Any, int], keys: Iterable[Hashable], change: int) -> None:
    """Not a Counter, since a set subtracts only a plain dict without going through all of it."""
    for key in keys:
        if total := counts.pop(key, 0) + change:
            counts[key] = total


def _parameters(case: Any) -> Mapping[Any, object]:
    if type(case).__name__ == "ParameterSet":  # From pytest.param.
        return _parameters(case.values[0] if len(case.values) == 1 else case.values)
    if isinstance(case, Mapping):
        return case
    if isinstance(case, tuple | list):
        return dict(enumerate(case))
    if hasattr(case, "all_kwargs"):  # A triton.Config.
        return dict(case.all_kwargs())
    if dataclasses.is_dataclass(case) and not isinstance(case, type):
        return {field.name: getattr(case, field.name) for field in dataclasses.fields(case)}
    return {0: case}


def _frozen(value: object) -> Hashable:
    """Equal for equal values. 1, 1.0 and True differ, as they do to a kernel."""
    if isinstance(value, tuple | list):
        return tuple(map(_frozen, value))
    if isinstance(value, Mapping):
        return frozenset((key, _frozen(entry)) for key, entry in value.items())
    try:
        hash(value)
    except TypeError:
        return id(value)
    return type(value), value
