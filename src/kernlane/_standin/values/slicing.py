"""Follows a failure back through the source, to see whether a made-up value had a part in it.

A tensor's values get into Python only through a read, such as ``item()``, whose line is known. So the search follows
other variables back to their assignments, and parameters to the caller, until it comes to such a line.
"""

import ast
import builtins
import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from kernlane._standin.values.reads import Calls, Step
from kernlane._util.syntax import parse_python

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
_METADATA = {"shape", "dtype", "device", "ndim", "is_cuda", "requires_grad", "layout", "__class__"}
_METADATA |= {"size", "dim", "numel", "stride", "is_contiguous", "element_size"}
_ASK_THE_KIND = ("len", "isinstance", "type")
_PLAIN = (bool, int, float, str, bytes, tuple, range, type(None))
_EMPTY = re.compile(r"\[\]|\{\}|(set|list|dict)\(\)|.*defaultdict\(\w+\)")
_UNBOUND = object()


@dataclass(frozen=True)
class Evidence:
    reads: Calls
    sizes: Calls
    """The reads of a made-up size, such as that of the result of ``nonzero``."""
    is_watched: Callable[[object], bool]
    """Whether it is a tensor whose reads are in `reads`."""
    is_suspect: Callable[[object], bool]
    """Whether the mere use of it may explain the failure."""
    is_a_made_up_fixture: Callable[[str], bool]
    test_name: str


class _Source:
    def __init__(self, tree: ast.Module) -> None:
        self.parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}

    def statement_at(self, line: int, kind: type[ast.stmt] = ast.stmt) -> ast.stmt | None:
        """The innermost. Of several on one line, the last."""
        found = (each for each in self.parents if isinstance(each, kind) and line in _lines_of(each))
        return max(found, key=lambda each: (each.lineno, each.col_offset), default=None)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """Up to and with its function."""
        while not isinstance(node := self.parents[node], _SCOPES):
            yield node
        yield node

    def conditions_of(self, node: ast.AST) -> Iterator[ast.AST]:
        """What decides whether it runs."""
        for outer in self.around(node):
            if isinstance(outer, ast.If | ast.While):
                yield outer.test
            elif isinstance(outer, ast.For):
                yield outer.iter
            elif isinstance(outer, ast.ExceptHandler):
                yield from getattr(self.parents[outer], "body", ())

    def ways_out_before(self, statement: ast.stmt) -> Iterator[ast.AST]:
        """The conditions under which its function would have passed it by."""
        *_, scope = self.around(statement)
        for node in ast.walk(scope):
            if isinstance(node, ast.Return | ast.Continue | ast.Break) and node.lineno < statement.lineno:
                yield from self.conditions_of(node)

    @functools.cache  # noqa: B019
    def sources_in(self, scope: ast.AST) -> dict[str, list[ast.AST]]:
        """For each variable, all that goes into it."""
        sources: dict[str, list[ast.AST]] = defaultdict(list)
        for node in ast.walk(scope):
            targets, value = _assignment(node)
            for name in (each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)):
                sources[name] += [value, *self.conditions_of(node), *self._ends_of(node)]
        return sources

    def _ends_of(self, node: ast.AST) -> Iterator[ast.AST]:
        """What decides where a loop leaves its variable."""
        for each in ast.walk(node) if isinstance(node, ast.For) else ():
            yield from self.conditions_of(each) if isinstance(each, ast.Break) else ()

    def collectors_in(self, scope: ast.AST) -> set[str]:
        """The variables that other functions may fill: those that start empty, and those that a closure assigns."""
        sources = self.sources_in(scope).items()
        empty = {name for name, values in sources if any(_EMPTY.fullmatch(ast.unparse(each)) for each in values)}
        return empty.union(*(node.names for node in ast.walk(scope) if isinstance(node, ast.Nonlocal)))


@functools.cache
def _source_of(file: str) -> _Source | None:
    try:
        return _Source(parse_python(Path(file)))
    except (OSError, SyntaxError, ValueError):  # It was made by exec, or is no longer what was imported.
        return None


def depends_on_values(steps: Sequence[Step], evidence: Evidence, *, is_a_verdict: bool) -> bool:
    """For the statement of the last step. A verdict, unlike an accident, also depends on how its line was reached."""
    return _Search(steps, evidence, None).from_the_statement(is_a_verdict)


def has_any_in_its_statement(steps: Sequence[Step], calls: Calls) -> bool:
    """For the last step's statement, with any block that it has."""
    source, lines = _source_of(steps[-1][0].f_code.co_filename), calls.lines_of(steps)
    statement = source.statement_at(steps[-1][1], ast.With) or source.statement_at(steps[-1][1]) if source else None
    return not lines.isdisjoint(_lines_of(statement)) if statement else bool(lines)


