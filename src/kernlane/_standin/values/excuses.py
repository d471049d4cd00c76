"""Decides whether an exception is a value check: a failure that only the stand-in's made-up values have caused."""

import importlib
import re
import sys
import traceback
from collections.abc import Sequence

from kernlane._standin.state import StandInState
from kernlane._standin.tally import Fact, describe
from kernlane._standin.values.reads import Step, own_steps, steps_to
from kernlane._standin.values.slicing import Evidence, depends_on_values

_CHECKS_VALUES = re.compile(r"testing|profiler")
_OF_RAISES = re.compile(r"DID NOT (RAISE|WARN)|Regex pattern did not match|\w+ not raised|.* does not match ")
_MARKS = "kernlane._standin.torch.marks"
_NEVER_OF_VALUES = (NameError, ImportError, SyntaxError, MemoryError, OSError)


class EndlessLoop(AssertionError):
    """A test launches until a result converges, which a made-up one never does."""


def is_a_value_check(error: BaseException, state: StandInState) -> bool:
    """An error in a JIT is about the kernel, and an assertion in torch about a gap in the stand-in."""
    tally, is_a_verdict = state.tally, _is_a_verdict(error)
    if not tally.has_made_up_values or isinstance(error, EndlessLoop):
        return tally.has_made_up_values
    if not (is_a_verdict or isinstance(error, Exception)) or isinstance(error, _NEVER_OF_VALUES):
        return False
    if describe(error) in (*tally[Fact.ERROR], *tally[Fact.FAULT]) or any(passed_through(error, j) for j in state.jits):
        return False
    if is_a_verdict and _is_in(modules_of(error)[-1], "torch"):
        return False
    if tally[Fact.GUESSED] or (is_a_verdict and _OF_RAISES.match(str(error))):  # No launch raises here.
        return True
    if tally[Fact.UNTRACKED] and not tally[Fact.FAULT] and (is_a_verdict or isinstance(error, ArithmeticError)):
        return True
    steps = steps_of(error)
    return bool(steps) and depends_on_values(steps, _evidence(state), is_a_verdict=is_a_verdict or _is_by_raise(error))


def steps_of(error: BaseException) -> Sequence[Step]:
    """Own code, from the test down to where `error` was raised."""
    trace = error.__traceback__
    return [*steps_to(trace.tb_frame.f_back), *own_steps(traceback.walk_tb(trace))] if trace else []


def modules_of(error: BaseException) -> list[str]:
    """Those that it was raised through, the innermost last."""
    return ["", *(frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))]


def passed_through(error: BaseException, package: str) -> bool:
    return any(_is_in(module, package) for module in modules_of(error))


def _is_in(module: str, package: str) -> bool:
    """A library's helpers for tests don't count."""
    return f"{module}.".startswith(f"{package}.") and not _CHECKS_VALUES.search(module)


def _is_a_verdict(error: BaseException) -> bool:
    pytest = sys.modules.get("pytest")
    return isinstance(error, AssertionError) or bool(pytest and type(error) is pytest.fail.Exception)


def _is_by_raise(error: BaseException) -> bool:
    return (traceback.extract_tb(error.__traceback__, -1)[0].line or "").startswith("raise ")


def _evidence(state: StandInState) -> Evidence:
    torch = sys.modules.get("torch")

    def is_a_tensor(value: object) -> bool:
        return bool(torch and isinstance(value, torch.Tensor))

    def has_a_made_up_shape(value: object) -> bool:
        return is_a_tensor(value) and importlib.import_module(_MARKS).has_a_made_up_shape(value)

    return Evidence(state.tally.reads, is_a_tensor, has_a_made_up_shape, state.fixtures_with_reads.__contains__)
