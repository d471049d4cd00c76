"""A function's steps and names, and whether it keeps values from one call to the next."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from kernlane._impact.source.steps import Chain, Def, Import, Step, blocks_of, chain_of, step_of, steps_in

_HIDES = re.compile(r"cache|memo(?!ry)|(^|_)(n?jit|compile|script|trace|export|prim_func|macro|kernel|once|lazy)($|_)")
_SAYS_CACHE = re.compile(r"cache|memo(?!ry)", re.IGNORECASE)
_AUTOGRADS = ("forward", "backward", "setup_context", "jvp")


def hides_calls(name: str) -> bool:
    """Whether a decorator or wrapper of this name may give a function's result without Python running the function."""
    return bool(_HIDES.search(name))


class Function:
    def __init__(self, node: Def) -> None:
        self.node = node

    @cached_property
    def steps(self) -> list[Step]:
        return list(steps_in(self.node.body))

    @cached_property
    def imports(self) -> dict[str, list[Import]]:
        imports = defaultdict(list)
        for name, source in (each for step in self.steps for each in step.imports):
            imports[name].append(source)
        return dict(imports)

    @cached_property
    def bound(self) -> set[str]:
        """The names of all its scopes."""
        return step_of([self.node.args]).bound.union(*(step.bound for step in self.steps))

    @cached_property
    def locals(self) -> set[str]:
        return _locals(self.node)

    @cached_property
    def stores(self) -> set[Chain]:
        """The places that it changes and that may outlive the call."""
        return set(_lasting_stores(self.node))

    @cached_property
    def memories(self) -> set[Chain]:
        """Those of them in which it also looks, as a cache does."""
        reads = {chain for step in self.steps for chain in step.reads} if self.node.name != "__init__" else ()
        return {place for place in self.stores if any(chain[: len(place)] == place for chain in reads)}

    @cached_property
    def only_in_annotations(self) -> set[Chain]:
        """Of its head. An annotation that calls something, as TileLang's do, is more than a label."""
        arguments = self.node.args
        annotations = [each.annotation for each in ast.walk(arguments) if isinstance(each, ast.arg)]
        steps = [step_of([each]) for each in (*annotations, self.node.returns) if each]
        rest = step_of([*arguments.defaults, *filter(None, arguments.kw_defaults), *self.node.decorator_list]).chains
        rest.update(chain for step in steps if step.calls for chain in step.chains)
        return {chain for step in steps for chain in step.chains} - rest

    def outward(self, step: Step) -> set[Chain]:
        """What the step changes or commands that is none of the function's own variables."""
        chains = () if step.is_deferred else step.stores | step.commands
        own = self.locals | _locals(step.defines) if chains and step.defines else self.locals
        return {chain for chain in chains if chain[0] not in own}


def _locals(function: Def) -> set[str]:
    nodes = list(_own_nodes(function))
    declared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    defined = {node.name for node in nodes if isinstance(node, Def | ast.ClassDef)}
    return ({node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)} | stored | defined) - declared


def _own_nodes(function: Def) -> Iterator[ast.AST]:
    """Those outside its nested scopes."""
    queue: list[ast.AST] = [*function.body]
    for node in queue:
        yield node
        if not isinstance(node, Def | ast.ClassDef | ast.Lambda | ast.comprehension):
            queue += ast.iter_child_nodes(node)


def _lasting_stores(function: Def) -> Iterator[Chain]:
    """What a function has just made, as with ``out = torch.empty(n)``, is new in each call."""
    statements = list(_own_statements(function.body))
    made = {
        target.id
        for each in statements
        if isinstance(each, ast.Assign | ast.AnnAssign) and not isinstance(each.value, ast.Attribute | ast.Subscript)
        for target in ast.walk(each)
        if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store) and not _SAYS_CACHE.search(target.id)
    } & _locals(function) | _new_in_each_call(function, statements)
    for statement in statements:
        if isinstance(statement, Def):
            yield from _lasting_stores(statement)
        elif not blocks_of(statement):
            yield from (chain for chain in step_of([statement]).stores if chain[0] not in made)


def _new_in_each_call(function: Def, statements: list[ast.AST]) -> set[str]:
    """Of its parameters: the context of torch's autograd, and ``**kwargs`` unless it changes a value in there."""
    names = {each.arg for each in function.args.args[:1] if each.arg == "ctx" and function.name in _AUTOGRADS}
    if not (keywords := function.args.kwarg and function.args.kwarg.arg):
        return names
    simple = (each for each in statements if not (isinstance(each, Def) or blocks_of(each)))
    storing = (each for each in simple if any(chain[0] == keywords for chain in step_of([each]).stores))
    places = (node for each in storing for node in ast.walk(each) if isinstance(node, ast.Attribute | ast.Subscript))
    reaches_inside = any(not isinstance(each.value, ast.Name) and chain_of(each)[:1] == (keywords,) for each in places)
    return names if reaches_inside else {*names, keywords}


def _own_statements(block: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in block:
        yield node
        if not isinstance(node, Def):
            yield from _own_statements(blocks_of(node))


def decorators_of(node: ast.AST) -> list[Chain]:
    return [chain for each in getattr(node, "decorator_list", ()) if (chain := chain_of(each))]
