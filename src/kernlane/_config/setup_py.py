"""The literal arguments of ``setup(...)`` in a ``setup.py``. The file is parsed, and never executed."""

import ast
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from kernlane._model.errors import UsageError

_MUTATORS = frozenset({"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"})


class Argument(NamedTuple):
    value: object
    """A string, a list or a dict, less its computed parts. ``None`` if all of it is computed."""
    is_complete: bool


_COMPUTED = Argument(None, is_complete=False)


def setup_arguments(path: Path, keywords: Collection[str]) -> dict[str, Argument]:
    """Those of `keywords` that the file gives to ``setup``, or may give through a ``**`` that can't be read."""
    module = _Module(_parse(path))
    calls = [module.arguments(call, keywords) for call in module.setup_calls()]
    if not calls:
        return dict.fromkeys(keywords, _COMPUTED)
    # Only running the file would show which of several calls is made.
    return {
        keyword: given if all(call.get(keyword) == given for call in calls) else _COMPUTED
        for each in calls
        for keyword, given in each.items()
    }


def _parse(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The file's odd escapes are for the build to mention.
            return ast.parse(path.read_bytes(), str(path))
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"{path} can't be read for its requirements: {error}. Correct it.") from error


class _Module:
    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        assigned = [pair for node in self._nodes for pair in _assignments(node)]
        bindings = Counter(name for node in self._nodes for name in _bound_by(node))
        extended = (node.target for node in self._nodes if isinstance(node, ast.AugAssign))
        bindings.subtract(target.id for target in extended if isinstance(target, ast.Name))
        self._values = {name: value for name, value in assigned if bindings[name] == 1}
        self._changed = {_root_of(target) for node in self._nodes for target in _changed_by(node)}

    def setup_calls(self) -> list[ast.Call]:
        aliases = (node for node in self._nodes if isinstance(node, ast.alias) and node.name == "setup")
        names = {"setup", "setuptools.setup", "skbuild.setup", "distutils.core.setup", *(a.asname for a in aliases)}
        return [node for node in self._nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in names]

    def arguments(self, call: ast.Call, keywords: Collection[str]) -> dict[str, Argument]:
        entries, has_all = self._entries(call, frozenset())
        found = {name: self._value(node, frozenset()) for name, node in entries.items() if name in keywords}
        if has_all:
            return found
        direct = {keyword.arg for keyword in call.keywords}
        return {
            name: found[name] if name in direct else Argument(found.get(name, _COMPUTED).value, is_complete=False)
            for name in keywords
        }

    def _value(self, node: ast.expr, following: frozenset[str]) -> Argument:
        """`following` has the names that led here."""
        match node:
            case ast.Constant(value=str() | None as constant):
                return Argument(constant or [], is_complete=True)
            case ast.Name(id=name) if name in self._values and name not in following:
                value, is_complete = self._value(self._values[name], following | {name})
                return Argument(value, is_complete and name not in self._changed)
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return self._list([(item, str) for item in items], following)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._list([(left, list), (right, list)], following)
            case ast.Dict() | ast.Call(func=ast.Name(id="dict")):
                entries, has_all = self._entries(node, following)
                parts = {key: self._value(value, following) for key, value in entries.items()}
                is_complete = has_all and all(part.is_complete for part in parts.values())
                return Argument({key: part.value for key, part in parts.items()}, is_complete)
        return _COMPUTED

    def _list(self, parts: list[tuple[ast.expr, type]], following: frozenset[str]) -> Argument:
        """Each part comes with what it must be: a string that is an item, or a list of items."""
        items: list[object] = []
        has_all = True
        for node, kind in parts:
            if isinstance(node, ast.Starred):
                node, kind = node.value, list
            value, is_complete = self._value(node, following)
            has_all = has_all and is_complete and isinstance(value, kind)
            if isinstance(value, kind):
                items += value if isinstance(value, list) else [value]
        return Argument(items, has_all)

    def _entries(self, node: ast.expr, following: frozenset[str]) -> tuple[dict[str, ast.expr], bool]:
        """Of a dict or of a call's keywords, and whether those are all."""
        pairs: list[tuple[object, ast.expr]]
        match node:
            case ast.Dict():
                keys = (key.value if isinstance(key, ast.Constant) else key for key in node.keys)
                pairs, has_all = list(zip(keys, node.values, strict=True)), True
            case ast.Call():
                pairs, has_all = [(keyword.arg, keyword.value) for keyword in node.keywords], not node.args
            case _:
                return {}, False
        entries: dict[str, ast.expr] = {}
        for key, value in pairs:
            more, is_complete = self._unpacked(value, following) if key is None else ({}, isinstance(key, str))
            entries |= {key: value} if isinstance(key, str) else more
            has_all = has_all and is_complete
        return entries, has_all

    def _unpacked(self, node: ast.expr, following: frozenset[str]) -> tuple[dict[str, ast.expr], bool]:
        match node:
            case ast.Name(id=name) if name in self._values and name not in following:
                entries, has_all = self._unpacked(self._values[name], following | {name})
                return entries, has_all and name not in self._changed
            case ast.Dict() | ast.Call(func=ast.Name(id="dict")):
                return self._entries(node, following)
        return {}, False


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        yield from ((target.id, node.value) for target in targets if isinstance(target, ast.Name))


def _bound_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            yield name
        case ast.alias():
            yield node.asname or node.name


def _changed_by(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.AugAssign(target=target) | ast.Subscript(value=target, ctx=ast.Store() | ast.Del()):
            yield target
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _MUTATORS:
            yield target


def _root_of(node: ast.expr) -> str | None:
    """``extras`` of ``extras["test"]``."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
