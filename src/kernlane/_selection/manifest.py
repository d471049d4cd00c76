"""Reads the manifest: YAML with ``version: 1``, and ``mappings:`` from each example's path to its test's.

It is read as a stream of events, so nothing is built that an alias could multiply.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import yaml

from kernlane._config.paths import tidy_path
from kernlane._model.errors import UsageError
from kernlane._model.units import MIB
from kernlane._util.text import suggest

LARGEST = 8 * MIB
_KEYS = ("version", "mappings")
_NULLS = ("", "~", "null", "Null", "NULL")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Entry:
    """The paths are as `tidy_path` gives them, and may lead anywhere."""

    example: str
    test: str | None
    line: int


def read_manifest(path: Path) -> list[Entry]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Correct tool.kernlane.manifest, or create the file.") from error
    if len(content) > LARGEST:
        raise UsageError(f"{path} is over {LARGEST // MIB} MiB, the most that a manifest may be.")
    try:
        return _Reader(path, yaml.parse(content, _Loader)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Write paths with / or in single quotes." if "escape" in str(error.problem) else _hint(content, line)
        raise UsageError(f"{path}:{line}: this is not YAML: {error.problem}. {hint}") from error
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise UsageError(f"{path}:{line}: this is not text: {error.reason}. Save the file as UTF-8.") from error


def _hint(content: bytes, line: int) -> str:
    tabbed = any(text.lstrip(b" ").startswith(b"\t") for text in content.splitlines()[line - 1 : line])
    return "Indent with spaces, not tabs." if tabbed else "Write each entry as `  example.py: test.py`, indented alike."


class _Reader:
    def __init__(self, path: Path, events: Iterator[yaml.Event]) -> None:
        self._path = path
        self._events = (event for event in events if not isinstance(event, yaml.StreamStartEvent))
        self._anchors: dict[str | None, yaml.ScalarEvent] = {}
        self._line = 1

    def document(self) -> list[Entry]:
        if not (isinstance(self._next(), yaml.DocumentStartEvent) and isinstance(self._next(), yaml.MappingStartEvent)):
            self._refuse("a manifest begins with `version: 1` and `mappings:`.")
        entries: list[Entry] = []
        seen: set[str] = set()
        for key in self._keys():
            if key not in _KEYS:
                self._refuse(f"{key!r} is not a key of a manifest. {suggest(key, _KEYS)} Entries must be indented.")
            if key in seen:
                self._refuse(f"{key} is given twice. Join the two.")
            seen.add(key)
            if key == "mappings":
                entries = list(self._entries())
            elif (version := self._scalar(self._next())) not in ("1", "1.0"):
                self._refuse(f"the version is {version!r}, and this Kernlane reads only 1.")
        for key in set(_KEYS) - seen:
            self._refuse(f"the manifest lacks `{key}:`. It begins with `version: 1` and `mappings:`.")
        self._next()
        if not isinstance(self._next(), yaml.StreamEndEvent):
            self._refuse("a second YAML document begins here. Join the two.")
        return entries

    def _entries(self) -> Iterator[Entry]:
        if not isinstance(first := self._next(), yaml.MappingStartEvent):
            if self._scalar(first) is not None:
                self._refuse("mappings must hold lines such as `example.py: test.py`, with a space after the colon.")
            return
        for example in self._keys():
            line, test = self._line, self._scalar(self._next())
            try:
                yield Entry(tidy_path(example), None if test is None else tidy_path(test), line)
            except ValueError as error:
                self._line = line
                self._refuse(str(error))

    def _keys(self) -> Iterator[str]:
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            yield self._scalar(event) or ""

    def _scalar(self, event: yaml.Event) -> str | None:
        if isinstance(event, yaml.AliasEvent):
            event = self._anchors.get(event.anchor, event)
        if not isinstance(event, yaml.ScalarEvent):
            self._refuse(
                "one path or value belongs here. A manifest has no lists, no deeper tables, and no aliases of them."
            )
        self._anchors[event.anchor] = event
        return None if not event.style and event.value in _NULLS else str(event.value)

    def _next(self) -> yaml.Event:
        event = next(self._events)
        self._line = event.start_mark.line + 1 if event.start_mark else self._line
        return event

    def _refuse(self, problem: str) -> NoReturn:
        raise UsageError(f"{self._path}:{self._line}: {problem}")
