"""Reads ``@pytest.mark.kernlane``."""

from dataclasses import dataclass

import pytest

from kernlane._devices.device import Need
from kernlane._model.errors import UsageError
from kernlane._model.targets import parse_target
from kernlane._model.units import parse_bytes
from kernlane._util.text import suggest

_KEYWORDS = ("memory", "count", "exclusive", "requires", "capability", "allow_faults")


@dataclass(frozen=True)
class Declaration:
    need: Need
    allow_faults: bool


_UNMARKED = {deferred: Declaration(Need(deferred=deferred), allow_faults=False) for deferred in (False, True)}


def declaration_of(item: pytest.Item | pytest.Collector) -> Declaration:
    """For each keyword, the marker nearest to the test wins over its class's and its module's."""
    deferred = "compare_kernel" in getattr(item, "fixturenames", ())
    if not (markers := list(item.iter_markers("kernlane"))):
        return _UNMARKED[deferred]
    place = f"{item.nodeid}: pytest.mark.kernlane"
    given: dict[str, object] = {}
    for marker in markers:
        if marker.args:
            raise UsageError(f"{place}: {marker.args[0]!r} has no keyword. Write, for example, memory='31GiB'.")
        given = {**marker.kwargs, **given}
    for keyword in sorted(given.keys() - _KEYWORDS):
        raise UsageError(f"{place}: {keyword!r} is not a keyword. {suggest(keyword, _KEYWORDS)}")
    count = given.get("count", 1)
    if type(count) is not int or count < 1:
        raise UsageError(f"{place}: count is {count!r}, but must be a whole number from 1 up.")
    memory = parse_bytes(given["memory"], f"{place}(memory=...)") if "memory" in given else 0
    capability = given.get("capability")
    if not isinstance(capability, str | None):
        raise UsageError(f"{place}: capability is {capability!r}, but must be a name, such as 'sdma'.")
    try:
        requires = None if given.get("requires") is None else parse_target(given["requires"])
    except ValueError as error:
        raise UsageError(f"{place}(requires=...): {error}.") from error
    need = Need(memory, count, _switch(given, "exclusive", place), capability, deferred, requires)
    return Declaration(need, _switch(given, "allow_faults", place))


def _switch(given: dict[str, object], keyword: str, place: str) -> bool:
    value = given.get(keyword, False)
    if not isinstance(value, bool):
        raise UsageError(f"{place}: {keyword} is {value!r}, but must be True or False.")
    return value
