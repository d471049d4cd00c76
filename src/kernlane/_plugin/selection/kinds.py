"""Sorts a grid's cases into kinds that ``-k``, ``-m``, ``--deselect``, ``--manual`` and skip marks can't tell apart.

No expression is evaluated here. pytest does that, on one case of each kind.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pytest

from kernlane._plugin.selection.grid import Grid
from kernlane._selection.regions import Partition


class _SoFar(NamedTuple):
    traits: frozenset[tuple[str, ...]]
    """The words of ``-k``, the prefixes of ``--deselect`` and the marks that the case has."""
    tail: str | None
    """The end of its name, as far as a word of ``-k`` may go on from there. ``None`` before the id has begun."""
    prefixes: frozenset[tuple[str, str]]
    """Those that it may yet turn out to have, each with what it still lacks."""


def kinds_in(grid: Grid) -> Partition[_SoFar]:
    reader = _Reader(grid)
    return Partition([len(axis) for axis in grid.axes], reader.start, reader.step)


def is_sure_to_skip(marks: Iterable[pytest.Mark]) -> bool:
    return any(
        mark.name == "skip" or (mark.name == "skipif" and any(condition is True for condition in mark.args))
        for mark in marks
    )


class _Reader:
    def __init__(self, grid: Grid) -> None:
        options, opening = grid.definition.config.option, f"{grid.definition.nodeid}["
        self._grid = grid
        self._mark_expression: str = options.markexpr
        self._words = {word.lower() for word in re.findall(r"[^\s()]+", options.keyword) if not _is_operator(word)}
        self._beginnings = {word[:end] for word in self._words for end, letter in enumerate(word) if letter in "-]"}
        prefixes = (prefix for prefix in options.deselect or () if prefix.startswith(opening))
        self.start = _SoFar(frozenset(), None, frozenset((each, each.removeprefix(opening)) for each in prefixes))

    def step(self, state: _SoFar, axis: int, position: int) -> _SoFar:
        part, tail = self._grid.ids[axis][position], state.tail
        traits = state.traits.union(self._traits_of(self._grid.axes[axis][position].marks))
        if tail is None:
            if not part:
                return state._replace(traits=traits)
            part, tail = part[1:], f"{self._grid.definition.name}["
        if axis == len(self._grid.axes) - 1:
            part += "]"
        text = (tail + part).lower()
        words = [("-k", word) for word in self._words if word in text]
        prefixes = [("--deselect", prefix) for prefix, rest in state.prefixes if part.startswith(rest)]
        return _SoFar(
            traits.union(words, prefixes),
            max(filter(text.endswith, self._beginnings), key=len, default=""),
            frozenset((prefix, rest[len(part) :]) for prefix, rest in state.prefixes if rest[:-1].startswith(part)),
        )

    def _traits_of(self, marks: Iterable[pytest.Mark]) -> Iterator[tuple[str, ...]]:
        for mark in marks:
            if is_sure_to_skip([mark]):
                yield ("skips",)
            if mark.name == "manual" or mark.name in self._mark_expression:
                yield "-m", mark.name, repr(mark.kwargs) if "=" in self._mark_expression else ""
            yield from (("-k", word) for word in self._words if word in mark.name.lower())


def _is_operator(word: str) -> bool:
    return word in ("and", "or", "not")
