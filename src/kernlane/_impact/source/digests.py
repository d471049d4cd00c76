"""Compares two versions of a Python file, part by part. Comments and line numbers affect no part."""

import ast
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

from kernlane._impact.nodes import CODE, FIXTURES, HOOKS, LOADS, NAMES, Part
from kernlane._impact.source.functions import decorators_of
from kernlane._impact.source.outline import EFFECTS, Outline, Statement
from kernlane._impact.source.steps import Chain, Def, first_line
from kernlane._util.syntax import parse_source

_ORDER = "<order>"
"""Not a digest: the order of the imports, variables and effects."""
_FOUND_BY_PYTEST = ("pytestmark", "collect_ignore", "setup", "setUp", "teardown", "tearDown")


def differences(old: "Version | Mapping[str, str]", new: "Version") -> set[str]:
    """The keys of `digests_of` that differ. `old` may be given by its digests."""
    if isinstance(old, Version):
        before, now = digests_of(old.outline, of_bodies=False), digests_of(new.outline, of_bodies=False)
        names = old.outline.by_name.keys() | new.outline.by_name.keys()
        keys = {name + Part.BODY.value for name in names if not _has_the_same_body(name, old, new)}
    else:
        before, now, keys = dict(old), digests_of(new.outline), set()
    keys |= {key for key in before.keys() | now.keys() if before.get(key) != now.get(key)} - {_ORDER}
    if _is_reordered(before.get(_ORDER, "").split(), now[_ORDER].split()):
        keys |= {EFFECTS, LOADS}
    return keys | {CODE} if keys else keys


class Version:
    """Raises SyntaxError or ValueError if `text` is not Python."""

    def __init__(self, text: bytes) -> None:
        self.outline, self._lines = Outline(parse_source(text)), text.splitlines()

    def lines_of(self, statement: ast.stmt) -> list[bytes]:
        return self._lines[first_line(statement) - 1 : statement.end_lineno]

    def body_of(self, name: str) -> list[ast.stmt]:
        functions = (each.node for each in self.outline.by_name.get(name, ()) if isinstance(each.node, Def))
        return [statement for function in functions for statement in function.body]

    def outward_steps(self, name: str) -> list[set[Chain]]:
        """What a function changes outside itself."""
        functions = (function for each in self.outline.by_name.get(name, ()) if (function := each.function))
        return [found for each in functions for step in each.steps if (found := each.outward(step))]


def digests_of(outline: Outline, *, of_bodies: bool = True) -> dict[str, str]:
    """By a name and the suffix of its `Part`."""
    texts: dict[str, list[str]] = defaultdict(list)
    for statement in outline.statements:
        head = _dump(statement.head)
        texts[LOADS].append(head)
        for name in statement.names:
            _add(texts, name, statement, head)
            if isinstance(node := statement.node, Def):
                texts[name + Part.BODY.value] += (type(node).__name__, head, _dump(node.body if of_bodies else ()))
    texts[NAMES] = sorted(name for name in outline.by_name if name.isidentifier())
    for key in (LOADS, FIXTURES, HOOKS, *(key for key in texts if key.endswith("."))):
        texts[key].sort()
    for key in [key for key in texts if key.endswith(".")]:
        texts[key[:-1]] += texts.pop(key)
    ordered = (each for each in outline.statements if not isinstance(each.node, Def | ast.ClassDef))
    order = " ".join(name for each in ordered for name in each.names)
    return {key: _digest(some) for key, some in texts.items() if some} | {_ORDER: order}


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


def _has_the_same_body(name: str, old: Version, new: Version) -> bool:
    """Dumping is slow, so it is kept for statements whose lines differ."""
    first, second = old.body_of(name), new.body_of(name)
    return len(first) == len(second) and all(
        old.lines_of(one) == new.lines_of(other) or ast.dump(one) == ast.dump(other)
        for one, other in zip(first, second, strict=True)
    )


def _is_reordered(old: list[str], new: list[str]) -> bool:
    """The order matters only around an effect, or a name that is assigned twice."""
    if EFFECTS not in new and len(set(new)) == len(new):
        return False
    common = {name for name in new if old.count(name) == new.count(name)}
    return _positions([name for name in old if name in common]) != _positions([name for name in new if name in common])


def _positions(names: list[str]) -> dict[str, list[int]]:
    """For each name, how many effects and repeated assignments come before each of its statements."""
    positions: dict[str, list[int]] = {}
    barriers = 0
    for name in names:
        barriers += name == EFFECTS or name in positions
        positions.setdefault(name, []).append(barriers)
    return positions


def _dump(nodes: Iterable[ast.AST]) -> str:
    return " ".join(map(ast.dump, nodes))


def _digest(texts: list[str]) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]
