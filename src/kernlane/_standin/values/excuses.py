"""Decides whether an exception is a value check: a failure that only the stand-in's made-up values have caused."""

import importlib
import linecache
import re
import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernlane._standin.state import StandInState
from kernlane._standin.tally import Fact, describe
from kernlane._standin.values.reads import Calls, Step, own_steps, steps_to
from kernlane._standin.values.slicing import Evidence, depends_on_values, has_any_in_its_statement

_CHECKS_VALUES = re.compile(r"testing|profiler")
_OF_RAISES = re.compile(
    r"DID NOT (RAISE|WARN)|Regex pattern did not match|\w+ not (raised|triggered)|\".*\" does not match"
)
_OF_FORM = re.compile(r"must match|mismatch|broadcast|dtype|scalar type|\b[Ss]hapes?\b|\bsizes? ")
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
    is_excused_blindly = is_a_verdict or isinstance(error, ArithmeticError)
    if tally[Fact.GUESSED] or (tally[Fact.UNTRACKED] and not tally[Fact.FAULT] and is_excused_blindly):
        return True
    return bool(steps := steps_of(error)) and _follows_from_values(error, steps, state)


def _follows_from_values(error: BaseException, steps: Sequence[Step], state: StandInState) -> bool:
    tally, (*_, (innermost, line)) = state.tally, traceback.walk_tb(error.__traceback__)
    is_its_own = innermost is steps[-1][0]
    if not is_its_own and _OF_RAISES.match(str(error)):  # No launch raises here, and no check of values.
        return any(has_any_in_its_statement(steps, calls) for calls in (tally.launches, tally.reads))
    is_by_raise = is_its_own and linecache.getline(innermost.f_code.co_filename, line).lstrip().startswith("raise ")
    is_a_verdict = is_by_raise or _is_a_verdict(error)
    is_made_up = state.fixtures_with_reads.__contains__
    evidence = Evidence(tally.reads, tally.sizes, mark_of, lambda _value: False, is_made_up, state.test_name)
    if not is_a_verdict:
        evidence = replace(evidence, is_suspect=lambda value: getattr(mark_of(value), "has_a_made_up_shape", False))
    if not is_a_verdict and (isinstance(error, TypeError | AttributeError) or _OF_FORM.search(describe(error))):
        evidence = replace(evidence, reads=Calls(), is_a_made_up_fixture=lambda _name: False)
    return depends_on_values(steps, evidence, is_a_verdict=is_a_verdict)


def steps_of(error: BaseException) -> Sequence[Step]:
    """Own code, from the test down to where `error` was raised."""
    trace = error.__traceback__
    return [*steps_to(trace.tb_frame.f_back), *own_steps(traceback.walk_tb(trace))] if trace else []


def mark_of(value: object) -> Any:
    """Imports torch only if the test has. Without it, nothing has a mark."""
    return "torch" in sys.modules and importlib.import_module(_MARKS).mark_of(value)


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
