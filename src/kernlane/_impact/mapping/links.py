"""What each part of the project depends on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from kernlane._impact.mapping.activity import Activity, Place
from kernlane._impact.mapping.names import Names
from kernlane._impact.mapping.writers import Writers
from kernlane._impact.nodes import CODE, EXPOSED, FIXTURES, HOOKS, IMPORTS, LOADS, NAMES, Node, Part
from kernlane._impact.source.digests import is_a_hook, is_for_pytest
from kernlane._impact.source.functions import Function, hides_calls
from kernlane._impact.source.includes import Includes, includes_in
from kernlane._impact.source.lending import is_lent_all_it_fills
from kernlane._impact.source.modules import Modules
from kernlane._impact.source.outline import CHECKS, EFFECTS
from kernlane._impact.source.steps import Def, Step

CALLED_UNSEEN = frozenset({"forward", "backward", "__call__"})
"""Methods that libraries call or compile for whoever has the object."""
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})


class Links:
    def __init__(
        self, names: Names, activity: Activity, writers: Writers, modules: Modules, includes: Includes
    ) -> None:
        self._names, self._activity, self._writers = names, activity, writers
        self._modules, self._includes = modules, includes
        self.observed: dict[Node, set[Node]] = defaultdict(set)
        """What the run has shown, as opposed to the sources."""

    def graph(self, roots: Iterable[Node]) -> dict[Node, set[Node]]:
        """The direct dependencies of `roots` and of all that they lead to."""
        graph: dict[Node, set[Node]] = {}
        queue = list(roots)
        for node in queue:
            if node not in graph:
                graph[node] = {*self._needs(node), *self.observed.get(node, ())} - {node}
                queue += (each for each in graph[node] if each not in graph)
        return graph

    def named_by(self, place: Place) -> Iterator[Node]:
        for found in self._names.in_step(*place).values():
            yield from found
        included = [name for text in place.step.texts for name in includes_in(text.encode(errors="replace"))]
        yield from (Node(file, CODE) for file in self._includes.closure((), included))

    def whole(self, node: Node) -> Node:
        has_more = node.name == EXPOSED or self._names.is_defined(node)
        return node.its(Part.WHOLE) if has_more and node.name != EFFECTS else node

    def keeps(self, function: Node, callers: Collection[Function] = ()) -> bool:
        """Whether what it makes may serve a later test. If `callers` are given, it is when they call it."""
        if self._writers.written.get(function):
            return True
        if not (self._activity.is_hidden(function) or self._stores_in_its_object(function)):
            return False
        lent = [is_lent_all_it_fills(each, caller) for each in self._names.functions(function) for caller in callers]
        return not (lent and all(lent))

    def _needs(self, node: Node) -> Iterable[Node]:
        head = node.its(Part.HEAD)
        if node.name in (EXPOSED, FIXTURES, HOOKS, EFFECTS):
            return self._of_the_file(node)
        if node.name in (IMPORTS, LOADS):
            return self._to_import(node)
        if node.part is Part.BODY:
            return [head]
        if node.part is Part.STATE:
            called = (each for each in self._names.members(head) if each in self._activity.in_tests)
            return (each.its(Part.WHOLE) for each in called if self._may_keep_in_its_object(each))
        if node.part is Part.WHOLE:
            return self._of_the_whole(head)
        return self._of_the_head(node) if node.part is Part.HEAD and node.file.endswith(".py") and node.name else ()

    def _of_the_head(self, node: Node) -> Iterator[Node]:
        if statements := self._names.statements(node) * (node.name != CHECKS):
            yield from (Node(node.file, CHECKS), *[Node(node.file, node.name.rpartition(".")[0])] * ("." in node.name))
        own = (Place(node, statement.step, None) for statement in statements)
        for place in (*own, *self._activity.at_import.get(node, ()), *self._writers.statements.get(node, ())):
            yield place.owner.its(Part.BODY) if place.function else Node(place.owner.file, _unless_effects(place.owner))
            yield from self._at_import(place)
        if self._names.functions(node) and (self._activity.is_hidden(node) or self._activity.is_on_one_line(node)):
            yield node.its(Part.WHOLE)
        for member in (Node(node.file, name) for name in self._names.outline(node.file).members_of(node.name)):
            yield from [member] * (member in self._activity.at_import or self._names.is_a_class(member))
            for statement in (each for each in self._names.statements(member) if each.shapes_its_class):
                yield from self._at_import(Place(member, statement.decorating, None))
        for writer in self._writers.functions.get(node, ()):
            yield writer.its(Part.WHOLE) if writer in self._activity.in_tests else writer
        yield from self._writers.calls.get(node, ())

    def _at_import(self, place: Place) -> Iterator[Node]:
        """The head of a function that ran at import leads to the lines that did. Other callees count whole."""
        step, is_a_head = place.step, not place.function and self._names.functions(place.owner)
        found = self._names.in_step(*place)
        wrappers = (node for call in step.calls for node in found.get(call, ()))
        wraps = any(hides_calls(call[-1]) for call in step.calls) or any(map(self._names.remembers, wrappers))
        wraps &= not (is_a_head or step.commands)
        yield from self.named_by(place)
        for chain, nodes in found.items():
            is_called = chain in step.calls
            for node in nodes:
                if wraps and not is_called:
                    yield self.whole(node)
                elif self._names.is_a_class(node) and is_called:
                    yield node.its(Part.STATE)
                    yield from map(self._as_called, self._names.members(node, _CONSTRUCTORS | step.attributes))
                elif self._names.functions(node) and (is_called or (step.calls and node not in self._activity.ran)):
                    yield self._as_called(node)

    def _as_called(self, function: Node) -> Node:
        return function if function in self._activity.at_import else self.whole(function)

    def _of_the_whole(self, node: Node) -> Iterator[Node]:
        yield node
        for statement in self._names.statements(node):
            head = Place(node, statement.step, None)
            if not (function := statement.function):
                yield from map(self.whole, self.named_by(head))
                continue
            yield node.its(Part.BODY)
            found = self._names.in_step(*head)  # Its defaults count, and not what its decorators may do for others.
            chains = found.keys() - head.step.calls - function.only_in_annotations
            yield from (self.whole(each) for chain in chains for each in found[chain])
            places = [Place(node, step, function) for step in function.steps]
            yield from (each for place in places for each in self.named_by(place))
            named = {each for place in places for each in self._read_by(place)}
            attributes = {name for step in function.steps for name in step.attributes}
            named.update([member for each in named for member in self._names.members(each, attributes)])
            yield from map(self.whole, named)
        for place in self._writers.statements.get(node, ()):
            yield from map(
                self.whole,
                (place.owner, *self.named_by(place)) if place.owner.name != EFFECTS else self.named_by(place),
            )
        for member in self._names.members(node):
            is_implied = member.name.rpartition(".")[2] in CALLED_UNSEEN | _CONSTRUCTORS
            yield from [self.whole(member)] * (is_implied or member in self._activity.ran)

    def _read_by(self, place: Place) -> Iterator[Node]:
        """Storing in a registry runs none of its entries."""
        only_stored = place.step.stores - place.step.reads
        return (
            node for chain, found in self._names.in_step(*place).items() if chain not in only_stored for node in found
        )

    def _of_the_file(self, node: Node) -> Iterator[Node]:
        file, outline = node.file, self._names.outline(node.file)
        if node.name == EXPOSED:
            yield from (Node(file, NAMES), *[Node(file, IMPORTS)] * (file in self._names.fragile))
            found = {
                each for name in outline.by_name if name.isidentifier() for each in self._names.find(file, (name,))
            }
            found.update(Node(other, EXPOSED) for other in self._imported_from(file, only_stars=True))
            yield from (node.its(Part.HEAD), *map(self.whole, found)) if node.part is Part.WHOLE else found
        elif node.name == EFFECTS:
            for statement in outline.by_name.get(EFFECTS, ()):
                yield from self._of_an_effect(Place(node, statement.step, None))
        else:
            yield from (Node(other, node.name) for other in self._imported_from(file, only_stars=node.name == HOOKS))
            for name, (statement, *_) in outline.by_name.items():
                is_a_mark = not isinstance(statement.node, Def) and is_for_pytest(name, statement)
                if is_a_hook(name) if node.name == HOOKS else is_a_mark:
                    found = set(self._names.find(file, (name,)))
                    yield from (*found, *(each.its(Part.BODY) for each in found if self._names.functions(each)))

    def _to_import(self, node: Node) -> Iterator[Node]:
        statements = self._names.outline(node.file).statements
        yield from (Node(node.file, IMPORTS), Node(node.file, CHECKS))
        yield from self._names.needed_to_import(
            (source for each in statements for _, source in each.imports), node.file
        )
        for statement in statements if node.name == LOADS else ():
            places = (Place(Node(node.file, name), statement.step, None) for name in statement.names[:1])
            yield from (
                each.its(Part.EXISTS) for place in places for each in self.named_by(place) if each.name.isidentifier()
            )

    def _imported_from(self, file: str, *, only_stars: bool) -> set[str]:
        sources = (source for each in self._names.outline(file).statements for _, source in each.imports)
        wanted = (source for source in sources if source.member == "*" or (source.member and not only_stars))
        stems = (stem for source in wanted for stem in self._modules.stems(source, file))
        return set(filter(None, map(self._modules.file_of, stems)))

    def _of_an_effect(self, place: Place) -> Iterator[Node]:
        """Every test may feel it. But a function or a class that it only hands on shows in the tests that run it."""
        step: Step = place.step
        found = self._names.in_step(*place)
        is_the_projects = any(self._names.statements(each) for chain in step.stores for each in self._own(found[chain]))
        for chain, nodes in found.items():
            if any(chain[: len(target)] == target for target in step.stores):
                continue
            for node in nodes:
                if self._names.functions(node):
                    if chain in step.calls or node in self._activity.at_import:
                        yield self._as_called(node)
                    elif self._activity.is_hidden(node) and node in self._activity.ran and not is_the_projects:
                        yield node
                elif not any(map(self._names.functions, self._names.members(node))) or chain in step.commands:
                    yield node

    def _own(self, found: Iterable[Node]) -> Iterator[Node]:
        return (node for node in found if not self._names.is_imported(node))

    def _may_keep_in_its_object(self, method: Node) -> bool:
        """What it keeps in a module's variable reaches a later test through that variable."""
        if self._activity.is_wrapped(method) or self._stores_in_its_object(method):
            return True
        return any(place[0] in each.bound for each in self._names.functions(method) for place in each.memories)

    def _stores_in_its_object(self, method: Node) -> bool:
        stores = (chain for each in self._names.functions(method) for chain in each.stores)
        return method.name.rpartition(".")[2] not in _CONSTRUCTORS and any(chain[0] == "self" for chain in stores)


def _unless_effects(node: Node) -> str:
    """Any change to a file's effects reaches every test anyway."""
    return CHECKS if node.name == EFFECTS else node.name