class _Search:
    def __init__(self, steps: Sequence[Step], evidence: Evidence, callee: Step | None) -> None:
        self._steps, self._evidence, (self._frame, self._line) = steps, evidence, steps[-1]
        called = callee[0].f_code if callee else None
        self._read, self._sized = (each.lines_of(steps, but_for=called) for each in (evidence.reads, evidence.sizes))

    def from_the_statement(self, is_a_verdict: bool) -> bool:
        source = _source_of(self._frame.f_code.co_filename)
        if not source or not (statement := source.statement_at(self._line)):
            return bool(self._read)
        *_, scope = source.around(statement)
        pending = list(_own_parts(statement))
        if is_a_verdict:
            pending += source.conditions_of(statement)
            pending += source.ways_out_before(statement) if _always_fails(statement) else ()
        names: set[str] = set()
        while pending:
            if (found := self._variables_in(pending.pop())) is None:
                return True
            pending += (each for name in found - names for each in source.sources_in(scope).get(name, ()))
            names |= found
        if any(line < self._line for line in self._read) and not names.isdisjoint(source.collectors_in(scope)):
            return True
        return self._come_from_outside(names, is_a_verdict and _always_fails(statement))

    def _variables_in(self, part: ast.AST) -> set[str] | None:
        """Those to follow, or ``None`` if `part` has itself been handed a made-up value."""
        is_suspect = any(self._evidence.is_suspect(self._value_of(name)) for name in _names_in(ast.walk(part)))
        if is_suspect or not self._sized.isdisjoint(_lines_of(part)):
            return None
        exposed = list(self._exposed(part))
        values = {name: self._value_of(name) for name in _names_in(exposed)}
        calls = (node.func for node in exposed if isinstance(node, ast.Call))
        may_read = any(not hasattr(builtins, getattr(each, "id", "")) for each in calls) or any(
            not (isinstance(value, _PLAIN) or callable(value)) for value in values.values()
        )
        if may_read and not self._read.isdisjoint(_lines_of(part)):
            return None
        inert = (
            name for name, value in values.items() if isinstance(value, ModuleType | type) or inspect.isroutine(value)
        )
        return {name for name, value in values.items() if not self._evidence.is_watched(value)}.difference(inert)

    def _exposed(self, node: ast.AST) -> Iterator[ast.AST]:
        """All but what is only asked for its shape or its type."""
        asked = node.func if isinstance(node, ast.Call) else node
        if isinstance(asked, ast.Attribute) and asked.attr in _METADATA:
            return
        if isinstance(node, ast.Attribute) and node.attr.startswith("assert"):  # Its owner has no part in it.
            return
        subject = node.args[0] if isinstance(node, ast.Call) and node.args else None
        if getattr(asked, "id", "") in _ASK_THE_KIND and self._evidence.is_watched(
            self._value_of(getattr(subject, "id", ""))
        ):
            return
        yield node
        for child in ast.iter_child_nodes(node):
            yield from self._exposed(child)

    def _come_from_outside(self, names: set[str], was_called_to_fail: bool) -> bool:
        code = self._frame.f_code
        count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & 4) + bool(code.co_flags & 8)
        passed = names.intersection((*code.co_varnames[:count], *code.co_freevars))
        is_a_test = len(self._steps) == 1 or code.co_name == self._evidence.test_name
        if is_a_test and any(map(self._evidence.is_a_made_up_fixture, passed)):
            return True
        if len(self._steps) == 1:
            return "self" in passed and any(other is not code for other, _ in self._evidence.reads.below)
        if not (passed or was_called_to_fail or code.co_name.startswith("<")):
            return False
        return _Search(self._steps[:-1], self._evidence, self._steps[-1]).from_the_statement(was_called_to_fail)

    def _value_of(self, name: str) -> object:
        scopes = (self._frame.f_locals, self._frame.f_globals, self._frame.f_builtins)
        return next((scope[name] for scope in scopes if name in scope), _UNBOUND)


def _lines_of(node: ast.AST) -> range:
    return range(getattr(node, "lineno", 0), getattr(node, "end_lineno", 0) + 1)


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _own_parts(statement: ast.stmt) -> Iterator[ast.AST]:
    """Without an assertion's message, or the blocks of a statement that has some."""
    if isinstance(statement, ast.Assert):
        yield statement.test
    elif isinstance(statement, ast.With):
        yield from (item.context_expr for item in statement.items)
    elif not isinstance(statement, ast.Raise):
        parts = (part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr))
        yield from (part for part in parts if not isinstance(getattr(part, "ctx", None), ast.Store))


def _always_fails(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func).rpartition(".")[2] == "fail"
    return isinstance(statement, ast.Raise) or isinstance(getattr(statement, "test", None), ast.Constant)


def _assignment(node: ast.AST) -> tuple[Sequence[ast.AST], ast.AST]:
    """What `node` changes, and with what. A call such as ``errors.append(error)`` changes its object."""
    if isinstance(node, ast.Assign):
        return node.targets, node.value
    if isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
        return [node.target], node.value
    if isinstance(node, ast.For | ast.comprehension):
        return [node.target], node.iter
    if isinstance(node, ast.withitem) and node.optional_vars:
        return [node.optional_vars], node.context_expr
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        return [node.value.func.value], node.value
    return (), node
