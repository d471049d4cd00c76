"""Finds the kernels in a Python file, and their statements."""

import ast
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kernlane._util.syntax import shared_tree

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_OF_MEMORY = [["triton", "language", name] for name in ("load", "store")]
_SIGNS = (b"triton", b"gluon", b"tilelang", b"cutlass", b"tilus", b"tl.load", b"tl.store")


@dataclass(frozen=True)
class PythonKernel:
    name: str
    line: int
    statements: frozenset[int]
    certain: frozenset[int]
    """The statements that run whenever the function does."""
    is_tritons: bool
    """Then Python runs its body only as Triton's interpreter."""


def kernels_in(path: Path, defined: Collection[int], compiled: Collection[int]) -> list[PythonKernel]:
    """Those that are plainly decorated as such, and any others that a JIT has `defined`, or has `compiled` lines of.

    Raises SyntaxError or ValueError if the file is not Python.
    """
    if not (defined or compiled or any(map(path.read_bytes().__contains__, _SIGNS))):
        return []
    nodes = list(_every_statement(shared_tree(path).body))
    imported = dict(_imports(nodes))
    scripts = (node for node in nodes if isinstance(node, ast.ClassDef) and _is_a_tilus_script(node, imported))
    calls = {
        method: script.name for script in scripts for method in script.body if getattr(method, "name", "") == "__call__"
    }
    kernels = []
    for function in (node for node in nodes if isinstance(node, _Function)):
        body = [each for each in _every_statement(function.body, into_functions=False) if _is_code(each)]
        statements = frozenset(each.lineno for each in body)
        decorators = [_full_name(each, imported) for each in function.decorator_list]
        first = min(each.lineno for each in (function, *function.decorator_list))
        is_tritons = any(map(_is_tritons, decorators)) or _touches_memory(body, imported)
        is_traced = any(map(_is_traced, decorators)) or (decorators and any(map(_opens_a_kernel, body)))
        was_compiled = any(each.lineno in compiled for each in body if not isinstance(each, _Function))
        if statements and (is_tritons or is_traced or function in calls or was_compiled or first in defined):
            certain = statements.intersection(_unconditional(function.body))
            kernels.append(
                PythonKernel(calls.get(function, function.name), function.lineno, statements, certain, is_tritons)
            )
    return kernels


def _every_statement(nodes: Iterable[ast.AST], *, into_functions: bool = True) -> Iterator[ast.stmt]:
    for node in nodes:
        if isinstance(node, ast.stmt):
            yield node
        if into_functions or not isinstance(node, _Function):
            for part in ("body", "orelse", "handlers", "finalbody", "cases"):
                yield from _every_statement(getattr(node, part, ()), into_functions=into_functions)


def _is_code(statement: ast.stmt) -> bool:
    """As opposed to a docstring."""
    return not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))


def _imports(statements: Iterable[ast.stmt]) -> Iterator[tuple[str, str]]:
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from ((each.asname, each.name) for each in statement.names if each.asname)
        elif isinstance(statement, ast.ImportFrom):
            yield from ((each.asname or each.name, f"{statement.module}.{each.name}") for each in statement.names)


def _full_name(decorator: ast.expr, imported: Mapping[str, str]) -> list[str]:
    first, *rest = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator).split(".")
    return [*imported.get(first, first).split("."), *rest]


def _is_tritons(name: list[str]) -> bool:
    return name[-1] == "jit" and not {"triton", "gluon"}.isdisjoint(name)


def _touches_memory(body: Iterable[ast.stmt], imported: Mapping[str, str]) -> bool:
    """Only a Triton kernel can, whatever name its project has for ``jit``."""
    calls = (getattr(each, "value", None) for each in body)
    names = (_full_name(call, imported) for call in calls if isinstance(call, ast.Call))
    return any(name[-2:] in (["tl", "load"], ["tl", "store"]) or name[:2] + name[-1:] in _OF_MEMORY for name in names)


def _is_traced(name: list[str]) -> bool:
    """By TileLang or CuTe DSL."""
    is_tilelangs = name[-1] in ("prim_func", "macro") and name[0] in ("tilelang", "T")
    return is_tilelangs or (name[-1] in ("kernel", "jit") and "cute" in name)


def _is_a_tilus_script(kind: ast.ClassDef, imported: Mapping[str, str]) -> bool:
    return any(
        (name[0], name[-1]) == ("tilus", "Script") for name in (_full_name(each, imported) for each in kind.bases)
    )


def _opens_a_kernel(statement: ast.stmt) -> bool:
    """As ``with T.Kernel(...)`` does."""
    calls = (item.context_expr for item in statement.items) if isinstance(statement, ast.With) else ()
    return any(isinstance(call, ast.Call) and ast.unparse(call.func) == "T.Kernel" for call in calls)


def _unconditional(statements: Iterable[ast.stmt]) -> Iterator[int]:
    for statement in statements:
        yield statement.lineno
        if isinstance(statement, ast.With) and _opens_a_kernel(statement):
            yield from _unconditional(statement.body)
        elif any(
            isinstance(node, ast.Return) or getattr(node, "attr", "") == "thread_return" for node in ast.walk(statement)
        ):
            return
