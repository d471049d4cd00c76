"""Splits a Python file into what it defines and what it does when it is imported."""

import ast
import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from kernlane._impact.source.functions import Function, decorators_of
from kernlane._impact.source.steps import (
    Def,
    Import,
    Step,
    blocks_of,
    chain_of,
    first_line,
    header_of,
    imports_of,
    step_of,
)

EFFECTS = "<effects>"
"""The name of the statements that change something outside their module."""
CHECKS = "<checks>"
"""The name of those that bear on all that the file defines, and on nothing else. Most can stop its import."""
MAIN = "<main>"
"""The name of those that run only if the file is the program."""

_CONTAINERS = (ast.Dict, ast.List, ast.Set, ast.DictComp, ast.ListComp, ast.SetComp)
_MAKE_CONTAINERS = ("dict", "list", "set", "defaultdict", "OrderedDict", "deque")


@dataclass(eq=False)
class Statement:
    """One at the top level of a file or a class."""

    node: ast.AST
    guards: tuple[ast.AST, ...]
    """The conditions, loops and contexts that it is inside."""
    names: tuple[str, ...]
    """What it defines. A method is ``Class.method``, and any other statement of a class defines the class."""

    @property
    def head(self) -> list[ast.AST]:
        """All that is evaluated at import."""
        own = [self.node]
        if isinstance(self.node, Def | ast.ClassDef):
            own = [each for each in ast.iter_child_nodes(self.node) if not isinstance(each, ast.stmt)]
        return [*self.guards, *own]

    @cached_property
    def step(self) -> Step:
        return self._step_of(self.head)

    @cached_property
    def decorating(self) -> Step:
        return self._step_of(getattr(self.node, "decorator_list", ()))

    def _step_of(self, parts: Iterable[ast.AST]) -> Step:
        """A decorator is called, with or without brackets."""
        step = step_of(parts)
        step.calls.update(decorators_of(self.node))
        return step

    @property
    def shapes_its_class(self) -> bool:
        """A method may override another, or bear a mark that a library looks for. A test is known by its id."""
        is_a_member = isinstance(self.node, Def | ast.ClassDef) and "." in self.names[0]
        return is_a_member and not self.names[0].rpartition(".")[2].startswith("test")

    @cached_property
    def function(self) -> Function | None:
        return Function(self.node) if isinstance(self.node, Def) else None

    @cached_property
    def lines(self) -> range:
        """For a function, those of its body. An overload's never runs."""
        first = first_line(self.node.body[0] if isinstance(self.node, Def) else self.node)
        end = (getattr(self.node, "end_lineno", None) or first) + 1
        return range(end if any(chain[-1] == "overload" for chain in decorators_of(self.node)) else first, end)

    @cached_property
    def has_a_body_in_its_head(self) -> bool:
        """Then the line that defines the function can't be told from a call of it."""
        if not isinstance(self.node, Def):
            return False
        ends = [
            getattr(each, "end_lineno", None) or 0 for part in self.head[len(self.guards) :] for each in ast.walk(part)
        ]
        return self.lines.start <= max([self.node.lineno, *ends])

    @property
    def may_be_caught(self) -> bool:
        return any(isinstance(each, ast.Constant) and str(each.value).startswith("Try") for each in self.guards)

    @property
    def imports(self) -> list[tuple[str, Import]]:
        return list(imports_of(self.node)) if isinstance(self.node, ast.Import | ast.ImportFrom) else []


