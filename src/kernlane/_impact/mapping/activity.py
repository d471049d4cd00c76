"""Which of the project's functions ran, and when."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kernlane._impact.mapping.logs import Work
from kernlane._impact.mapping.names import Names
from kernlane._impact.nodes import Node
from kernlane._impact.source.functions import Function, decorators_of, hides_calls
from kernlane._impact.source.outline import Statement
from kernlane._impact.source.steps import Step
from kernlane._impact.watching.log import PYTEST, SHARED

_ONLY_LABEL = {"staticmethod", "classmethod", "property", "setter", "abstractmethod", "overload", "fixture", "mark"}


class Place(NamedTuple):
    """A step that has run. It has no function if it is at the top level of a file or a class."""

    owner: Node
    step: Step
    function: Function | None


class Activity:
    def __init__(self, names: Names, work: Mapping[str, Work]) -> None:
        self._names = names
        self.places = functools.cache(self._places)
        self.is_hidden = functools.cache(self._is_hidden)
        self.at_import: dict[Node, list[Place]] = defaultdict(list)
        """The functions that ran outside the tests, with their steps that did."""
        self.in_tests: set[Node] = set()
        outside: dict[str, set[int]] = defaultdict(set)
        inside: dict[str, set[int]] = defaultdict(set)
        for owner, each in work.items():
            for file, lines in each.lines:
                (outside if owner in (PYTEST, SHARED) else inside)[file] |= lines
        for file, numbers in outside.items():
            for place in self._places(file, frozenset(numbers), only_calls=True):
                self.at_import[place.owner].append(place)
        for file, numbers in inside.items():
            self.in_tests.update(place.owner for place in self._places(file, frozenset(numbers)) if place.function)
        self.ran = self.in_tests | self.at_import.keys()

    def _places(self, file: str, lines: frozenset[int], *, only_calls: bool = False) -> list[Place]:
        """With `only_calls`, just those that show that a function was called."""
        by_statement: dict[Statement, set[int]] = defaultdict(set)
        for line in lines:
            for statement in self._names.outline(file).at(line):
                by_statement[statement].add(line)
        places = (place for statement, own in by_statement.items() for place in _places_in(file, statement, own))
        return [each for each in places if not only_calls or (each.function and not self.is_on_one_line(each.owner))]

    def _is_hidden(self, function: Node) -> bool:
        """Whether a test may have its result, or its compiled code, with no trace of the lines that made it."""
        is_all_traced = function in self.at_import and function not in self.in_tests
        return self.is_wrapped(function) or (not is_all_traced and self._names.remembers(function))

    def is_wrapped(self, function: Node) -> bool:
        """Whether one of its decorators may answer for it."""
        for statement in self._names.statements(function):
            for chain in decorators_of(statement.node):
                if hides_calls(chain[-1]) or any(map(self._names.remembers, self._names.find(function.file, chain))):
                    return True
                if function not in self.ran and _ONLY_LABEL.isdisjoint(chain):
                    return True
        return False

    def is_on_one_line(self, function: Node) -> bool:
        return any(each.has_a_body_in_its_head for each in self._names.statements(function))


def _places_in(file: str, statement: Statement, lines: set[int]) -> Iterator[Place]:
    owners = [Node(file, name) for name in statement.names]
    in_the_body = {line for line in lines if line in statement.lines}
    if in_the_body and (function := statement.function):
        steps = (step for step in function.steps if not in_the_body.isdisjoint(step.lines))
        yield from (Place(owners[0], step, function) for step in (_NOTHING, *steps))
    if not statement.function or lines - in_the_body:
        yield from (Place(owner, statement.step, None) for owner in owners)


_NOTHING = Step(range(0))
"""It shows that a function ran, even if none of its steps has the line."""
