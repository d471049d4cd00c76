"""Reads what the processes of a run have logged."""

import functools
import json
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kernlane._impact.source.modules import Modules, stem_of
from kernlane._impact.watching.log import Kind


class Fact(NamedTuple):
    """Something other than Python that was used, and by which code."""

    kind: Kind
    name: str
    collected: str
    places: tuple[tuple[str, int], ...]


@dataclass
class Work:
    """All that was done for one owner. Files go by their paths below the project's root."""

    test: tuple[str, str] | None = None
    """Its id and its file."""
    lines: set[tuple[str, frozenset[int]]] = field(default_factory=set)
    executed: set[str] = field(default_factory=set)
    facts: set[Fact] = field(default_factory=set)
    fixtures: set[str] = field(default_factory=set)
    processes: set[str] = field(default_factory=set)
    symbols: set[str] = field(default_factory=set)
    is_damaged: bool = False


class Logs:
    """`staged` leads from the files that tests import back to the project's."""

    def __init__(self, folder: Path, root: Path, staged: Mapping[Path, Path]) -> None:
        self._root, self._staged = root, staged
        self.name_of = functools.cache(self._name_of)
        self.work: dict[str, Work] = defaultdict(Work)
        self.plugins: set[str] = set()
        self.beside_the_tests: set[str] = set()
        """The files that were loaded as modules in pytest's own processes."""
        self._loaded: set[tuple[str, str]] = set()
        self._line_sets: dict[int, frozenset[int]] = {}
        batches = [batch for log in folder.iterdir() for batch in self._batches(log)]
        for _, entries in batches:
            self._line_sets |= {each[1]: frozenset(each[2]) for each in entries if each[0] == Kind.LINE_SET}
        for owner, entries in batches:
            for kind, *details in entries:
                self._take(self.work[owner], Kind(kind), details)

    def modules(self) -> Modules:
        tops: dict[str, set[str]] = defaultdict(set)
        extensions = {name: file for name, file in self._loaded if not file.endswith(".py")}
        for name, file in self._loaded:
            parts, stem = name.split("."), stem_of(self.name_of(file)).split("/")
            inner = len(parts) - 1
            if name not in extensions and not stem[0].startswith(".") and stem[len(stem) - inner :] == parts[1:]:
                tops[parts[0]].add("/".join(stem[: len(stem) - inner]))
        for name in extensions:
            tops.setdefault(top := name.partition(".")[0], {top})
        native = {f"{top}/{rest}".rstrip("/") for name, rest in map(_split, extensions) for top in tops[name]}
        return Modules(self._root, {name: sorted(stems) for name, stems in tops.items()}, native)

    def _batches(self, log: Path) -> list[tuple[str, list[list[Any]]]]:
        """A process that is killed as it writes leaves a part of a line, which still begins with the owner."""
        batches = []
        for line in log.read_bytes().split(b"\n")[1:]:
            try:
                owner, entries = json.loads(line)
                batches.append((owner, entries))
            except ValueError:
                self.work[line[2:].partition(b'"')[0].decode()].is_damaged = True
        return batches

    def _take(self, work: Work, kind: Kind, details: list[Any]) -> None:
        name = details[0]
        if kind is Kind.LINES:
            work.lines.add((self.name_of(name), self._line_sets.get(details[1], frozenset())))
        elif kind is Kind.TEST:
            work.test = (name, self.name_of(details[1]))
        elif kind is Kind.EXECUTED:
            work.executed.add(self.name_of(name))
        elif kind is Kind.PLUGIN:
            self.plugins.add(self.name_of(name))
        elif kind is Kind.MODULE:
            self._loaded.add((name, details[1]))
            self.beside_the_tests.update([self.name_of(details[1])] * details[2])
        elif kind in (Kind.FIXTURE, Kind.PROCESS, Kind.SYMBOL):
            {Kind.FIXTURE: work.fixtures, Kind.PROCESS: work.processes, Kind.SYMBOL: work.symbols}[kind].add(name)
        elif kind is not Kind.LINE_SET:
            places = tuple((self.name_of(file), line) for file, line in details[2])
            work.facts.add(Fact(kind, name, details[1] and self.name_of(details[1]), places))

    def names_of(self, path: str) -> set[str]:
        """A link counts, and so does what it leads to."""
        return {os.path.relpath(self._staged.get(Path(path), path), self._root), self.name_of(path)}

    def _name_of(self, path: str) -> str:
        return os.path.relpath(os.path.realpath(self._staged.get(Path(path), path)), self._root.resolve())


def _split(module: str) -> tuple[str, str]:
    top, _, rest = module.partition(".")
    return top, rest.replace(".", "/")
