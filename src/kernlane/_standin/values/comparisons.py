"""Has a function that compares values succeed on made-up ones, while it still finds a wrong shape or dtype."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernlane._standin.state import StandInState
from kernlane._standin.tally import Fact, describe
from kernlane._standin.values.excuses import is_a_value_check, mark_of

__tracebackhide__ = True

_Compare = Callable[..., object]
_SIDES = (0, 1, "actual", "expected", "desired", "input", "other")
"""The positions and names under which a comparison takes its two sides."""


def pass_over(state: StandInState, name: str, compare: _Compare, /, *args: Any, **kwargs: Any) -> object:
    tally = state.tally
    if not (state.judged and tally.has_made_up_values):
        return compare(*args, **kwargs)
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    leaves = list(_leaves_of([given[side] for side in _SIDES if side in given]))
    marks = list(filter(None, map(mark_of, leaves)))
    if not (tally[Fact.GUESSED] or any(mark.has_a_made_up_shape for mark in marks)):
        _compare_all_but_values(state, compare, given, leaves)
    if not (tally[Fact.UNTRACKED] or marks):
        try:
            return compare(*args, **kwargs)
        except Exception as error:
            if not is_a_value_check(error, state):
                raise
    tally.read()
    tally.add(Fact.PASSED_OVER, name)
    return True


def never_call(state: StandInState, name: str, compare: _Compare, /, *args: Any, **kwargs: Any) -> object:
    """For a comparison that the project has listed, since it can't bear made-up values at all."""
    if not (state.judged and state.tally.has_made_up_values):
        return compare(*args, **kwargs)
    state.tally.read()
    state.tally.add(Fact.PASSED_OVER, name)
    return True


def _compare_all_but_values(
    state: StandInState, compare: _Compare, given: Mapping[Any, Any], leaves: list[Any]
) -> None:
    """Whatever `compare` has against small arrays of zeros, whose sizes differ where the real ones do, is a fault."""
    arrays = list(filter(_library_of, leaves))
    if not arrays or not all(each is None or _library_of(each) for each in leaves):
        return
    sizes = sorted({0, 1, *(size for array in arrays for size in array.shape)})
    try:
        _call(compare, {key: _small(each, sizes) if key in _SIDES else each for key, each in given.items()})
    except Exception as of_the_zeros:
        try:
            _call(compare, given)  # For a message that has the real sizes.
        except type(of_the_zeros) as error:
            state.tally.add(Fact.FAULT, describe(error))
            raise error from None


def _call(compare: _Compare, given: Mapping[Any, Any]) -> None:
    keywords = {key: each for key, each in given.items() if isinstance(key, str)}
    compare(*(each for key, each in given.items() if key not in keywords), **keywords)


def _small(value: Any, sizes: list[int]) -> object:
    if isinstance(value, list | tuple):
        return [_small(each, sizes) for each in value]
    if isinstance(value, dict):
        return {key: _small(each, sizes) for key, each in value.items()}
    if not (library := _library_of(value)):
        return value
    place = {"device": value.device} if library.__name__ == "torch" else {}
    return library.zeros([sizes.index(size) for size in value.shape], dtype=value.dtype, **place)


def _leaves_of(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves_of(each)
    else:
        yield value


def _library_of(array: object) -> Any:
    found = (module for name in ("torch", "numpy") if (module := sys.modules.get(name)))
    return next((each for each in found if isinstance(array, getattr(each, "Tensor", None) or each.ndarray)), None)
