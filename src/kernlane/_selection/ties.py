"""Finds, in a test file's source, the tests that hand something on to one another, and so need their order.

It sees only what the tests' own bodies do. A run finds other such files when a test fails, and the history keeps those.
"""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_MUTATOR = re.compile(r".*\.((append|extend|pop)(left)?|insert|add|update|setdefault|put|remove|discard|clear)")
_PROCESS_WIDE = re.compile(
    r"os\.chdir|torch\.(set_default_\w+|set_grad_enabled|set_float32_matmul_precision|use_deterministic_algorithms)"
    r"|torch\.backends\.[\w.]+"
)
_OWN_CLASS = re.compile(r"(?:cls|self\.__class__|type\(self\))\.(\w+)")
_VARIABLE = re.compile(r"(?:os\.)?environ(?:\[|\.(?:pop|setdefault)\()'(\w+)'")
_SETS_UP_ONCE = ("setUpClass", "setup_class", "setUpModule", "setup_module")


@dataclass
class Ties:
    """Tests go by the names of their functions, as in ``TestNorm::test_backward``."""

    whole: set[str] = field(default_factory=set)
    last_case: set[str] = field(default_factory=set)
    """Those that only set something for the whole process, which any one of their cases does."""
    through: set[str] = field(default_factory=set)
    """What is handed on."""
    seeds_once: bool = False


def ties_in(source: bytes, tests: Sequence[str], shared_fixtures: Collection[str]) -> Ties:
    """`tests` are in the order in which pytest runs them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Importing the file has given them.
        module = ast.parse(source)
    defined = dict(_functions(module.body))
    functions = {name: defined[name] for name in tests if name in defined}
    once = (each.body for each in defined.values() if each.name in _SETS_UP_ONCE or each.name in shared_fixtures)
    at_import = [
        each for each in module.body if not (isinstance(each, ast.If) and "__name__" in ast.unparse(each.test))
    ]
    ties = Ties(seeds_once=any(map(_seeds, (at_import, *once))))
    shared = {*_assigned(module.body), *shared_fixtures}
    of_classes = {name for each in module.body if isinstance(each, ast.ClassDef) for name in _assigned(each.body)}
    writers: dict[str, list[str]] = defaultdict(list)
    for name, function in functions.items():
        for key in _written(function, shared, of_classes):
            writers[key].append(name)
    for key, names in writers.items():
        _tie(ties, key, names, functions)
    return ties


def _tie(ties: Ties, key: str, writers: list[str], functions: dict[str, _Function]) -> None:
    """`writers` has a test once for each time that it writes `key`."""
    name = key.removeprefix("$")
    if key == name and not _PROCESS_WIDE.fullmatch(key):
        users = {test for test, function in functions.items() if test in writers or name in _words_in(function)}
        if len(users) > 1:
            ties.whole |= users
            ties.through.add(name)
        return
    latest = None
    for test, function in functions.items():
        if test in writers:
            latest = test if writers.count(test) == 1 else latest  # A second write puts the old value back.
        elif latest and (key == name or name in _words_in(function)):
            ties.last_case.add(latest)
            ties.whole.add(test)
            ties.through.add(name)


def _written(function: _Function, shared: Collection[str], of_classes: Collection[str]) -> Iterator[str]:
    """Names, the dotted names of torch's settings, and ``$`` before a variable of the environment."""
    statements = list(_statements(function.body))
    declared = {name for each in statements if isinstance(each, ast.Global) for name in each.names}
    local = set(_assigned(function.body)) - declared
    yield from declared.intersection(_assigned(function.body))
    for node in (node for each in statements for node in _changed_by(each)):
        is_a_call = isinstance(node, ast.Call)
        text = ast.unparse(node.func if isinstance(node, ast.Call) else node)
        root, *rest = re.split(r"[.\[(]", text)
        mutates = not is_a_call or _MUTATOR.fullmatch(text)
        if _PROCESS_WIDE.fullmatch(text):
            yield text
        elif not mutates or not rest:
            continue
        elif "environ" in text and (match := _VARIABLE.match(ast.unparse(node))):
            yield f"${match[1]}"
        elif match := _OWN_CLASS.match(text):
            yield match[1]
        elif root == "self" and len(rest) > 1 and rest[0] in of_classes:
            yield rest[0]
        elif root in shared and root not in local:
            yield rest[0] if rest[0] in of_classes else root


def _changed_by(statement: ast.stmt) -> list[ast.expr]:
    """What it assigns to or deletes, or the call that it makes for its effect."""
    match statement:
        case ast.Assign(targets=targets) | ast.Delete(targets=targets):
            return [target for target in targets if isinstance(target, ast.Attribute | ast.Subscript)]
        case ast.AugAssign(target=ast.Attribute() | ast.Subscript() as target):
            return [target]
        case ast.Expr(ast.Call(func=ast.Attribute()) as call):
            return [call]
    return []


def _seeds(body: Sequence[ast.stmt]) -> bool:
    calls = (each.value for each in _statements(body) if isinstance(each, ast.Expr))
    return any(isinstance(call, ast.Call) and "seed" in ast.unparse(call.func).lower() for call in calls)


def _functions(body: Sequence[ast.stmt], prefix: str = "") -> Iterator[tuple[str, _Function]]:
    for statement in _statements(body):
        if isinstance(statement, _Function):
            yield prefix + statement.name, statement
        elif isinstance(statement, ast.ClassDef):
            yield from _functions(statement.body, f"{prefix}{statement.name}::")


def _assigned(body: Sequence[ast.stmt]) -> Iterator[str]:
    for statement in _statements(body):
        match statement:
            case ast.Assign(targets=targets):
                names = (each for target in targets for each in getattr(target, "elts", [target]))
                yield from (each.id for each in names if isinstance(each, ast.Name))
            case ast.AnnAssign(target=ast.Name(name)) | ast.AugAssign(target=ast.Name(name)) | ast.ClassDef(name):
                yield name


def _statements(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """With those in loops, branches and the like, but not those in inner functions and classes."""
    for statement in body:
        yield statement
        if hasattr(statement, "body") and not isinstance(statement, _Function | ast.ClassDef):
            for part in ("body", "handlers", "orelse", "finalbody"):
                yield from _statements(getattr(statement, part, ()))


def _words_in(function: _Function) -> set[object]:
    parts = {ast.Name: "id", ast.Attribute: "attr", ast.Constant: "value"}
    return {getattr(node, parts[type(node)]) for node in ast.walk(function) if type(node) in parts}
