"""Compiles a project's test code so that it goes on after a statement which fails a value check.

Only what is safe to pass over gets a guard: an ``assert``, a ``raise``, a call whose result is not used, and a block
that expects an exception. Source files, line numbers and the bytecode that other runs cache all stay as they are.
"""

import ast
import builtins
import re
import sys
from collections import Counter
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from kernlane._standin.state import StandInState
from kernlane._standin.tally import Fact
from kernlane._standin.values.code_of_tests import CodeOfTests
from kernlane._standin.values.excuses import EndlessLoop, is_a_value_check, steps_of
from kernlane._standin.values.reads import is_own
from kernlane._util.patches import Patches
from kernlane._util.syntax import parse_python

__tracebackhide__ = True

_EXCUSE = "@kernlane_excuses"
_EXPECTS = re.compile(r"\b(raises|warns|assertRaises\w*|assertWarns\w*)\(")
_MOST_EXCUSES = 10_000
"""For one statement in one test. The statement may be all that can end a loop."""


def install(state: StandInState, code: CodeOfTests) -> None:
    """For the rest of the process. pytest compiles test files itself, so its plugin must call `add_guards`."""
    state.code_of_tests = code
    setattr(builtins, _EXCUSE, _Excuses(state))

    @Patches().wrap(SourceFileLoader, "get_code")
    def get_code(original: Callable[..., CodeType], loader: SourceFileLoader, name: str) -> CodeType:
        return compile_with_guards(loader.path) if code.has(name, loader.path) else original(loader, name)


def compile_with_guards(file: str) -> CodeType:
    add_guards(tree := parse_python(Path(file)), file)
    return compile(tree, file, "exec", dont_inherit=True)


def add_guards(tree: ast.Module, file: str) -> None:
    if is_own(file):  # pytest also compiles its plugins.
        ast.fix_missing_locations(_Guarding().visit(tree))


class _Guarding(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.expr) or any(
            "jit" in ast.unparse(each) for each in getattr(node, "decorator_list", ())
        ):
            return node  # Some JITs read the bytecode.
        self.generic_visit(node)
        if not (isinstance(node, ast.stmt) and _can_be_passed_over(node)):
            return node
        unless_excused = ast.If(ast.Call(ast.Name(_EXCUSE, ast.Load()), [], []), [ast.Pass()], [ast.Raise()])
        return ast.copy_location(ast.Try([node], [ast.ExceptHandler(None, None, [unless_excused])], [], []), node)


def _can_be_passed_over(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.With):
        return any(_EXPECTS.search(ast.unparse(item)) for item in statement.items)
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Call)
    return isinstance(statement, ast.Assert) or (isinstance(statement, ast.Raise) and bool(statement.exc))


class _Excuses:
    """A guard calls this while it handles an exception."""

    def __init__(self, state: StandInState) -> None:
        self._state = state
        self._counts: Counter[tuple[int, CodeType, int]] = Counter()

    def __call__(self) -> bool:
        error, guarded, tally = sys.exc_info()[1], sys._getframe(1), self._state.tally
        assert error
        if isinstance(error, EndlessLoop | StopIteration) or not is_a_value_check(error, self._state):
            return False
        steps = steps_of(error)
        self._counts[place := (tally.test_number, steps[-1][0].f_code, steps[-1][1])] += 1
        if self._counts[place] > _MOST_EXCUSES:
            raise EndlessLoop(f"one value check has failed {_MOST_EXCUSES} times") from error
        first_given_up = 1 + [frame for frame, _ in steps].index(guarded)
        for count in range(len(steps), first_given_up, -1):
            if tally.launches.lines_of(steps[:count]):  # It is more than a comparison, and may have more kernels.
                frame, line = steps[count - 1]
                tally.add(Fact.CUT_SHORT, f"{frame.f_code.co_filename}:{line}")
                break
        tally.add(Fact.PASSED_OVER, f"{Path(steps[-1][0].f_code.co_filename).name}:{steps[-1][1]}")
        return True
