"""How long a process may take outside its tests."""

import math
from dataclasses import dataclass

from kernlane._model.request import DEFAULT_TIMEOUT, RunRequest
from kernlane._model.sanitizers import slowdown


@dataclass(frozen=True)
class Limits:
    """They follow ``--timeout``, with floors, since a tight limit for tests says nothing about importing torch."""

    importing: float
    """Between one import and the next, in a process whose imports are blamed for a hang."""
    start: float
    """For each other step before a test."""
    exit: float

    @classmethod
    def of(cls, request: RunRequest) -> "Limits":
        timeout = DEFAULT_TIMEOUT if request.timeout is None else request.timeout or math.inf
        usual = max(timeout, 10), max(timeout, 60), min(max(timeout, 5), 60)
        return cls(*(seconds * slowdown(request.sanitize) for seconds in usual))
