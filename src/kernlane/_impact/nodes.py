"""The things that a test can depend on, and their names in the map."""

import enum
from typing import NamedTuple


class Part(str, enum.Enum):
    HEAD = ""
    """What an import makes of a name: a variable, a class without its methods, a function's decorators and defaults."""
    BODY = "()"
    WHOLE = "+"
    """All that a definition may run or use. It stands in for the trace of a kernel, or of a cached call."""
    STATE = "~"
    """All that may leave values in an object of a class."""
    EXISTS = "?"
    """Only that the name is defined, which is all that importing it needs."""
    OUTWARD = "!"
    """The statements of a function that change something outside it."""


class Node(NamedTuple):
    """With no name, it is a file's text, a ``folder/`` that was listed, or one of the constants below."""

    file: str
    name: str = ""
    part: Part = Part.HEAD

    def __str__(self) -> str:
        return f"{self.file}::{self.name}{self.part.value}" if self.name else self.file

    def its(self, part: Part) -> "Node":
        return Node(self.file, self.name, part)


ANYTHING = Node("*")
"""What a program that can't be watched may read."""
EVERY_TEST = Node("<every test>")
"""Each test depends on it."""
NATIVE = Node("<native>")
"""Python code that can call the project's native code depends on it."""
SIZE = Node("<size>")
"""Code that may differ with ``--size`` depends on it."""
SUBCLASSES = Node("<subclasses>")
"""Code that lists the subclasses of a class depends on it."""

# These name aspects of a whole file.
CODE = "<code>"
"""All but its comments and its layout."""
LOADS = "<loads>"
"""All that is evaluated when it is imported."""
IMPORTS = "<imports>"
"""Whether its import statements succeed."""
NAMES = "<names>"
"""Which names it defines."""
EXPOSED = "<exposed>"
"""All that it defines, for code that has the module itself in hand."""
FIXTURES = "<fixtures>"
"""What pytest finds in it for the tests that it serves: the heads of fixtures, marks, and set-up functions."""
HOOKS = "<hooks>"


def calls_of(function: str) -> Node:
    """It changes with any statement that calls a function or class of this name at import."""
    return Node("<calls>", function)


def module_named(name: str) -> Node:
    """It changes when a file that could be this module is added or removed."""
    return Node("<module>", name)


def as_it_ran(test: str) -> Node:
    return Node("<test>", test)


def any_case_of(function: str) -> Node:
    """All that a test function may use, for a case that the map's run left out or skipped."""
    return Node("<any case>", function)
