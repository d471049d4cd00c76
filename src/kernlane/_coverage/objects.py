"""From the C++ functions that a test ran to the sources and headers on which it therefore depends."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from kernlane._coverage.gcda import function_record
from kernlane._coverage.instrument import InstrumentedBuild
from kernlane._coverage.native import NativeCoverage
from kernlane._util.installed import is_installed

_DATA = frozenset("BCDGRS")
_OPENS = re.compile(r"(f|fre|p)?open(at)?(64)?$|system$|.*basic_(i?fstream|filebuf)")


class Objects:
    """The `NativeUse` of a run. An object goes by the path of its notes file, below the build folder."""

    def __init__(self, counts: NativeCoverage) -> None:
        self._build = counts.build
        self._executed = counts.executed
        self._inputs = _inputs(self._build)
        self._definers: dict[str, set[Path]] = defaultdict(set)
        """The objects that define each variable."""
        self._wanted: dict[Path, list[str]] = {}
        for note in self._inputs:
            self._read_symbols(note)
        self._notes = cache(lambda note: (self._build.records / note).read_bytes())
        self._only_instantiates = cache(lambda note: _name_of(self._inputs[note][0]) not in self._notes(note))
        self._places: dict[tuple[Path, bytes], frozenset[Path]] = {}

    def opens_files(self, owner: str) -> bool:
        """Which files, nobody can tell."""
        return any(_OPENS.match(name) for note in self._executed[owner] for name in self._wanted.get(note, ()))

    def files(self, owner: str, symbols: Iterable[str]) -> set[Path]:
        """The linker keeps one object's copy of each inline function, so running that is no use of its source."""
        files: set[Path] = set()
        used = list(self._defining(symbols))
        for note, functions in self._executed[owner].items():
            if note not in self._inputs:
                continue
            places = set[Path]().union(*(self._places_of(note, function) for function in functions))
            files |= places
            if self._inputs[note][0] in places:
                used.append(note)
        for note in used:
            used += self._defining(self._wanted[note]).difference(used)
            files.update(self._inputs[note])
        return files

    def _places_of(self, note: Path, function: bytes) -> frozenset[Path]:
        """The inputs that a function's record names. The source counts wherever that can't be told."""
        if (note, function) not in self._places:
            source, notes = self._inputs[note][0], self._notes(note)
            record = function_record(notes, function)
            named = {path for path in self._inputs[note] if record and _name_of(path) in record}
            is_the_sources = record is None or self._only_instantiates(note)
            self._places[note, function] = frozenset(named | {source} if is_the_sources else named)
        return self._places[note, function]

    def _defining(self, symbols: Iterable[str]) -> set[Path]:
        """Reading a table runs no line of the file that defines it."""
        return set().union(*(self._definers[name] for name in symbols))

    def _read_symbols(self, note: Path) -> None:
        command = ["nm", "-gP", str(note.with_suffix(".o"))]
        listing = os.fsdecode(subprocess.run(command, cwd=self._build.folder, capture_output=True, check=True).stdout)
        symbols = [line.split()[:2] for line in listing.splitlines()]
        self._wanted[note] = [name for name, kind in symbols if kind == "U"]
        for name in (name for name, kind in symbols if kind in _DATA):
            self._definers[name].add(note)


def _inputs(build: InstrumentedBuild) -> dict[Path, list[Path]]:
    """Each object's source and then its headers, less the system's."""
    return {
        output.with_suffix(".gcno"): [source, *(header for header in headers if not _is_the_systems(header))]
        for output, (source, *headers) in build.backend.object_inputs(build.folder).items()
    }


def _name_of(path: Path) -> bytes:
    return os.fsencode(path.name) + b"\0"


def _is_the_systems(header: Path) -> bool:
    return header.is_relative_to("/usr/include") or is_installed(header)
