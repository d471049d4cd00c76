"""The files, programs and modules that a run has used, and the definitions that may keep what came of them."""

from collections.abc import Iterator

from kernlane._impact.mapping.activity import Activity, Place
from kernlane._impact.mapping.links import Links
from kernlane._impact.mapping.logs import Fact, Logs
from kernlane._impact.mapping.names import Names
from kernlane._impact.nodes import ANYTHING, CODE, EVERY_TEST, EXPOSED, FIXTURES, Node, Part
from kernlane._impact.source.functions import Function, hides_calls
from kernlane._impact.source.includes import Includes
from kernlane._impact.source.outline import CHECKS, EFFECTS
from kernlane._impact.watching.log import Kind
from kernlane._os.log import log_once


class Facts:
    def __init__(self, logs: Logs, names: Names, activity: Activity, links: Links, includes: Includes) -> None:
        self._logs, self._names, self._activity, self._links, self._includes = logs, names, activity, links, includes

    def nodes(self, fact: Fact) -> set[Node]:
        if fact.kind is Kind.PROGRAM:
            log_once(f"the map can't tell which files {fact.name} reads, so any change selects the tests that run it")
            return {ANYTHING}
        if fact.kind is Kind.INCLUDE:
            return {Node(file, CODE) for file in self._includes.closure((), [fact.name])}
        if fact.kind is Kind.EXPOSED:
            return {Node(self._logs.name_of(fact.name), EXPOSED)} if "/" in fact.name else self._names.module(fact.name)
        files = {name for name in self._logs.names_of(fact.name) if self._may_be_an_input(name)}
        if fact.kind is Kind.FOLDER:
            return {Node(f"{name}/") for name in files}
        return {*map(Node, files), *(Node(file, CODE) for file in self._includes.closure(files, ()) - files)}

    def holders(self, fact: Fact, *, in_a_test: bool) -> Iterator[Node]:
        """A method of a global object keeps things in that object, and not for every user of the class."""
        is_on_a_variable = is_in_an_import = False
        callers: set[Function] = set()
        for file, line in reversed(fact.places):
            places = self._activity.places(file, frozenset([line]))
            if not any(place.function for place in places):
                is_in_an_import = True
                yield from (
                    {place.owner for place in places if place.owner.name != CHECKS} if places else [Node(file, EFFECTS)]
                )
            for owner in {place.owner for place in places if place.function}:
                is_on_a_variable &= "." in owner.name
                yield from [owner.its(Part.WHOLE)] * (not is_on_a_variable and self._links.keeps(owner, callers))
            exact = (place._replace(step=place.step.at(line)) for place in places)
            variables = {variable for place in exact for variable in self._called_variables(place)}
            is_on_a_variable |= bool(variables)
            yield from variables
            callers = {place.function for place in places if place.function}
        if not in_a_test and not is_in_an_import:  # It is a hook's doing, or a thread's.
            yield Node(fact.collected, FIXTURES) if fact.collected else EVERY_TEST

    def wraps(self, node: Node) -> bool:
        """Whether it is a variable such as ``load = functools.cache(...)``."""
        calls = (call for each in self._names.statements(node) for call in each.step.calls)
        return self._names.is_a_variable(node) and any(hides_calls(call[-1]) for call in calls)

    def _may_be_an_input(self, name: str) -> bool:
        """As opposed to what tools keep in hidden folders."""
        return name in self._includes.files or not any(part.startswith(".") for part in name.split("/") if part != ".")

    def _called_variables(self, place: Place) -> Iterator[Node]:
        found = self._names.in_step(*place)
        for node in (node for call in place.step.calls for node in found.get(call, ())):
            is_a_path = any(each.step.words & {"Path", "__file__"} for each in self._names.statements(node))
            if self.wraps(node) or (self._names.is_a_variable(node) and not is_a_path):
                yield node
