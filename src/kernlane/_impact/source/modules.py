"""Finds the files that an import statement leads to.

A module goes by its *stem*: its path below the project's root, without ``.py`` or ``/__init__.py``.
"""

import functools
import posixpath
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from kernlane._impact.source.steps import Import

LIBRARY = "library:"
"""What the name of any module but the project's Python files begins with, among the results of `loaded_by`."""


class Modules:
    """`tops` has the stems of the top-level modules that a run has loaded, and `extensions` those of native ones."""

    def __init__(self, root: Path, tops: Mapping[str, list[str]], extensions: Collection[str]) -> None:
        self._root = root
        self.tops = tops
        self.extensions = frozenset(extensions)
        self._homes = {posixpath.dirname(stem) for stems in tops.values() for stem in stems}
        self.file_of = functools.cache(self._find_file)
        self.exists = functools.cache(self._exists)

    def stems(self, source: Import, importer: str) -> list[str]:
        """Of the module that follows ``import`` or ``from``. There are none for a library."""
        parts = [part for part in source.module.split(".") if part]
        if source.level:
            folder = posixpath.normpath(posixpath.join(importer, *[".."] * source.level))
            return [posixpath.normpath(posixpath.join(folder, *parts))]
        if not parts or (parts[0] in sys.stdlib_module_names and parts[0] not in self.tops):
            return []
        beside = [] if self.file_of(folder := posixpath.dirname(importer)) else [folder]
        guesses = (posixpath.join(home, parts[0]) for home in {*beside, *self._homes})
        tops = {*self.tops.get(parts[0], ()), *filter(self.file_of, guesses)}
        return sorted(posixpath.join(top, *parts[1:]) for top in tops)

    def loaded_by(self, sources: Iterable[Import], importer: str) -> set[str]:
        """The project's files that the imports execute, parent packages included, and the other modules' names."""
        found = set()
        for source in sources:
            is_standard = source.module.partition(".")[0] in sys.stdlib_module_names
            if not (stems := self.stems(source, importer)) and not is_standard:
                found.add(LIBRARY + source.module)
            for stem in stems:
                parts = f"{stem}/{source.member}".rstrip("/").split("/")
                for each in ("/".join(parts[: count + 1]) for count in range(len(parts))):
                    if file := self.file_of(each):
                        found.add(file)
                    elif each in self.extensions or (each == stem and not self.exists(each)):
                        found.add(LIBRARY + each)
        return found

    def _find_file(self, stem: str) -> str | None:
        files = (posixpath.normpath(f"{stem or '.'}/__init__.py"), f"{stem}.py")
        return next((file for file in files if (self._root / file).is_file()), None)

    def _exists(self, stem: str) -> bool:
        return bool(self.file_of(stem)) or stem in self.extensions or (self._root / stem).is_dir()


def stem_of(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__")
