"""The ways for a tensor's values to get into Python. Each is noted, so that a failure can be traced to it."""

import sys
from collections.abc import Sequence
from typing import Any

import torch

from kernlane._standin.state import StandInState
from kernlane._standin.tally import Fact
from kernlane._standin.torch.marks import has_a_made_up_shape, mark_of
from kernlane._standin.values.reads import steps_to

__tracebackhide__ = True

_Tensor: Any = torch.Tensor
_EQUALS = {torch.equal, _Tensor.equal}
_COUNTS = {_Tensor.item, _Tensor.tolist, _Tensor.__int__, _Tensor.__index__}
_OF_SIZES = {_Tensor.shape.__get__, _Tensor.size, _Tensor.numel, _Tensor.__len__, _Tensor.__iter__, torch.numel}
READS = {*_EQUALS, *_COUNTS, *_OF_SIZES, torch.allclose, torch.is_nonzero}
READS |= {_Tensor.allclose, _Tensor.is_nonzero, _Tensor.numpy}
READS |= {getattr(_Tensor, f"__{name}__") for name in ("array", "bool", "complex", "contains", "float", "format")}


def read(state: StandInState, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call `func`, which is one of `READS`."""
    tally = state.tally
    if func in _OF_SIZES:
        if has_a_made_up_shape(args[0]):
            tally.sizes.add_the_current()
        return func(*args, **kwargs)
    if not (tally.has_made_up_values and any(map(mark_of, args[:2]))):
        return func(*args, **kwargs)
    if func in _EQUALS and args[0].shape != args[1].shape and not any(map(has_a_made_up_shape, args)):
        return False
    tally.read()
    if func in _EQUALS and args[0].is_floating_point() and state.judged:
        tally.add(Fact.PASSED_OVER, "equal")
        return True  # Integers may be sizes, on which the code under test decides.
    result = func(*args, **kwargs)
    if func in _COUNTS and _is_an_unwritten_count(args[0]) and not _is_read_by_a_test(state):
        tally.add(Fact.GUESSED)
    return result


def _is_an_unwritten_count(tensor: torch.Tensor) -> bool:
    is_whole = not tensor.is_floating_point() and tensor.dtype is not torch.bool
    is_a_kernels = bool((mark := mark_of(tensor)) and mark.is_from_a_kernel)
    return is_whole and is_a_kernels and not (tensor if tensor._base is None else tensor._base).any()


def _is_read_by_a_test(state: StandInState) -> bool:
    """A test only compares a count, but a library goes by it."""
    steps, code = steps_to(sys._getframe()), state.code_of_tests
    frame = steps[-1][0] if steps else None
    return bool(frame and code and code.has(frame.f_globals.get("__name__", ""), frame.f_code.co_filename))