class Outline:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self._containers = {name for each in _flattened(tree.body, ()) for name in _containers_made_by(each[0])}
        self._definitions = {node.name for node, _ in _flattened(tree.body, ()) if isinstance(node, Def | ast.ClassDef)}
        self.statements = list(self._split(tree.body, (), ""))
        self.by_name: dict[str, list[Statement]] = {}
        self._methods: dict[str, list[str]] = defaultdict(list)
        for statement in self.statements:
            for name in statement.names:
                if name not in self.by_name and "." in name:
                    self._methods[name.rpartition(".")[0]].append(name)
                self.by_name.setdefault(name, []).append(statement)
        self._starts = [first_line(each.node) for each in self.statements]

    def members_of(self, name: str) -> list[str]:
        """The methods and inner classes of the class `name`."""
        return self._methods.get(name, [])

    def at(self, line: int) -> list[Statement]:
        """Several statements may share a line."""
        if not (end := bisect.bisect_right(self._starts, line)):
            return []
        start = bisect.bisect_left(self._starts, self._starts[end - 1])
        return [each for each in self.statements[start:end] if line < each.lines.stop]

    def _split(self, block: Iterable[ast.AST], guards: tuple[ast.AST, ...], owner: str) -> Iterator[Statement]:
        for node, around in _flattened(block, guards):
            if isinstance(node, Def | ast.ClassDef):
                name = f"{owner}.{node.name}".lstrip(".")
                yield Statement(node, around, (name,))
                if isinstance(node, ast.ClassDef):
                    yield from self._split(node.body, around, name)
            elif any(map(_is_the_test_for_main, around)):
                yield Statement(node, around, (MAIN,))
            elif owner and isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                yield Statement(node, around, (f"{owner}.__doc__",))
            else:
                yield Statement(node, around, (owner,) if owner else self._defined_by(node))

    def _defined_by(self, node: ast.AST) -> tuple[str, ...]:
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return (CHECKS,)
        if isinstance(node, ast.Import | ast.ImportFrom):
            return tuple(dict.fromkeys(name for name, _ in imports_of(node) if name))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return ("__doc__",) if node is self.tree.body[0] else ()
        step = step_of([node])
        if isinstance(node, ast.Raise | ast.Assert) or any("skip" in call[-1] for call in step.commands):
            return (CHECKS,)
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Del)}
        changed = {chain[0] for chain in step.stores | step.commands} - names
        own = self._containers | self._definitions.intersection(chain[0] for chain in step.stores)
        names |= (step.bound - _inner_names(node)) | (changed & own)
        has_effects = changed - own or (isinstance(node, ast.Expr) and not changed) or "pytest_plugins" in names
        return (*sorted(names), *[EFFECTS] * bool(has_effects))


def _flattened(block: Iterable[ast.AST], guards: tuple[ast.AST, ...]) -> Iterator[tuple[ast.AST, tuple[ast.AST, ...]]]:
    """The header of a loop or a ``with`` stands for itself too, since it may bind names."""
    for node in block:
        if isinstance(node, Def | ast.ClassDef) or not blocks_of(node):
            yield node, guards
            continue
        own = header_of(node)
        header = [*own, *_deciding_statements(node)]
        for each in own:
            if step_of([each]).bound - _inner_names(each):
                yield each, (*guards, *header)
        for part, value in ast.iter_fields(node):
            if isinstance(value, list) and (inner := [each for each in value if each in blocks_of(node)]):
                branch = ast.Constant(f"{type(node).__name__} {part}")
                is_the_else_of_main = part == "orelse" and any(map(_is_the_test_for_main, header))
                yield from _flattened(inner, guards if is_the_else_of_main else (*guards, branch, *header))


def _deciding_statements(node: ast.AST) -> list[ast.AST]:
    """Those of a ``try`` that may raise, and those of a loop that may leave it."""
    body = [each for each in getattr(node, "body", ()) if not isinstance(each, Def | ast.ClassDef)]
    if getattr(node, "handlers", None):
        return body
    is_a_loop = isinstance(node, ast.For | ast.While)
    return [each for each in body if is_a_loop and any(isinstance(x, ast.Break | ast.Continue) for x in ast.walk(each))]


def _inner_names(node: ast.AST) -> set[str]:
    """Those of its lambdas and comprehensions."""
    scopes = (each for each in ast.walk(node) if isinstance(each, ast.comprehension | ast.arguments))
    return {name for scope in scopes for name in step_of([scope]).bound}


def _containers_made_by(node: ast.AST) -> list[str]:
    """Filling one of these at import is part of its definition."""
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return []
    is_made = isinstance(node.value, ast.Call) and "".join(chain_of(node.value)[-1:]) in _MAKE_CONTAINERS
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    return [
        each.id for each in targets if isinstance(each, ast.Name) and (is_made or isinstance(node.value, _CONTAINERS))
    ]


def _is_the_test_for_main(node: ast.AST) -> bool:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        return any(map(_is_the_test_for_main, node.values))
    return isinstance(node, ast.Compare) and ast.unparse(node) in ("__name__ == '__main__'", "'__main__' == __name__")
