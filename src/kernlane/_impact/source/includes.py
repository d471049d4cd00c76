"""Follows ``#include`` through the project's files, for sources that a JIT compiles with flags that are unknown."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".cl", ".h", ".hh", ".hpp", ".cuh", ".inl", ".inc", ".ipp")
_INCLUDE = re.compile(rb'#\s*include\s*\\?["<]([^">\\\n]+)')


def is_c_like(name: str) -> bool:
    return name.endswith(_SUFFIXES)


def includes_of(path: Path) -> list[str]:
    return includes_in(path.read_bytes())


def includes_in(text: bytes) -> list[str]:
    return [name.decode(errors="surrogateescape") for name in _INCLUDE.findall(text)]


class Includes:
    """An include stands for every file of the project with that name, and no ``#if`` is believed."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self._root = root
        self.files = frozenset(files)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for file in self.files:
            self._by_name[PurePosixPath(file).name].append(file)
        self._direct: dict[str, list[str]] = {}

    def closure(self, files: Iterable[str], included: Iterable[str]) -> set[str]:
        """`files`, those that the names `included` stand for, and all that these include. Python may hold C as text."""
        queue = [*files, *self._resolve(included)]
        found = set(queue)
        for file in queue:
            if file not in self._direct:
                scanned = (is_c_like(file) or file.endswith(".py")) and (self._root / file).is_file()
                self._direct[file] = self._resolve(includes_of(self._root / file)) if scanned else []
            new = set(self._direct[file]) - found
            found |= new
            queue += new
        return found

    def _resolve(self, names: Iterable[str]) -> list[str]:
        return [file for name in names for file in self._by_name.get(PurePosixPath(name).name, ())]
