"""Finds what a module uses of another module without importing it, which works only if some test file imports both.

Calling the other module's functions shows in the lines that ran. Reading its data leaves no trace, so that is matched
by name in the sources: ``pkg.sub.WIDTH`` with no import of ``pkg.sub``, or ``TABLE["key"]`` for an entry of another's.
"""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernlane._os.log import log


def unimported_uses(modules: Iterable[str]) -> dict[str, set[str]]:
    """For each of the files `modules`, those of them that provide a name or a key which the file mentions."""
    providers: dict[str, set[str]] = defaultdict(set)
    mentions: dict[str, set[str]] = {}
    for module in modules:
        if tree := _parse(path := Path(module)):
            source = _Source(tree)
            provided = {".".join(path.with_suffix("").as_posix().removesuffix("/__init__").split("/")[-2:])}
            provided.update(source.provided())
            for name in provided:
                providers[name].add(module)
            mentions[module] = set(source.mentioned()) - provided
    return {module: {each for name in names for each in providers.get(name, ())} for module, names in mentions.items()}


class _Source:
    """A name is ``owner.attribute``, and a key is a string's ``repr``."""

    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._nodes = list(ast.walk(tree))
        self._imported = {
            node.asname or node.name.partition(".")[0]: node.name.split(".")[-1 if node.asname else 0]
            for node in self._nodes
            if isinstance(node, ast.alias)
        }

    def mentioned(self) -> Iterator[str]:
        for node in self._nodes:
            if isinstance(node, ast.Attribute):
                yield from self._name(node)
            elif isinstance(node, ast.Constant):
                yield from _key(node)

    def provided(self) -> Iterator[str]:
        """What the module stores in others at import: ``a.b = 1``, ``a.B["key"] = 1`` or ``a.register("key")``."""
        for node in _run_at_import(self._tree):
            match node:
                case ast.Attribute(ctx=ast.Store()) if self._is_imported(node):
                    yield from self._name(node)
                case ast.Subscript(ctx=ast.Store()) if self._is_imported(node):
                    yield from _key(node.slice)
                case ast.Call(args=[first, *_]) if (
                    self._is_imported(node) and "regist" in ast.unparse(node.func).lower()
                ):
                    yield from _key(first)

    def _name(self, node: ast.Attribute) -> Iterator[str]:
        if isinstance(node.value, ast.Attribute):
            yield f"{node.value.attr}.{node.attr}"
        elif isinstance(node.value, ast.Name) and node.value.id in self._imported:
            yield f"{self._imported[node.value.id]}.{node.attr}"

    def _is_imported(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
            node = node.func if isinstance(node, ast.Call) else node.value
        return isinstance(node, ast.Name) and node.id in self._imported


def _key(node: ast.expr) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield repr(node.value)


def _run_at_import(tree: ast.Module) -> list[ast.AST]:
    nodes: list[ast.AST] = [tree]
    for node in nodes:
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        nodes += getattr(node, "decorator_list", ()) if is_function else ast.iter_child_nodes(node)
    return nodes


def _parse(path: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The import has already warned of the same.
            return ast.parse(path.read_bytes()) if path.suffix == ".py" else None
    except (OSError, SyntaxError, ValueError, RecursionError) as error:
        log.info("the dependency map takes no names from %s: %s", path, error)
        return None
