"""What the processes of a run have seen of kernels. Each appends to a file of its own, so a kill loses nothing."""

import enum
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from kernlane._util import unmocked

Lines = Mapping[str, Collection[int]]
"""By the path under which the JIT has read them."""


class Event(str, enum.Enum):
    DEFINED = "defined"
    """The line is the first of a function, decorators included, that a JIT has taken for a kernel."""
    COMPILED = "compiled"
    LAUNCHED = "launched"
    """The lines are part of a kernel that was launched without probes."""
    ENTERED = "entered"
    """They are in the function at which such a launch began."""
    RAN = "ran"
    BUILT = "built"
    """The lines are of a kernel that was compiled. The details are the target and the kernel's resources."""
    LOST = "lost"
    """In place of a path, it has a sentence on what could not be followed."""


class EventLog:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._written: dict[tuple[object, ...], set[int]] = defaultdict(set)

    def add(self, event: Event, lines: Lines, *details: object) -> None:
        for file, numbers in lines.items():
            if new := set(numbers) - self._written[key := (event, file, *details)]:
                entry = unmocked.json.dumps([event.value, file, sorted(new), *details])
                unmocked.write(f"{self._folder}/{unmocked.os.getpid()}.log", f"\n{entry}".encode(), os.O_APPEND)
                self._written[key] |= new

    def lose(self, sentence: str) -> None:
        self.add(Event.LOST, {sentence: [0]})


def read_events(folder: Path) -> Iterator[tuple[Event, str, list[int], list[Any]]]:
    for log in folder.glob("*.log"):
        for entry in log.read_bytes().split(b"\n")[1:]:
            try:
                event, file, lines, *details = json.loads(entry)
                yield Event(event), file, lines, details
            except ValueError:
                yield Event.LOST, f"part of what process {log.stem} recorded of kernels is damaged", [], []
