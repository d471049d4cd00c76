"""Gives the cases of `kernlane.sample` the ids that they have at full size.

pytest numbers a case that it can't name, and duplicates. So it is given the whole list, and the rest is dropped after.
"""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

import pytest

from kernlane._compat.cases import Call, calls_of, parameter_names, parametrize_replaced, set_calls
from kernlane._selection.sizes import Sample

LEFT_OUT = pytest.StashKey[int]()
_KEPT = pytest.StashKey[Mapping[str, set[int]]]()
"""On a function's definition: the positions that are kept of each sampled list, by the list's first parameter."""


def keep_ids(metafunc: pytest.Metafunc) -> Generator[None, object, object]:
    """The body of a wrapper around ``pytest_generate_tests``."""
    parametrize = metafunc.parametrize
    kept: dict[str, set[int]] = {}
    metafunc.definition.stash[_KEPT] = kept

    def parametrize_whole(argnames: str | Sequence[str], argvalues: Any, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if isinstance(argvalues, Sample) and argvalues and argvalues.is_intact:
            kept[parameter_names(argnames)[0]], argvalues = set(argvalues.positions), argvalues.whole
        parametrize(argnames, argvalues, *args, **kwargs)

    with parametrize_replaced(metafunc, parametrize_whole):
        outcome = yield
    if kept:
        calls = calls_of(metafunc)
        set_calls(metafunc, left := kept_of(metafunc, calls))
        count_left_out(metafunc.config, len(calls) - len(left))
    return outcome


def kept_of(metafunc: pytest.Metafunc, calls: Sequence[Call]) -> list[Call]:
    """The calls may have only some of the function's parameters."""
    kept = metafunc.definition.stash.get(_KEPT, {})
    return [call for call in calls if all(call.indices[name] in kept[name] for name in kept if name in call.indices)]


def count_left_out(config: pytest.Config, count: int) -> None:
    config.stash[LEFT_OUT] = config.stash.get(LEFT_OUT, 0) + count
