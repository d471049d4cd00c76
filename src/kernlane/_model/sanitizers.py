"""The names that ``--sanitize`` takes."""

import math
from collections.abc import Iterable

SLOWDOWNS = {"address": 3, "undefined": 2}
"""By how much each multiplies a test's time limit."""


def slowdown(sanitizers: Iterable[str]) -> int:
    return math.prod(SLOWDOWNS[name] for name in set(sanitizers))
