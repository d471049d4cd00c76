"""A function's cases as a product of axes, one for each call of ``parametrize``. A case is built only on request."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pytest

from kernlane._compat.cases import Call, id_parts, item_for, join_calls, set_calls
from kernlane._selection.regions import Case
from kernlane._selection.sampling import Numbering, Values


class Grid:
    def __init__(self, metafunc: pytest.Metafunc, axes: Sequence[Sequence[Call]]) -> None:
        self._metafunc = metafunc
        self.definition = metafunc.definition
        self.axes = axes
        self.size = math.prod(map(len, axes))

    def __iter__(self) -> Iterator[Case]:
        return itertools.product(*(range(len(axis)) for axis in self.axes))

    @functools.cached_property
    def values(self) -> list[list[Values]]:
        number = Numbering()
        return [[number(flattened(entry.params)) for entry in axis] for axis in self.axes]

    @functools.cached_property
    def ids(self) -> list[list[str]]:
        """Each entry's part of the id, with a dash in front. That of a hidden parameter is empty."""
        return [["".join(f"-{part}" for part in id_parts(entry)) for entry in axis] for axis in self.axes]

    def id_of(self, case: Case) -> str:
        return "".join(axis[position] for axis, position in zip(self.ids, case, strict=True))[1:]

    def find(self, ids: Iterable[str]) -> set[Case]:
        """An id is what stands between the brackets of a test's name."""
        return {case for each in ids for case in self._spelling(f"-{each}", 0)}

    def item(self, case: Case) -> pytest.Function:
        """One that the session knows nothing of."""
        return item_for(self._metafunc, self._call(case))

    def build(self, cases: Iterable[Case]) -> None:
        """Have pytest collect these, and no others."""
        set_calls(self._metafunc, [self._call(case) for case in sorted(cases)])

    def _call(self, case: Case) -> Call:
        return join_calls([axis[position] for axis, position in zip(self.axes, case, strict=True)])

    @functools.cached_property
    def _positions(self) -> list[Mapping[str, list[int]]]:
        found: list[dict[str, list[int]]] = [defaultdict(list) for _ in self.ids]
        for positions, axis in zip(found, self.ids, strict=True):
            for position, part in enumerate(axis):
                positions[part].append(position)
        return [*found]

    def _spelling(self, text: str, axis: int) -> Iterator[Case]:
        """The ways in which the axes from this one on give `text`. A part may have dashes of its own."""
        if axis == len(self.axes):
            yield ()  # Whatever is left may be a part that a plugin adds afterwards.
            return
        for end in (end for end, letter in enumerate(f"{text}-") if letter == "-"):
            for position in self._positions[axis].get(text[:end], ()):
                yield from ((position, *rest) for rest in self._spelling(text[end:], axis + 1))


def flattened(parameters: Mapping[str, object]) -> dict[object, object]:
    """The entries of a parameter that is a dict, as a configuration often is, count as parameters too."""
    flat: dict[object, object] = {}
    for name, value in parameters.items():
        flat |= {(name, key): entry for key, entry in value.items()} if isinstance(value, dict) else {name: value}
    return flat
