"""Follows a name in the project's Python to the definitions that it may stand for."""

import ast
import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from kernlane._impact.nodes import EXPOSED, IMPORTS, NATIVE, SIZE, SUBCLASSES, Node, Part, module_named
from kernlane._impact.source.functions import Function
from kernlane._impact.source.modules import Modules
from kernlane._impact.source.outline import Outline, Statement
from kernlane._impact.source.steps import Chain, Import, Step, chain_of
from kernlane._os.log import log
from kernlane._util.syntax import shared_tree

_REACH_NATIVE_CODE = {"CDLL", "PyDLL", "cdll", "dlopen", "load_library", "load_module"}
_REACH_EVERY_GLOBAL = {("globals",), ("eval",), ("exec",), ("sys", "modules")}
_DOTTED = re.compile(r"\w+(\.\w+)+")
_SELF = ("self", "cls", "super")


class Names:
    """Every answer is made of the `Part.HEAD` of definitions, and includes the imports on the way to them."""

    def __init__(self, root: Path, modules: Modules, loaded: Collection[str], collected: Collection[str]) -> None:
        """`collected` are the test files and the plugins."""
        self._collected = collected
        self._root, self._modules, self._loaded = root, modules, loaded
        self.outline = functools.cache(self._read)
        self.find = functools.cache(self._find)
        self.family = functools.cache(self._family)
        self._in_steps: dict[Step, dict[Chain, frozenset[Node]]] = {}

    def statements(self, node: Node) -> list[Statement]:
        return self.outline(node.file).by_name.get(node.name, []) if node.name and node.part is not Part.EXISTS else []

    def functions(self, node: Node) -> list[Function]:
        """A name may be defined more than once, as in the branches of an ``if``."""
        return [function for each in self.statements(node) if (function := each.function)]

    def is_a_class(self, node: Node) -> bool:
        return any(isinstance(each.node, ast.ClassDef) for each in self.statements(node))

    def is_defined(self, node: Node) -> bool:
        """By its own file. A name may be imported too, as under ``try``."""
        return any(not each.imports for each in self.statements(node))

    def is_imported(self, node: Node) -> bool:
        return any(each.imports for each in self.statements(node))

    def is_a_variable(self, node: Node) -> bool:
        return any(isinstance(each.node, ast.Assign | ast.AnnAssign) for each in self.statements(node)) and (
            not self.is_a_class(node)
        )

    def is_a_module(self, file: str, chain: Chain, function: Function) -> bool:
        """If so, ``chain.add(x)`` calls a function, and adds to no container."""
        if chain[1:] or chain[0] in function.bound or chain[0] in function.imports:
            return False
        if any(map(self.is_defined, self.find(file, chain))):
            return False
        statements = self.statements(Node(file, chain[0]))
        sources = [source for each in statements for name, source in each.imports if name == chain[0]]
        return bool(sources) and all(
            not source.member
            or any(self._modules.exists(f"{stem}/{source.member}") for stem in self._modules.stems(source, file))
            for source in sources
        )

    def remembers(self, node: Node) -> bool:
        """Whether it is a function that may give a result from an earlier call."""
        places = ((place, each) for each in self.functions(node) for place in each.memories)
        return any(not self.is_a_module(node.file, place, function) for place, function in places)

    def members(self, kind: Node, names: Collection[str] | None = None) -> list[Node]:
        """The methods of the class and of its bases, or those of them that have these names."""
        return [
            Node(each.file, member)
            for each in self.family(kind)
            for member in self.outline(each.file).members_of(each.name)
            if names is None or member.rpartition(".")[2] in names
        ]

    def in_step(self, owner: Node, step: Step, function: Function | None = None) -> dict[Chain, frozenset[Node]]:
        """What each chain of a step of `owner` stands for. The empty chain has what the step uses in other ways."""
        if step not in self._in_steps:
            found = {chain: self._in_scope(owner, chain, step, function) for chain in step.chains | step.stores}
            for chain in step.stores - step.chains:  # As in `module.update()`, which is no use of the whole module.
                found[chain] = frozenset(node for node in found[chain] if node.name != EXPOSED)
            signs = set(self._signs(owner.file, step, function.locals if function else ()))
            if step.mocks_by_spec:
                signs.update(member for some in found.values() for node in some for member in self.members(node))
            self._in_steps[step] = found | {(): frozenset(signs)}
        return self._in_steps[step]

    def module(self, name: str, importer: str = "") -> set[Node]:
        """For code that holds the module itself."""
        found = {module_named(name)}
        for stem in self._modules.stems(Import(0, name), importer):
            self._in_module(stem, (), found, set())
        return found

    def needed_to_import(self, sources: Iterable[Import], importer: str) -> Iterator[Node]:
        """All that must exist. A module that collecting imports anyway fails the run by itself, so it is left out."""
        for source in sources:
            self._imported(source, importer, (), found := set[Node](), set())
            yield from _existence_of(found)
            yield from (Node(file, IMPORTS) for file in self._modules.loaded_by([source], importer) & self.fragile)

    @functools.cached_property
    def fragile(self) -> set[str]:
        """The modules whose import could fail with no error in collecting: inside a function, or under a ``try``."""
        sturdy = [*self._collected]
        found = set(sturdy)
        for file in sturdy:
            statements = (each for each in self.outline(file).statements if not each.may_be_caught)
            imported = self._modules.loaded_by((source for each in statements for _, source in each.imports), file)
            sturdy += (new := imported.intersection(self._loaded) - found)
            found |= new
        return set(self._loaded) - found

    def _in_scope(self, owner: Node, chain: Chain, step: Step, function: Function | None) -> frozenset[Node]:
        root, kind = chain[0], Node(owner.file, owner.name.rpartition(".")[0])
        found: set[Node] = set()
        if function and root in function.imports:
            for source in function.imports[root]:
                self._imported(source, owner.file, chain[1:], found, set())
        elif function and root in _SELF and kind.name:
            found.update(self.members(kind, step.attributes if root == "super" else chain[1:2]))
        elif function and root in function.locals:
            return frozenset()
        elif root in self.outline(owner.file).by_name or root not in (function or step).bound:
            found |= self.find(owner.file, chain)
        if not function:  # In the body of a class, its methods go by their bare names.
            found.update(node for each in (owner, kind) for node in self.members(each, chain[:1]))
        return frozenset(found)

    def _signs(self, file: str, step: Step, own: Collection[str]) -> Iterator[Node]:
        """`own` are the variables of its function, which may hide such names as ``globals``."""
        words, starts = step.words, {chain[:size] for chain in step.chains if chain[0] not in own for size in (1, 2)}
        yield from self.needed_to_import((source for _, source in step.imports), file)
        for top, *rest in (text.split(".") for text in step.texts if _DOTTED.fullmatch(text)):  # As for monkeypatch.
            found: set[Node] = set()
            for stem in self._modules.tops.get(top, ()):
                self._in_module(stem, tuple(rest), found, set())
            yield from _existence_of(found)
            if step.mocks_by_spec:
                yield from (each for node in found for each in (node, *self.members(node)))
        if words & _REACH_NATIVE_CODE or ("torch", "ops") in starts:
            yield NATIVE
        if "__subclasses__" in words:
            yield SUBCLASSES
        if "KERNLANE_SIZE" in step.texts:
            yield SIZE
        if starts & _REACH_EVERY_GLOBAL:
            yield Node(file, EXPOSED)
        if ("sys", "modules") in starts:
            yield from (node for text in step.texts for node in self.module(text, file))

    def _find(self, file: str, chain: Chain) -> frozenset[Node]:
        self._in_file(file, chain, found := set[Node](), set())
        return frozenset(found)

    def _in_file(self, file: str, chain: Chain, found: set[Node], seen: set[tuple[str, Chain]]) -> bool:
        """Whether the file has the name. If not, it counts all the same, since an edit may define it."""
        if (file, chain) in seen:
            return False
        seen.add((file, chain))
        found.add(node := Node(file, chain[0]))
        is_there = False
        for statement in self.statements(node):
            is_there |= not statement.imports
            for source in (source for name, source in statement.imports if name == chain[0]):
                is_there |= self._imported(source, file, chain[1:], found, seen)
        if chain[1:] and self.is_a_class(node):
            found.update(self.members(node, chain[1:2]))
        found.add(star := Node(file, "*"))
        for source in (source for statement in self.statements(star) for _, source in statement.imports):
            for other in filter(None, map(self._modules.file_of, self._modules.stems(source, file))):
                found.add(Node(other, "__all__"))
                is_there |= self._in_file(other, chain, found, seen)
        return is_there

    def _imported(self, source: Import, file: str, rest: Chain, found: set[Node], seen: set[tuple[str, Chain]]) -> bool:
        chain = (source.member, *rest) if source.member else rest
        if source.module.partition(".")[0] == "kernlane" and not source.level:
            found.add(SIZE)
        if not (stems := self._modules.stems(source, file)):
            found.add(module_named(source.module.partition(".")[0]))
        return any([self._in_module(stem, chain, found, seen) for stem in stems]) or not stems  # noqa: C419

    def _in_module(self, stem: str, chain: Chain, found: set[Node], seen: set[tuple[str, Chain]]) -> bool:
        file = self._modules.file_of(stem)
        if stem in self._modules.extensions:
            found.add(NATIVE)
            return True
        if not file or not chain:
            found.add(Node(file, EXPOSED) if file else module_named(stem))
        if not chain or (file and (file, chain) in seen and not self._modules.exists(f"{stem}/{chain[0]}")):
            return True
        is_there = bool(file and self._in_file(file, chain, found, seen))
        inner = posixpath.normpath(f"{stem}/{chain[0]}")
        if self._modules.exists(inner) and (chain[1:] or not is_there):
            is_there |= self._in_module(inner, chain[1:], found, seen)
        if file and not is_there and not chain[0].startswith("__"):
            found.update((module_named(inner), Node(file, "__getattr__")))
            for other in self._definers.get(chain[0], ()):  # The module makes the name as it runs.
                self._in_file(other, chain, found, seen)
        return is_there

    @functools.cached_property
    def _definers(self) -> dict[str, list[str]]:
        definers: dict[str, list[str]] = defaultdict(list)
        for file in self._loaded:
            for name, statements in self.outline(file).by_name.items():
                definers[name] += [file] * (not statements[0].imports)
        return definers

    def _family(self, kind: Node) -> list[Node]:
        family = [kind] if self.is_a_class(kind) else []
        for each in family:
            for base in _bases(self.statements(each)):
                self._bases_in(each.file, base, found := set[Node]())
                family += [node for node in sorted(found) if self.is_a_class(node) and node not in family]
        return family

    def _bases_in(self, file: str, base: Chain, found: set[Node]) -> None:
        if len(base) == 1 or not self.is_a_class(Node(file, base[0])):  # `Outer.Inner` would ask for a family.
            found |= self.find(file, base)

    def _read(self, file: str) -> Outline:
        try:
            if file.endswith(".py"):
                return Outline(shared_tree(self._root / file))
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            log.info("the dependency map takes no names from %s: %s", file, error)
        return Outline(ast.Module([], []))


def _existence_of(found: set[Node]) -> Iterator[Node]:
    for node in found - {NATIVE, SIZE}:
        if node.name != EXPOSED:
            yield node if node.file.startswith("<") else node.its(Part.EXISTS)


def _bases(statements: Iterable[Statement]) -> list[Chain]:
    return [chain for each in statements for base in getattr(each.node, "bases", ()) if (chain := chain_of(base))]
