"""What a statement names, calls and changes."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

Chain = tuple[str, ...]
"""A name and the attributes that follow it: ``a.b.c``."""
Def = ast.FunctionDef | ast.AsyncFunctionDef

_MUTATORS = frozenset(
    {"append", "appendleft", "add", "update", "extend", "insert", "setdefault", "put", "set", "__setitem__"}
    | {"pop", "popitem", "clear", "remove", "discard"}
)
_MARKS_WITH_CONDITIONS = (("mark", "skipif"), ("mark", "xfail"))
_SPEC_KEYWORDS = ("autospec", "spec", "spec_set")
_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)


class Import(NamedTuple):
    level: int
    module: str
    member: str = ""
    """In ``from module import member``."""


@dataclass(eq=False)
class Step:
    """A statement without the blocks that it holds. A nested function or class is one step."""

    lines: range
    chains: set[Chain] = field(default_factory=set)
    reads: set[Chain] = field(default_factory=set)
    """The chains other than the places that it stores in."""
    calls: set[Chain] = field(default_factory=set)
    commands: set[Chain] = field(default_factory=set)
    """The calls whose results it drops."""
    stores: set[Chain] = field(default_factory=set)
    """What it changes in place: ``a.b`` for ``a.b = 1``, and ``a`` for ``a[0] = 1`` or ``a.append(1)``."""
    attributes: set[str] = field(default_factory=set)
    texts: list[str] = field(default_factory=list)
    bound: set[str] = field(default_factory=set)
    """The names that it assigns, or has as parameters, in any scope."""
    imports: list[tuple[str, Import]] = field(default_factory=list)
    """Each with the name that it binds."""
    defines: Def | None = None
    mocks_by_spec: bool = False
    """Then a call of the mock is checked against the signature of a function that never runs."""

    @property
    def is_deferred(self) -> bool:
        """Whether it only defines a decorated function, such as a kernel or a wrapper."""
        return bool(self.defines and self.defines.decorator_list)

    def at(self, line: int) -> "Step":
        """Itself, or the step of its nested function that has the line."""
        inner = steps_in(self.defines.body if self.defines else ())
        return next((each.at(line) for each in inner if line in each.lines), self)

    @property
    def words(self) -> set[str]:
        return self.attributes | {chain[0] for chain in self.chains}


def step_of(nodes: Iterable[ast.AST], lines: range = range(0)) -> Step:
    step, queue = Step(lines), list(nodes)
    for node in queue:
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            queue += _take_place(step, node, is_changed=not isinstance(node.ctx, ast.Load))
        elif isinstance(node, ast.Constant):
            step.texts += [node.value] if isinstance(node.value, str) else ()
        elif isinstance(node, ast.Call):
            queue += (*_take_call(step, node), *node.args, *node.keywords, *_quoted_conditions(node))
        else:
            _take_other(step, node)
            queue += ast.iter_child_nodes(node)
    return step


def steps_in(block: Iterable[ast.AST]) -> Iterator[Step]:
    for node in block:
        if isinstance(node, Def | ast.ClassDef) or not (inner := blocks_of(node)):
            step = step_of([node], range(first_line(node), (getattr(node, "end_lineno", None) or 0) + 1))
            step.defines = node if isinstance(node, Def) else None
            yield step
            continue
        if header := header_of(node):
            first = getattr(node, "lineno", None) or header[0].lineno
            yield step_of(header, range(first, max(each.end_lineno or first for each in header) + 1))
        yield from steps_in(inner)


def blocks_of(node: ast.AST) -> list[ast.AST]:
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, _BLOCKS)]


def header_of(node: ast.AST) -> list[ast.expr | ast.pattern]:
    """What a compound statement evaluates itself, such as the condition of an ``if``."""
    children = (ast.iter_child_nodes(each) if isinstance(each, ast.withitem) else [each] for each in _children(node))
    return [each for some in children for each in some if isinstance(each, ast.expr | ast.pattern)]


def first_line(node: ast.AST) -> int:
    return min(getattr(each, "lineno", 0) for each in (node, *getattr(node, "decorator_list", ())))


def chain_of(node: ast.AST) -> Chain:
    """Empty if `node` does not begin with a name. It ends at a call or a subscript."""
    names: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        names = [node.attr, *names] if isinstance(node, ast.Attribute) else []
        node = node.func if isinstance(node, ast.Call) else node.value
    return (node.id, *names) if isinstance(node, ast.Name) else ()


def imports_of(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, Import(node.level, node.module or "", alias.name)
        elif alias.asname:
            yield alias.asname, Import(0, alias.name)
        else:
            top = alias.name.partition(".")[0]
            yield from [(top, Import(0, top)), *[("", Import(0, alias.name))] * (top != alias.name)]


def _children(node: ast.AST) -> Iterator[ast.AST]:
    return (child for child in ast.iter_child_nodes(node) if not isinstance(child, _BLOCKS))


def _take_place(step: Step, node: ast.AST, *, is_changed: bool) -> list[ast.AST]:
    """Gives the parts that are no part of its chain."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        step.bound.add(node.id)
        return []
    chain, rest = chain_of(node), []
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute):
            step.attributes.add(node.attr)
        else:
            rest.append(node.slice)
        node = node.value
    if isinstance(node, ast.Name):
        step.chains.add(chain)
        (step.stores if is_changed else step.reads).add(chain)
        return [*rest]
    step.stores.update([chain] if chain and is_changed else ())
    only_defines = is_changed and chain == ("globals",)  # That is no use of the globals that there are.
    return [*rest] if only_defines else [*rest, node]


