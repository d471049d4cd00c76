"""Finds the code that puts values into the project's variables, such as a registry or a cache in memory."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from kernlane._impact.mapping.activity import Activity, Place
from kernlane._impact.mapping.names import Names
from kernlane._impact.nodes import Node, calls_of
from kernlane._impact.source.functions import Function, decorators_of
from kernlane._impact.source.outline import Statement
from kernlane._impact.source.steps import Chain, step_of

_MAKE_OBJECTS = ("__init__", "__new__", "__post_init__", "__init_subclass__", "__call__")


class Writers:
    """Only code that ran counts, since no other can have left a value. `tests` are the test functions."""

    def __init__(self, names: Names, activity: Activity, loaded: Iterable[str], tests: Collection[Node]) -> None:
        self._names, self._activity = names, activity
        self.written: dict[Node, set[Node]] = defaultdict(set)
        """The variables that each function changes."""
        self.functions: dict[Node, set[Node]] = defaultdict(set)
        """The reverse."""
        self.statements: dict[Node, list[Place]] = defaultdict(list)
        """Those that change each variable when their module is imported."""
        self.calls: dict[Node, set[Node]] = defaultdict(set)
        """For each variable, the signs of new statements like those."""
        for node in activity.ran:
            stored = {each for function in names.functions(node) for each in self._stored_by(node, function)}
            # What one test leaves in the library is no cache. What it leaves in its own file may be.
            if stored := {each for each in stored if node not in tests or each.file == node.file}:
                self.written[node] = stored
        self._follow_commands(activity.ran.difference(tests))
        for function, variables in self.written.items():
            for variable in variables:
                self.functions[variable].add(function)
                self.calls[variable].update(map(calls_of, function.name.split(".")))
        for file in loaded:
            for statement in names.outline(file).statements:
                self._take(file, statement)

    def _stored_by(self, node: Node, function: Function) -> Iterator[Node]:
        kind = Node(node.file, node.name.rpartition(".")[0])
        for step in function.steps:
            for chain in step.stores & function.stores:
                if kind.name and chain[0] in ("self", "cls", "type"):
                    is_the_classes = chain[0] != "self" or self._has_a_container(kind, chain[1:2])
                    yield from self._names.family(kind) if is_the_classes else ()
                elif not self._names.is_a_module(node.file, chain, function):
                    yield from self._targets(self._names.in_step(node, step, function)[chain])

    def _has_a_container(self, kind: Node, name: Chain) -> bool:
        statements = (each.node for member in self._names.family(kind) for each in self._names.statements(member))
        return any(
            isinstance(each, ast.Assign | ast.AnnAssign)
            and isinstance(each.value, ast.Dict | ast.List | ast.Set | ast.Call)
            and not step_of([each]).bound.isdisjoint(name)
            for each in statements
        )

    def _follow_commands(self, functions: Collection[Node]) -> None:
        """A function may leave the storing to another: at import, or after it has looked for the value itself."""
        commanded = {node: set(self._commanded_by(node)) for node in functions}
        is_growing = True
        while is_growing:
            is_growing = False
            for node, callees in commanded.items():
                new = {
                    variable
                    for callee in callees & self.written.keys()
                    for variable in self.written[callee]
                    if variable not in self.written.get(node, ()) and self._passes_on(node, callee, variable)
                }
                if new:
                    self.written[node] |= new
                    is_growing = True

    def _commanded_by(self, node: Node) -> Iterator[Node]:
        for function in self._names.functions(node):
            for step in (step for step in function.steps if step.commands):
                found = self._names.in_step(node, step, function)
                yield from (each for chain in step.commands for each in found.get(chain, ()))

    def _passes_on(self, caller: Node, callee: Node, variable: Node) -> bool:
        if {caller, callee} <= self._activity.at_import.keys():
            return True
        steps = ((step, each) for each in self._names.functions(caller) for step in each.steps)
        named = (found for step, each in steps for found in self._names.in_step(caller, step, each).values())
        return not self._names.is_a_class(variable) and any(variable in found for found in named)

    def _take(self, file: str, statement: Statement) -> None:
        if statement.imports or not statement.names:
            return
        step, owner = statement.step, Node(file, statement.names[0])
        if not (step.calls or step.stores or isinstance(statement.node, ast.ClassDef)):
            return
        found = self._names.in_step(owner, step)
        variables = {each for chain in step.stores for each in self._targets(found[chain])}
        for chain in {*step.commands, *decorators_of(statement.node)}:  # As with `@registry.add`.
            holders = self._targets(self._names.find(file, chain[:-1])) if chain[1:] else ()
            variables.update(each for each in holders if self._names.statements(each))
        for chain in step.chains if isinstance(statement.node, ast.ClassDef) else step.calls:
            for callee in found.get(chain, ()):
                for function in (callee, *self._names.members(callee, _MAKE_OBJECTS)):
                    variables |= self.written.get(function, set())
        for variable in variables:
            self.statements[variable] += (Place(Node(file, name), step, None) for name in statement.names)
            self.calls[variable].add(calls_of(variable.name))

    def _targets(self, found: Iterable[Node]) -> Iterator[Node]:
        """Without the imports that lead to them."""
        for node in found:
            if node.name.isidentifier() and not self._names.is_imported(node):
                yield node
