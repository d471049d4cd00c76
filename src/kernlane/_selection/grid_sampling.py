"""Picks the kind of sample that `sampling` does from a product of lists, in time that follows the lists."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from kernlane._selection.regions import Case, Region
from kernlane._selection.sampling import Covered, Values, choose_among, spread

_ROUNDS = 8
_CHANGES_TRIED = 4_000
_WALKS = 256
_MOST_DRAFTS = 8

Axes = Sequence[Sequence[Values]]
Sieve = Callable[[Iterable[Case]], list[Case]]
"""Gives those that may be in the sample. It may be costly to call, so it is given many at once."""


def scatter(region: Region, count: int) -> list[Case]:
    """That many of its cases, from all over it."""
    if region.size <= count:
        return list(region)
    chance, ranks = random.Random(0), {0, region.size - 1}
    while len(ranks) < count:
        ranks.add(chance.randrange(region.size))
    return [region.at(rank) for rank in sorted(ranks)[:count]]


def _walks(region: Region, positions: Sequence[Sequence[int]], count: int, chance: random.Random | None) -> list[Case]:
    """Up to `count` cases that use the `positions` of each axis in turn: the extremes first, or else by `chance`."""
    wishes = [
        {axis[index]: chance.random() if chance else -rank / len(axis) for rank, index in enumerate(spread(len(axis)))}
        for axis in positions
    ]
    cases = []
    for _ in range(count):
        cases.append(case := region.walk(wishes))
        for wished, position in zip(wishes, case, strict=True):
            if position in wished:
                wished[position] -= 1 + (chance.random() / 2 if chance else 0)
    return list(dict.fromkeys(cases))


class GridSampler:
    """The sample is of the cases that pass the `sieve`. Most of those should lie in `region`."""

    def __init__(self, axes: Axes, region: Region, sieve: Sieve) -> None:
        self._axes, self._region, self._sieve = axes, region, sieve
        self._chance = random.Random(0)

    def choose(self, count: int, positions: Sequence[Sequence[int]], known: Sequence[Case]) -> list[Case]:
        """`positions` are those of each axis that cases can have, and `known` are cases that pass the sieve."""
        shortlists = [
            [some[index] for index in choose_among([axis[position] for position in some], count)]
            for axis, some in zip(self._axes, positions, strict=True)
        ]
        tries = [None, *[self._chance] * min(_MOST_DRAFTS, max(1, _WALKS // count))]
        drafts = [_walks(self._region, shortlists, count, chance) for chance in tries]
        passed = set(self._sieve(itertools.chain(*drafts)))
        drafts = [[case for case in draft if case in passed] for draft in drafts]
        pool = sorted(passed.union(known))
        searched = [pool[index] for index in choose_among(list(map(self._values, pool)), count)]
        # The first draft has the extremes, so it wins unless another has more.
        best = max((*(draft for draft in drafts if len(draft) == len(searched)), searched), key=self._worth)
        return sorted(self._climb(best, shortlists))

    def _climb(self, sample: list[Case], shortlists: Sequence[Sequence[int]]) -> list[Case]:
        """Changes one entry of a case at a time, for as long as that adds to the sample."""
        covered = Covered(map(self._values, sample))
        for _ in range(_ROUNDS):
            before = covered.worth
            offers = [self._offers(case, covered, shortlists, _CHANGES_TRIED // len(sample)) for case in sample]
            passed = set(self._sieve(itertools.chain(*offers)))
            for slot, offered in enumerate(offers):
                covered.remove(self._values(sample[slot]))
                rivals = (case for case in offered if case in passed)
                sample[slot] = max((sample[slot], *rivals), key=lambda case: covered.gain(self._values(case)))
                covered.add(self._values(sample[slot]))
            if covered.worth == before:
                break
        return sample

    def _offers(self, case: Case, covered: Covered, shortlists: Sequence[Sequence[int]], tries: int) -> list[Case]:
        """The neighbours that would be better in its place."""
        covered.remove(own := self._values(case))
        gains = {other: covered.gain(self._values(other)) for other in self._neighbours(case, shortlists, tries)}
        least = covered.gain(own)
        covered.add(own)
        return [other for other, gain in gains.items() if gain > least]

    def _neighbours(self, case: Case, shortlists: Sequence[Sequence[int]], most: int) -> Iterator[Case]:
        most = max(1, most // len(shortlists))
        for axis, shortlist in enumerate(shortlists):
            for position in shortlist if len(shortlist) <= most else self._chance.sample(shortlist, most):
                yield (*case[:axis], position, *case[axis + 1 :])

    def _worth(self, sample: Sequence[Case]) -> tuple[int, int]:
        return Covered(map(self._values, sample)).worth

    def _values(self, case: Case) -> Values:
        return frozenset[int]().union(*(axis[position] for axis, position in zip(self._axes, case, strict=True)))
