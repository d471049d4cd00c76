"""From the files that differ to the names of the map that have changed."""

import ast
import posixpath
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from kernlane._impact.dependencies import DependencyMap
from kernlane._impact.nodes import CODE, EVERY_TEST, FIXTURES, SUBCLASSES, Node, Part, calls_of, module_named
from kernlane._impact.source.digests import DEFINITIONS_ORDER, IMPORTS_ORDER, Version, differences, digests_of
from kernlane._impact.source.functions import decorators_of
from kernlane._impact.source.includes import is_c_like
from kernlane._impact.source.modules import LIBRARY, Modules, stem_of
from kernlane._impact.source.outline import CHECKS, EFFECTS, Outline, Statement
from kernlane._impact.source.steps import Def
from kernlane._selection.examples import is_test

Before = bytes | Mapping[str, str] | None
"""A file's earlier text, or the digests of its parts. It is ``None`` if neither is known."""


class Edits:
    """Takes in one file after another. Each name that has changed gets a phrase that says so, for `changed`."""

    def __init__(self, root: Path, dependencies: DependencyMap) -> None:
        self._root, self._map = root, dependencies
        self._modules = Modules(root, dependencies.tops, dependencies.extensions)
        self._ever_imported = {name for names in dependencies.imports.values() for name in names}
        self._imports = dict(dependencies.imports)
        """As they are now."""
        self._changed: dict[str, str] = {}

    def take(self, file: str, before: Before, *, existed: bool, in_folders: Collection[str]) -> bool:
        """Whether more than comments and layout have changed.

        `in_folders` are those whose listings have the file, or have a new folder that leads to it.
        """
        exists = (self._root / file).is_file()
        self._mark(Node(file), file)
        for folder in in_folders if existed != exists or not file.endswith(".py") else ():
            self._mark(Node(f"{folder or '.'}/"), file)
        if file.endswith(".py"):
            return self._take_python(file, before, existed=existed)
        if is_c_like(file) and isinstance(before, bytes) and existed and exists and self._is_the_same_c(file, before):
            return False
        self._mark(Node(file, CODE), file)
        return True

    def changed(self) -> dict[str, str]:
        """Call it last. A module that nothing imports any more no longer does what it did."""
        before = self._map.imports
        roots = _unimported(before)
        for gone in sorted(_reached(roots, before) - _reached(roots, self._imports)):
            if gone.startswith(LIBRARY):
                self._mark(EVERY_TEST, f"the import of {gone.removeprefix(LIBRARY)}, which is gone")
            else:
                self._mark_all_of(gone, f"the import of {gone}, which is gone", only_if_it_acts=True)
        return self._changed

    def _take_python(self, file: str, before: Before, *, existed: bool) -> bool:
        exists = (path := self._root / file).is_file()
        text = path.read_bytes() if exists else b""
        for name in _names_as_a_module(file, self._modules) if existed != exists else ():
            self._mark(module_named(name), file)
        old, new = _version(before) if isinstance(before, bytes) else before, _version(text)
        if old is None or new is None:
            self._mark_all_of(file, file)
            return True
        keys = differences(old, new)
        for key in sorted(keys):
            self._mark(Node(file, key), _phrase(file, key))
            outward = Node(file, name := key.removesuffix(Part.BODY.value), Part.OUTWARD)
            ran_at_import = str(outward) in self._map.graph
            if ran_at_import and (not isinstance(old, Version) or old.outward_steps(name) != new.outward_steps(name)):
                self._mark(outward, f"what {file}::{name} does at import")
        if keys and (file in self._map.imports or is_test(path) or path.name == "conftest.py"):
            self._take_import_time(file, new.outline, keys)
        return CODE in keys or existed != exists

    def _take_import_time(self, file: str, outline: Outline, keys: Collection[str]) -> None:
        """For a file that the tests load."""
        if file not in self._map.imports and (EFFECTS in keys or file.endswith("conftest.py")):
            self._mark(EVERY_TEST, _phrase(file, EFFECTS))
        for name in sorted(outline.by_name.keys() & keys):
            for statement in outline.by_name[name]:
                for node in (*self._entries_of(statement, outline, file), *self._fixtures_imported_by(statement, file)):
                    self._mark(node, _phrase(file, name))
        self._take_order(file, outline, keys)
        sources = [source for statement in outline.statements for _, source in statement.imports]
        kept = (source for each in outline.statements for name, source in each.imports if name and name not in keys)
        earlier = self._imports.get(file) or self._modules.loaded_by(kept, file)
        self._imports[file] = sorted(loaded := self._modules.loaded_by(sources, file) - {file})
        for module in sorted(loaded.difference(earlier)):
            if module.startswith(LIBRARY):
                if module not in self._ever_imported:
                    self._mark(Node(file, CHECKS), f"the import of {module.removeprefix(LIBRARY)} in {file}")
            elif module not in self._imports and (new := _version((self._root / module).read_bytes())):
                self._take_import_time(module, new.outline, digests_of(new.outline, of_bodies=False).keys())

    def _take_order(self, file: str, outline: Outline, keys: Collection[str]) -> None:
        """It is the order of the entries in any registry that they fill."""
        definitions = (each for each in outline.statements if isinstance(each.node, Def | ast.ClassDef))
        moved = [(each, outline) for each in definitions if DEFINITIONS_ORDER in keys]
        for module in self._map.imports.get(file, ()) if IMPORTS_ORDER in keys else ():
            path = self._root / module
            if not module.endswith("__init__.py") and path.is_file() and (other := _version(path.read_bytes())):
                moved += ((each, other.outline) for each in other.outline.statements)
                if EFFECTS in other.outline.by_name:
                    self._mark(Node(module, EFFECTS), f"the order of the imports in {file}")
        for node in (node for statement, home in moved for node in _calls_in(statement, home)):
            self._mark(node, f"the order of {file}")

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

    def _mark_all_of(self, file: str, phrase: str, *, only_if_it_acts: bool = False) -> None:
        path = self._root / file
        is_inert = only_if_it_acts and EFFECTS not in (digests_in(path) or ())
        for name in self._map.graph.names:
            is_for_all = name == str(Node(file, EFFECTS)) or name.endswith(Part.OUTWARD.value)
            if name.startswith(f"{file}::") and not (is_inert and is_for_all):
                self._changed.setdefault(name, phrase)

    def _is_the_same_c(self, file: str, before: bytes) -> bool:
        from kernlane._impact.source.tokens import tokens_of  # Other changes need not load the parser.

        return tokens_of(before) == tokens_of((self._root / file).read_bytes())

    def _mark(self, node: Node, phrase: str) -> None:
        self._changed.setdefault(str(node), phrase)


