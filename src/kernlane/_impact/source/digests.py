"""Compares two versions of a Python file, part by part. Comments and line numbers affect no part."""

import ast
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from kernlane._impact.nodes import CODE, FIXTURES, HOOKS, IMPORTS, LOADS, NAMES, Part
from kernlane._impact.source.functions import decorators_of
from kernlane._impact.source.outline import EFFECTS, Outline, Statement
from kernlane._impact.source.steps import Chain, Def, chain_of, first_line
from kernlane._util.syntax import parse_source

# These three lead to no digests, but to names in their order.
_ORDER = "<order>"
DEFINITIONS_ORDER = "<order of definitions>"
IMPORTS_ORDER = "<order of imports>"
_FOUND_BY_PYTEST = ("pytestmark", "collect_ignore", "setup", "setUp", "teardown", "tearDown")


def differences(old: "Version | Mapping[str, str]", new: "Version") -> set[str]:
    """The keys of `digests_of` that differ. `old` may be given by its digests."""
    if isinstance(old, Version):
        before, now = digests_of(old.outline, of_bodies=False), digests_of(new.outline, of_bodies=False)
        names = old.outline.by_name.keys() | new.outline.by_name.keys()
        keys = {name + Part.BODY.value for name in names if not _has_the_same_body(name, old, new)}
    else:
        before, now, keys = dict(old), digests_of(new.outline), set()
    keys |= {key for key in before.keys() | now.keys() if before.get(key) != now.get(key)}
    keys -= {_ORDER, DEFINITIONS_ORDER, IMPORTS_ORDER}
    keys |= {key + Part.EXISTS.value for key in before.keys() ^ now.keys() if key.isidentifier()}
    for name in keys & new.outline.by_name.keys():
        if any(each.imports for each in new.outline.by_name[name]):
            keys |= {IMPORTS, name + Part.EXISTS.value}
    if _is_reordered(before.get(_ORDER, "").split(), now[_ORDER].split()):
        keys |= {EFFECTS, LOADS}
    moved = {key for key in (DEFINITIONS_ORDER, IMPORTS_ORDER) if _differ_in_order(before.get(key, ""), now[key])}
    return keys | moved | ({CODE} if keys else set())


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


def version_of(text: bytes) -> Version | None:
    """``None`` if it is no Python, which the run itself will report."""
    try:
        return Version(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def digests_in(path: Path) -> Mapping[str, str] | None:
    """To compare with later, for a Python file whose text git will not have."""
    version = version_of(path.read_bytes()) if path.suffix == ".py" and path.is_file() else None
    return digests_of(version.outline) if version else None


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
    definitions = [each for each in outline.statements if isinstance(each.node, Def | ast.ClassDef)]
    orders = {
        _ORDER: [name for each in outline.statements if each not in definitions for name in each.names],
        DEFINITIONS_ORDER: [each.names[0] for each in definitions],
        IMPORTS_ORDER: [
            f"{source.module}.{source.member}" for each in outline.statements for _, source in each.imports
        ],
    }
    return {key: _digest(some) for key, some in texts.items() if some} | {key: " ".join(orders[key]) for key in orders}


def is_for_pytest(name: str, statement: Statement) -> bool:
    calls = decorators_of(statement.node) or [chain_of(getattr(statement.node, "value", statement.node))]
    return name.startswith(_FOUND_BY_PYTEST) or any("fixture" in word for each in calls for word in each[-1:])


def is_a_hook(name: str) -> bool:
    return name.startswith("pytest_")


def _add(texts: dict[str, list[str]], name: str, statement: Statement, head: str) -> None:
    if imports := statement.imports:
        head = f"{_dump(statement.guards)} {sorted({source for bound, source in imports if bound == name})}"
        if head in texts[name]:  # As with `import a.b` and `import a.c`.
            return
    texts[name].append(head)
    owner, _, own = name.rpartition(".")
    if statement.shapes_its_class:
        texts[f"{owner}."].append(f"{own} {_dump(getattr(statement.node, 'decorator_list', ()))}")
    if not owner and is_for_pytest(name, statement):
        texts[FIXTURES].append(f"{name} {head}")
    if is_a_hook(name):
        texts[HOOKS].append(name)


def _has_the_same_body(name: str, old: Version, new: Version) -> bool:
    """Dumping is slow, so it is kept for statements whose lines differ."""
    first, second = old.body_of(name), new.body_of(name)
    return len(first) == len(second) and all(
        old.lines_of(one) == new.lines_of(other) or ast.dump(one) == ast.dump(other)
        for one, other in zip(first, second, strict=True)
    )


def _differ_in_order(old: str, new: str) -> bool:
    first, second = dict.fromkeys(old.split()), dict.fromkeys(new.split())
    return [name for name in first if name in second] != [name for name in second if name in first]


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
