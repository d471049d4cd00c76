"""From the files that differ to the names of the map that have changed."""

import posixpath
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from kernlane._impact.dependencies import DependencyMap
from kernlane._impact.import_edits import ImportEdits
from kernlane._impact.marks import Marks, phrase_for
from kernlane._impact.nodes import CODE, Node, Part, module_named
from kernlane._impact.source.digests import Version, differences, version_of
from kernlane._impact.source.includes import is_c_like
from kernlane._impact.source.modules import Modules, stem_of
from kernlane._selection.examples import is_test

Before = bytes | Mapping[str, str] | None
"""A file's earlier text, or the digests of its parts. It is ``None`` if neither is known."""


class Edits:
    """Takes in one file after another."""

    def __init__(self, root: Path, dependencies: DependencyMap) -> None:
        self._root, self._map = root, dependencies
        self._modules = Modules(root, dependencies.tops, dependencies.extensions)
        self._marks = Marks(dependencies.graph)
        self._at_import = ImportEdits(root, dependencies, self._modules, self._marks)

    def take(self, file: str, before: Before, *, existed: bool, in_folders: Collection[str]) -> bool:
        """Whether more than comments and layout have changed.

        `in_folders` are those whose listings have the file, or have a new folder that leads to it.
        """
        exists = (self._root / file).is_file()
        self._marks.add(Node(file), file)
        for folder in in_folders if existed != exists or not file.endswith(".py") else ():
            self._marks.add(Node(f"{folder or '.'}/"), file)
        if file.endswith(".py"):
            for name in self._names_as_a_module(file) if existed != exists else ():
                self._marks.add(module_named(name), file)
            return self._take_python(file, before) or existed != exists
        if is_c_like(file) and isinstance(before, bytes) and existed and exists and self._is_the_same_c(file, before):
            return False
        self._marks.add(Node(file, CODE), file)
        return True

    def changed(self) -> dict[str, str]:
        """Call it last. Gives each name that has changed, with a phrase that says what it is."""
        self._at_import.finish()
        return self._marks.phrases

    def _take_python(self, file: str, before: Before) -> bool:
        path = self._root / file
        old = version_of(before) if isinstance(before, bytes) else before
        new = version_of(path.read_bytes() if path.is_file() else b"")
        if old is None or new is None:
            self._marks.add_all_of(file, file)
            return True
        keys = differences(old, new)
        for key in sorted(keys):
            self._marks.add(Node(file, key), phrase_for(file, key))
            outward = Node(file, name := key.removesuffix(Part.BODY.value), Part.OUTWARD)
            ran_at_import = str(outward) in self._map.graph
            if ran_at_import and (not isinstance(old, Version) or old.outward_steps(name) != new.outward_steps(name)):
                self._marks.add(outward, f"what {file}::{name} does at import")
        if keys and (file in self._map.imports or is_test(path) or path.name == "conftest.py"):
            self._at_import.take(file, new.outline, keys)
        return CODE in keys

    def _names_as_a_module(self, file: str) -> Iterator[str]:
        """Its stem, and each dotted name that begins outside a package."""
        parts = (stem := stem_of(file)).split("/")
        yield stem
        for start in range(len(parts)):
            if not start or not self._modules.file_of(posixpath.join(*parts[:start])):
                yield ".".join(parts[start:])

    def _is_the_same_c(self, file: str, before: bytes) -> bool:
        from kernlane._impact.source.tokens import tokens_of  # Other changes need not load the parser.

        return tokens_of(before) == tokens_of((self._root / file).read_bytes())


def is_code(file: str) -> bool:
    """Whether its earlier text is of use."""
    return file.endswith(".py") or is_c_like(file)