def _take_call(step: Step, call: ast.Call) -> list[ast.AST]:
    """Gives what is left to take of the callee."""
    chain = chain_of(called := call.func)
    step.calls.update(filter(None, [chain]))
    step.mocks_by_spec |= chain[-1:] == ("create_autospec",) or any(
        each.arg in _SPEC_KEYWORDS for each in call.keywords
    )
    if chain in (("eval",), ("exec",)) and call.args[1:] and not isinstance(call.args[1], ast.Constant):
        return []  # Given a namespace, it does not reach the module's.
    if not (isinstance(called, ast.Attribute) and (called.attr in _MUTATORS or "regist" in called.attr)):
        return [called]
    step.stores.update(filter(None, [chain_of(called.value)]))
    was_read, rest = chain in step.reads, _take_place(step, called, is_changed=False)
    if not was_read and called.attr != "setdefault":
        step.reads.discard(chain)
    return rest


def _quoted_conditions(call: ast.Call) -> Iterator[ast.AST]:
    """pytest evaluates the string in ``mark.skipif("not HAS_X")`` among the globals of the test's file."""
    if chain_of(call)[-2:] in _MARKS_WITH_CONDITIONS:
        for given in (*call.args, *(each.value for each in call.keywords if each.arg == "condition")):
            if isinstance(given, ast.Constant) and isinstance(given.value, str):
                with suppress(SyntaxError):  # pytest reports it.
                    yield ast.parse(given.value.strip(), mode="eval")


def _take_other(step: Step, node: ast.AST) -> None:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        step.commands.update(filter(None, [chain_of(node.value)]))
    elif isinstance(node, ast.Import | ast.ImportFrom):
        step.imports += imports_of(node)
    elif isinstance(node, ast.Global | ast.Nonlocal):
        step.stores.update((name,) for name in node.names)
    elif isinstance(node, ast.arg):
        step.bound.add(node.arg)
    elif isinstance(node, ast.MatchAs | ast.MatchStar | ast.MatchMapping):
        step.bound.update(filter(None, [node.rest if isinstance(node, ast.MatchMapping) else node.name]))
    elif isinstance(node, Def | ast.ClassDef):
        step.bound.add(node.name)
        step.calls.update(filter(None, map(chain_of, node.decorator_list)))
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        step.chains.add((node.target.id,))
