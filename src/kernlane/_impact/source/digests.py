"""Digests of the parts of a Python file. Comments and line numbers affect none of them."""

import ast
import hashlib
from collections import defaultdict
from collections.abc import Iterable

from kernlane._impact.nodes import CODE, FIXTURES, HOOKS, LOADS, NAMES, Part
from kernlane._impact.source.functions import decorators_of
from kernlane._impact.source.outline import EFFECTS, Outline, Statement
from kernlane._impact.source.steps import Def

ORDER = "<order>"
"""Not a digest: the order of the imports, variables and effects."""
_FOUND_BY_PYTEST = ("pytestmark", "collect_ignore", "setup", "setUp", "teardown", "tearDown")


def digests_of(outline: Outline) -> dict[str, str]:
    """By a name and the suffix of its `Part`."""
    texts: dict[str, list[str]] = defaultdict(list)
    for statement in outline.statements:
        head = _dump(statement.head)
        texts[LOADS].append(head)
        for name in statement.names:
            _add(texts, name, statement, head)
    texts[NAMES] = sorted(name for name in outline.by_name if name.isidentifier())
    texts[CODE] = sorted(f"{key} {text}" for key, some in texts.items() if key != LOADS for text in some)
    for key in (LOADS, FIXTURES, HOOKS, *(key for key in texts if key.endswith("."))):
        texts[key].sort()
    for key in [key for key in texts if key.endswith(".")]:
        texts[key[:-1]] += texts.pop(key)
    ordered = (each for each in outline.statements if not isinstance(each.node, Def | ast.ClassDef))
    order = " ".join(name for each in ordered for name in each.names)
    return {key: _digest(some) for key, some in texts.items() if some} | {ORDER: order}


def is_for_pytest(name: str, statement: Statement) -> bool:
    return name.startswith(_FOUND_BY_PYTEST) or any("fixture" in each[-1] for each in decorators_of(statement.node))


def is_a_hook(name: str) -> bool:
    return name.startswith("pytest_")


def _add(texts: dict[str, list[str]], name: str, statement: Statement, head: str) -> None:
    if imports := statement.imports:
        head = f"{_dump(statement.guards)} {sorted({source for bound, source in imports if bound == name})}"
        if head in texts[name]:  # As with `import a.b` and `import a.c`.
            return
    texts[name].append(head)
    owner, _, own = name.rpartition(".")
    if owner and isinstance(statement.node, Def | ast.ClassDef):  # A new method may override another.
        texts[f"{owner}."].append(f"{own} {decorators_of(statement.node)}")
    if not owner and is_for_pytest(name, statement):
        texts[FIXTURES].append(f"{name} {head}")
    if is_a_hook(name):
        texts[HOOKS].append(name)
    if any(len(each) > 1 and "regist" in each[-1] for each in decorators_of(statement.node)):
        texts[EFFECTS].append(head)
    if isinstance(statement.node, Def) and (function := statement.function):
        texts[name + Part.BODY.value].append(ast.dump(statement.node))
        steps = (sorted(function.outward(step)) for step in function.steps)
        texts[name + Part.OUTWARD.value] += map(str, filter(None, steps))


def _dump(nodes: Iterable[ast.AST]) -> str:
    return " ".join(map(ast.dump, nodes))


def _digest(texts: list[str]) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]
