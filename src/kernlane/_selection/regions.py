"""Counts, lists and walks through parts of a product of lists, without building the product.

Each list is an axis. A case is read an axis at a time, with a state that holds all that matters of it so far. The cases
that end in the same state are alike, and there are few states however many cases there are.
"""

import bisect
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

Case = tuple[int, ...]
"""The position of its entry on each axis."""
_State = TypeVar("_State", bound=Hashable)


class Partition(Generic[_State]):
    """`step` is given a state, an axis and a position on that axis, and gives the next state."""

    def __init__(self, lengths: Sequence[int], start: _State, step: Callable[[_State, int, int], _State]) -> None:
        self._layers: list[list[list[int]]] = []
        """By axis, state and position: the next state. The states of a layer are numbered as they are found."""
        found: list[tuple[_State, Case]] = [(start, ())]
        for axis, length in enumerate(lengths):
            numbers: dict[_State, int] = {}
            earlier, found = found, []
            self._layers.append([[] for _ in earlier])
            for (state, case), following in zip(earlier, self._layers[-1], strict=True):
                for position in range(length):
                    if (after := step(state, axis, position)) not in numbers:
                        numbers[after] = len(found)
                        found.append((after, (*case, position)))
                    following.append(numbers[after])
        self.examples = [case for _, case in found]
        """The first case of each kind."""

    def like(self, examples: Collection[Case]) -> "Region":
        """The cases that are of the same kind as any of `examples`."""
        return Region(self._layers, [int(example in examples) for example in self.examples])

    def example_of(self, case: Case) -> Case:
        state = 0
        for layer, position in zip(self._layers, case, strict=True):
            state = layer[state][position]
        return self.examples[state]


class Region:
    def __init__(self, layers: Sequence[Sequence[Sequence[int]]], wanted: Sequence[int]) -> None:
        self._layers = layers
        self._running_totals: list[list[list[int]]] = []
        """By axis, state and position: how many of its cases go on from that state by an earlier position."""
        counts = wanted
        for layer in reversed(layers):
            totals = [list(itertools.accumulate((counts[after] for after in state), initial=0)) for state in layer]
            self._running_totals.insert(0, totals)
            counts = [each[-1] for each in totals]
        self.size = counts[0]

    def __iter__(self) -> Iterator[Case]:
        return map(self.at, range(self.size))

    def at(self, rank: int) -> Case:
        """In the order of `itertools.product`."""
        case, state = [], 0
        for layer, totals in zip(self._layers, self._running_totals, strict=True):
            case.append(position := bisect.bisect_right(totals[state], rank) - 1)
            rank, state = rank - totals[state][position], layer[state][position]
        return tuple(case)

    def positions(self) -> list[list[int]]:
        """On each axis, those that any of its cases has."""
        found, states = [], {0}
        for axis, layer in enumerate(self._layers):
            steps = [(state, position) for state in states for position in self._open(axis, state)]
            found.append(sorted({position for _, position in steps}))
            states = {layer[state][position] for state, position in steps}
        return found

    def walk(self, wishes: Sequence[Mapping[int, float]]) -> Case:
        """Takes, an axis at a time, the position that is wished for most among those that can still be had."""
        case, state = [], 0
        for axis, wished in enumerate(wishes):
            totals = self._running_totals[axis][state]
            possible = [position for position in wished if totals[position] < totals[position + 1]]
            case.append(max(possible, key=wished.__getitem__) if possible else bisect.bisect_right(totals, 0) - 1)
            state = self._layers[axis][state][case[-1]]
        return tuple(case)

    def _open(self, axis: int, state: int) -> Iterator[int]:
        steps = enumerate(itertools.pairwise(self._running_totals[axis][state]))
        return (position for position, (before, after) in steps if before < after)