def is_code(file: str) -> bool:
    """Whether its earlier text is of use."""
    return file.endswith(".py") or is_c_like(file)


def digests_in(path: Path) -> Mapping[str, str] | None:
    """To compare with later, for a Python file whose text git will not have."""
    version = _version(path.read_bytes()) if path.suffix == ".py" and path.is_file() else None
    return digests_of(version.outline) if version else None


def _calls_in(statement: Statement, outline: Outline) -> list[Node]:
    """A class statement calls its bases, in that they may take note of it."""
    is_a_class = isinstance(statement.node, ast.ClassDef)
    words = {word for chain in (statement.step.chains if is_a_class else statement.step.calls) for word in chain}
    imports = (source for word in words for each in outline.by_name.get(word, ()) for source in each.imports)
    originals = {source.member for name, source in imports if name in words}
    return [*map(calls_of, words | originals), *[SUBCLASSES] * is_a_class]


def _version(text: bytes) -> Version | None:
    """``None`` if it is no Python, which the run itself will report."""
    try:
        return Version(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _phrase(file: str, key: str) -> str:
    if key == EFFECTS:
        return f"what {file} does at import"
    if key == FIXTURES:
        return f"the fixtures and marks of {file}"
    return file if key.startswith(("<", "*")) else f"{file}::{key.rstrip(Part.BODY.value + Part.EXISTS.value)}"


def _names_as_a_module(file: str, modules: Modules) -> Iterator[str]:
    """Its stem, and each dotted name that begins outside a package."""
    parts = (stem := stem_of(file)).split("/")
    yield stem
    for start in range(len(parts)):
        if not start or not modules.file_of(posixpath.join(*parts[:start])):
            yield ".".join(parts[start:])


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
