"""From the lines that a test ran to the definitions that it depends on directly."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernlane._impact.mapping.activity import Activity, Place
from kernlane._impact.mapping.links import CALLED_UNSEEN, Links
from kernlane._impact.mapping.logs import Work
from kernlane._impact.mapping.names import Names
from kernlane._impact.nodes import LOADS, Node, Part
from kernlane._impact.source.outline import EFFECTS, MAIN
from kernlane._impact.source.steps import Chain

_COMPILE_PYTHON = ("compile", "script", "trace", "export")
_COMPILE_NO_PYTHON = ("re", "tilelang", "triton")


@dataclass
class Use:
    ran: set[Node] = field(default_factory=set)
    """Functions."""
    named: set[Node] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    compiles: bool = False
    """As with ``torch.compile``, after which the lines of Python that ran no longer show all the code that did."""

    def add(self, other: "Use") -> None:
        self.ran |= other.ran
        self.named |= other.named
        self.attributes |= other.attributes
        self.compiles |= other.compiles


class Uses:
    def __init__(self, names: Names, activity: Activity, links: Links) -> None:
        self._names, self._activity, self._links = names, activity, links
        self._in_file = functools.cache(self._find_in_file)
        self._attributes_behind = functools.cache(self._find_attributes_behind)
        self._is_a_function = functools.cache(lambda node: bool(names.functions(node)))
        self._members = functools.cache(names.members)

    def of(self, work: Work) -> Use:
        use = Use(named={Node(file, aspect) for file in work.executed for aspect in (LOADS, EFFECTS)})
        for file, lines in work.lines:
            use.add(self._in_file(file, lines, file in work.executed))
        return use

    def dependencies(self, use: Use, *, outlives_a_test: bool) -> set[Node]:
        """A function that it names and does not run may be a kernel, or may have been answered from a cache."""
        unseen = {node for node in use.named - use.ran if self._is_a_function(node)}
        classes = {Node(each.file, each.name.rpartition(".")[0]) for each in use.ran} | use.named
        classes = {node for node in classes if self._members(node)}
        cached = {node for node in unseen | use.ran if node in self._activity.ran and self._may_be_cached(node, use)}
        asked = set[str]().union(*map(self._attributes_behind, cached)) if classes else set()
        unseen.update(member for kind in classes for member in self._used_unseen(kind, use, asked))
        nodes = {*use.named, *(each.its(Part.BODY) for each in use.ran), *map(self._links.whole, unseen)}
        if use.compiles:
            nodes.update(map(self._links.whole, use.ran | use.named | classes))
        return nodes | {kind.its(Part.STATE) for kind in classes if outlives_a_test}

    def _may_be_cached(self, function: Node, use: Use) -> bool:
        return function not in use.ran or self._activity.is_hidden(function)

    def _find_attributes_behind(self, function: Node) -> set[str]:
        """Those that it and its callees ask of any object, such as an argument."""
        attributes, queue = set[str](), [function]
        for node in queue:
            for place in (Place(node, step, each) for each in self._names.functions(node) for step in each.steps):
                attributes |= place.step.attributes
                queue += self._activity.ran.intersection(self._links.named_by(place)).difference(queue)
        return attributes

    def _used_unseen(self, kind: Node, use: Use, asked_in_a_cache: set[str]) -> Iterator[Node]:
        for member in self._members(kind):
            name = member.name.rpartition(".")[2]
            has_no_trace = member not in self._activity.ran
            if member in use.ran:
                continue
            if name in asked_in_a_cache and not has_no_trace:
                yield member
            elif name in CALLED_UNSEEN:
                yield from [member] * (name != "backward" or name in use.attributes or has_no_trace)
            elif name in use.attributes and (has_no_trace or self._activity.is_hidden(member)):
                yield member

    def _find_in_file(self, file: str, lines: frozenset[int], was_imported: bool) -> Use:
        """Defining a name is no use of it. If the file was imported earlier, a line at its top level is a lambda's."""
        use = Use()
        for place in self._activity.places(file, lines):
            if place.function:
                use.ran.add(place.owner)
            elif was_imported and place.owner.name != MAIN:
                continue
            else:
                use.named.add(place.owner)
            use.named.update(self._links.named_by(place))
            use.attributes |= place.step.attributes
            use.compiles |= any(self._is_foreign(call, place) for call in place.step.calls if _compiles_python(call))
        return use

    def _is_foreign(self, call: Chain, place: Place) -> bool:
        """If the project's own ``compile`` calls torch's, its lines show that."""
        found = self._names.in_step(*place).get(call, ())
        return not any(node.name.rpartition(".")[2] == call[-1] and self._is_a_function(node) for node in found)


def _compiles_python(call: Chain) -> bool:
    return len(call) > 1 and call[-1] in _COMPILE_PYTHON and call[0] not in _COMPILE_NO_PYTHON
