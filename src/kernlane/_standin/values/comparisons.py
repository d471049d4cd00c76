"""Has a function that compares values succeed on made-up ones, while it still finds a wrong shape or dtype."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from kernlane._standin.state import StandInState
from kernlane._standin.tally import Fact, describe
from kernlane._standin.values.excuses import is_a_value_check

__tracebackhide__ = True


def pass_over(state: StandInState, name: str, compare: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
    tally = state.tally
    if not (state.judged and tally.has_made_up_values):
        return compare(*args, **kwargs)
    arrays = {place: each for place, each in (*enumerate(args), *kwargs.items()) if _is_an_array(each)}
    if len({(tuple(each.shape), each.dtype, getattr(each, "device", None)) for each in arrays.values()}) > 1:
        _compare_zeros(state, compare, dict(enumerate(args)) | kwargs, arrays)
    if not (tally[Fact.UNTRACKED] or any(map(_came_from_the_device, arrays.values()))):
        try:
            return compare(*args, **kwargs)
        except Exception as error:
            if not is_a_value_check(error, state):
                raise
    tally.read()
    tally.add(Fact.PASSED_OVER, name)
    return True


def never_call(state: StandInState, name: str, compare: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
    """For a comparison that the project has listed, since it can't bear made-up values at all."""
    if not (state.judged and state.tally.has_made_up_values):
        return compare(*args, **kwargs)
    state.tally.read()
    state.tally.add(Fact.PASSED_OVER, name)
    return True


def _compare_zeros(
    state: StandInState, compare: Callable[..., object], arguments: Mapping[Any, Any], arrays: Mapping[Any, Any]
) -> None:
    """Whatever `compare` has against equal values is a real fault."""
    zeroed = {**arguments, **{place: _library_of(each).zeros_like(each) for place, each in arrays.items()}}
    keywords = {place: zeroed.pop(place) for place in list(zeroed) if isinstance(place, str)}
    try:
        compare(*zeroed.values(), **keywords)
    except (AssertionError, RuntimeError, ValueError) as error:
        if not state.tally[Fact.GUESSED] and not any(_has_a_made_up_shape(each) for each in arrays.values()):
            state.tally.add(Fact.FAULT, describe(error))
            raise


def _library_of(array: object) -> Any:
    found = (module for name in ("torch", "numpy") if (module := sys.modules.get(name)))
    return next((each for each in found if isinstance(array, getattr(each, "Tensor", None) or each.ndarray)), None)


def _is_an_array(value: object) -> bool:
    return _library_of(value) is not None


def _mark_of(array: object) -> Any:
    if _library_of(array).__name__ != "torch":
        return None
    from kernlane._standin.torch.marks import mark_of

    return mark_of(array)


def _came_from_the_device(array: object) -> bool:
    return _mark_of(array) is not None


def _has_a_made_up_shape(array: object) -> bool:
    return bool((mark := _mark_of(array)) and mark.has_a_made_up_shape)
