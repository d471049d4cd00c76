"""The names that ``--sanitize`` takes."""

import math
import re
from collections.abc import Iterable, Sequence

GUARD = "guard"
TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
"""Those of NVIDIA's compute-sanitizer."""
OF_THE_HOST = ("address", "undefined")
SLOWDOWNS = {GUARD: 2, "memcheck": 10, "racecheck": 30, "synccheck": 10, "initcheck": 10, "address": 3, "undefined": 2}
"""By how much each multiplies a test's time limit."""


def slowdown(sanitizers: Iterable[str]) -> int:
    return math.prod(SLOWDOWNS[name] for name in set(sanitizers))


def of_the_host(sanitizers: Sequence[str]) -> list[str]:
    return [name for name in OF_THE_HOST if name in sanitizers]


def of_the_device(sanitizers: Sequence[str]) -> list[str]:
    return [name for name in (GUARD, *TOOLS) if name in sanitizers]


def tool_in(sanitizers: Sequence[str]) -> str | None:
    return next((name for name in TOOLS if name in sanitizers), None)


def compatible_sets(sanitizers: Sequence[str]) -> list[tuple[str, ...]]:
    """The tests run once for each set. A process under one of compute-sanitizer's tools can have no other sanitizer."""
    others = tuple(name for name in sanitizers if name not in TOOLS)
    tools: list[tuple[str, ...]] = [(name,) for name in TOOLS if name in sanitizers]
    return [others, *tools] if others or not tools else tools


def is_accepted(report: str, accepted: Iterable[str]) -> bool:
    """Whether its first line has an entry of ``sanitize.accept``. Line 29 does not stand for line 290."""
    return any(re.search(rf"{re.escape(entry)}(?!(?<=\d)\d)", report.partition("\n")[0]) for entry in accepted)
