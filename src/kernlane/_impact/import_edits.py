"""What an edit changes beyond its own file when that is imported: registries, and which other modules load."""

import ast
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from kernlane._impact.dependencies import DependencyMap
from kernlane._impact.marks import Marks, phrase_for
from kernlane._impact.nodes import EVERY_TEST, FIXTURES, SUBCLASSES, Node, calls_of
from kernlane._impact.source.digests import DEFINITIONS_ORDER, IMPORTS_ORDER, digests_of, version_of
from kernlane._impact.source.functions import decorators_of
from kernlane._impact.source.modules import LIBRARY, Modules
from kernlane._impact.source.outline import CHECKS, EFFECTS, Outline, Statement
from kernlane._impact.source.steps import Def


class ImportEdits:
    def __init__(self, root: Path, dependencies: DependencyMap, modules: Modules, marks: Marks) -> None:
        self._root, self._map, self._modules, self._marks = root, dependencies, modules, marks
        self._ever_imported = {name for names in dependencies.imports.values() for name in names}
        self._imports = dict(dependencies.imports)
        """As they are now."""

    def take(self, file: str, outline: Outline, keys: Collection[str]) -> None:
        """For a file that the tests load. `keys` are its parts that have changed."""
        if file not in self._map.imports and (EFFECTS in keys or file.endswith("conftest.py")):
            self._marks.add(EVERY_TEST, phrase_for(file, EFFECTS))
        for name in sorted(outline.by_name.keys() & keys):
            for statement in outline.by_name[name]:
                for node in (*self._entries_of(statement, outline, file), *self._fixtures_imported_by(statement, file)):
                    self._marks.add(node, phrase_for(file, name))
        self._take_order(file, outline, keys)
        self._take_new_imports(file, outline, keys)

    def finish(self) -> None:
        """A module that nothing imports any more no longer does what it did."""
        roots = _unimported(before := self._map.imports)
        for gone in sorted(_reached(roots, before) - _reached(roots, self._imports)):
            phrase = f"the import of {gone.removeprefix(LIBRARY)}, which is gone"
            if gone.startswith(LIBRARY):
                self._marks.add(EVERY_TEST, phrase)
            else:
                outline = self._outline_of(gone)
                self._marks.add_all_of(gone, phrase, with_effects=bool(outline and EFFECTS in outline.by_name))

    def _take_new_imports(self, file: str, outline: Outline, keys: Collection[str]) -> None:
        imports = [each for statement in outline.statements for each in statement.imports]
        kept = (source for name, source in imports if name and name not in keys)
        earlier = self._imports.get(file) or self._modules.loaded_by(kept, file)
        loaded = self._modules.loaded_by((source for _, source in imports), file) - {file}
        self._imports[file] = sorted(loaded)
        for module in sorted(loaded.difference(earlier)):
            if module.startswith(LIBRARY):
                if module not in self._ever_imported:
                    self._marks.add(Node(file, CHECKS), f"the import of {module.removeprefix(LIBRARY)} in {file}")
            elif module not in self._imports and (new := self._outline_of(module)):
                self.take(module, new, digests_of(new, of_bodies=False).keys())

    def _take_order(self, file: str, outline: Outline, keys: Collection[str]) -> None:
        """The order of definitions and of imports is that of the entries in any registry that they fill."""
        definitions = (each for each in outline.statements if isinstance(each.node, Def | ast.ClassDef))
        moved = [(each, outline) for each in definitions if DEFINITIONS_ORDER in keys]
        for module in self._map.imports.get(file, ()) if IMPORTS_ORDER in keys else ():
            if not module.endswith("__init__.py") and (other := self._outline_of(module)):
                moved += ((each, other) for each in other.statements)
                if EFFECTS in other.by_name:
                    self._marks.add(Node(module, EFFECTS), f"the order of the imports in {file}")
        for node in (node for statement, home in moved for node in _calls_in(statement, home)):
            self._marks.add(node, f"the order of {file}")

    def _entries_of(self, statement: Statement, outline: Outline, file: str) -> Iterator[Node]:
        """``@convert.register`` changes ``convert``. If that is a library's, any test may feel it."""
        yield from _calls_in(statement, outline)
        for chain in (each for each in decorators_of(statement.node) if each[1:] and "regist" in each[-1]):
            imports = [source for each in outline.by_name.get(chain[0], ()) for source in each.imports]
            sources = [source for name, source in imports if name == chain[0]]
            if not all(self._modules.stems(source, file) for source in sources):
                yield EVERY_TEST
            endings = tuple(f"::{name}" for name in (*chain[:-1], *(source.member for source in sources)))
            yield from (Node(name) for name in self._map.graph.names if name.endswith(endings))

    def _fixtures_imported_by(self, statement: Statement, file: str) -> list[Node]:
        """One may override another, or be used without being asked for."""
        stems = (stem for _, each in statement.imports if each.member for stem in self._modules.stems(each, file))
        texts = ((self._root / other).read_bytes() for other in filter(None, map(self._modules.file_of, stems)))
        return [Node(file, FIXTURES)] * any(b"fixture" in text for text in texts)

    def _outline_of(self, file: str) -> Outline | None:
        version = version_of(path.read_bytes()) if (path := self._root / file).is_file() else None
        return version.outline if version else None


def _calls_in(statement: Statement, outline: Outline) -> list[Node]:
    """A class statement calls its bases, in that they may take note of it."""
    is_a_class = isinstance(statement.node, ast.ClassDef)
    words = {word for chain in (statement.step.chains if is_a_class else statement.step.calls) for word in chain}
    imports = (source for word in words for each in outline.by_name.get(word, ()) for source in each.imports)
    originals = {source.member for name, source in imports if name in words}
    return [*map(calls_of, words | originals), *[SUBCLASSES] * is_a_class]


def _unimported(imports: Mapping[str, Collection[str]]) -> set[str]:
    """Those that pytest or some function loads. A package's own modules don't count as its importers."""
    imported = {
        module
        for file, modules in imports.items()
        for module in modules
        if not (module.endswith("__init__.py") and file.startswith(module.removesuffix("__init__.py")))
    }
    return imports.keys() - imported


def _reached(roots: Collection[str], imports: Mapping[str, Collection[str]]) -> set[str]:
    found, queue = set(roots), list(roots)
    for file in queue:
        queue += (new := set(imports.get(file, ())) - found)
        found |= new
    return found
