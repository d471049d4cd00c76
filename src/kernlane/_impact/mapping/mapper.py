"""Puts the graph of a run together."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from kernlane._impact.graph import Graph
from kernlane._impact.mapping.activity import Activity
from kernlane._impact.mapping.facts import Facts
from kernlane._impact.mapping.links import Links
from kernlane._impact.mapping.logs import Logs, Work
from kernlane._impact.mapping.names import Names
from kernlane._impact.mapping.uses import Uses
from kernlane._impact.mapping.writers import Writers
from kernlane._impact.nodes import (
    ANYTHING,
    CODE,
    EVERY_TEST,
    EXPOSED,
    FIXTURES,
    HOOKS,
    NATIVE,
    Node,
    Part,
    any_case_of,
    as_it_ran,
)
from kernlane._impact.source.includes import Includes
from kernlane._impact.source.modules import Modules
from kernlane._impact.source.outline import CHECKS, EFFECTS
from kernlane._impact.watching.log import PYTEST, SHARED
from kernlane._model.ctest import is_ctest
from kernlane._model.results import function_of


class NativeUse(Protocol):
    """What the processes of each owner used of the instrumented build."""

    def files(self, owner: str, symbols: Iterable[str]) -> set[Path]:
        """The sources and headers of the functions that ran, and of the `symbols` that ctypes looked up."""

    def opens_files(self, owner: str) -> bool: ...


@dataclass(frozen=True)
class Mapped:
    graph: Graph
    modules: Modules
    imports: dict[str, list[str]]
    """What each Python file that was loaded imports at its top level."""


class Mapper:
    """`files` are the project's. `lost` has the ids of the processes that died with lines unsaved."""

    def __init__(
        self, logs: Logs, root: Path, files: Collection[str], native: NativeUse | None, lost: Collection[str]
    ) -> None:
        self._logs, self._native, self._lost = logs, native, lost
        self._work = dict(logs.work)
        executed = {file for work in self._work.values() for file in work.executed}
        self._loaded = {file for file in executed | logs.beside_the_tests if _is_a_source(file)}
        self._modules = logs.modules()
        collected = {*logs.plugins, *(work.test[1] for work in self._work.values() if work.test)}
        self._names = names = Names(root, self._modules, self._loaded, collected & self._loaded)
        self._activity = Activity(names, self._work)
        tests = {node for work in self._work.values() if work.test for node in self._definition_of(*work.test)}
        includes = Includes(root, files)
        writers = Writers(names, self._activity, self._loaded, tests)
        self._links = Links(names, self._activity, writers, self._modules, includes)
        self._uses = Uses(names, self._activity, self._links)
        self._facts = Facts(logs, names, self._activity, self._links, includes)
        self._native_of_keepers: dict[Node, set[Node]] = defaultdict(set)

    def map(self) -> Mapped:
        observed = self._links.observed
        direct = {owner: self._direct(owner, work) for owner, work in self._work.items() if owner != PYTEST}
        observed[NATIVE] |= self._native_nodes(SHARED, self._work.get(PYTEST, Work()))
        observed[EVERY_TEST] |= {*direct.get(SHARED, ()), *self._of_every_test()}
        self._hold(self._work.get(PYTEST, Work()), in_a_test=False)
        roots: list[Node] = []
        for owner, work in self._work.items():
            if work.test:
                test, file = work.test
                nodes = {*self._with_fixtures(owner, direct), *self._given_by_pytest(test, file)}
                observed[as_it_ran(test)] |= nodes
                observed[any_case_of(function_of(test))] |= {self._links.whole(node) for node in nodes}
                roots += (as_it_ran(test), any_case_of(function_of(test)))
        graph = self._links.graph(roots)
        for keeper in self._native_of_keepers.keys() & _reaching(NATIVE, graph):
            graph[keeper] |= self._native_of_keepers[keeper]
        named = {str(node): set(map(str, needs)) for node, needs in graph.items()}
        return Mapped(Graph.of(named), self._modules, {file: self._imports_of(file) for file in sorted(self._loaded)})

    def _direct(self, owner: str, work: Work) -> set[Node]:
        use = self._uses.of(work)
        nodes = self._uses.dependencies(use, outlives_a_test=not work.test)
        nodes |= self._hold(work, in_a_test=True)
        if work.is_damaged or not work.processes.isdisjoint(self._lost):
            nodes.add(ANYTHING)
        if owner != SHARED and (native := self._native_nodes(owner, work)):
            # No stack tells which Python had the C++ run. So any that keeps results, and can call C++, may have.
            keepers = (each.its(Part.WHOLE) for each in use.ran if self._links.keeps(each))
            for keeper in (*keepers, *filter(self._facts.wraps, use.named)):
                self._native_of_keepers[keeper] |= native
            nodes |= {*native, NATIVE}
        return nodes

    def _hold(self, work: Work, *, in_a_test: bool) -> set[Node]:
        """Gives all that the facts stand for."""
        found = set()
        for fact in work.facts:
            found |= (nodes := self._facts.nodes(fact))
            for holder in self._facts.holders(fact, in_a_test=in_a_test):
                self._links.observed[holder] |= nodes
        return found

    def _native_nodes(self, owner: str, work: Work) -> set[Node]:
        if not self._native:
            return set()
        names = {name for path in self._native.files(owner, work.symbols) for name in self._logs.names_of(str(path))}
        nodes = {Node(name, CODE) for name in names if not name.startswith("..")}
        return nodes | ({ANYTHING} if self._native.opens_files(owner) else set())

    def _with_fixtures(self, owner: str, direct: Mapping[str, set[Node]]) -> Iterator[Node]:
        owners = [owner]
        for each in owners:
            yield from direct.get(each, ())
            owners += self._work.get(each, Work()).fixtures.difference(owners)

    def _definition_of(self, test: str, file: str) -> frozenset[Node]:
        chain = tuple(function_of(test).split("::")[1:])
        if not chain or not file.endswith(".py"):
            return frozenset()
        return self._names.find(file, chain) | {Node(file, ".".join(chain))}

    def _given_by_pytest(self, test: str, file: str) -> Iterator[Node]:
        yield EVERY_TEST
        yield from (definition := self._definition_of(test, file))
        if is_ctest(test):
            yield ANYTHING
        elif not file.endswith(".py"):
            yield Node(file)
        elif not any(map(self._names.functions, definition)):  # Such as a doctest.
            yield from (Node(file, CODE), Node(file, EXPOSED))
        yield from (Node(file, FIXTURES), Node(file, HOOKS), Node(file, CHECKS))
        for plugin in self._logs.plugins:
            folder, name = posixpath.split(plugin)
            if name != "conftest.py" or not folder or file.startswith(f"{folder}/") or not file.endswith(".py"):
                yield from (Node(plugin, FIXTURES), Node(plugin, CHECKS))

    def _of_every_test(self) -> Iterator[Node]:
        """All tests share a process with whatever any of them imports."""
        imported = self._work.get(PYTEST, Work()).executed | self._logs.beside_the_tests
        yield from (Node(file, EFFECTS) for file in imported & self._loaded)
        yield from (Node(plugin, HOOKS) for plugin in self._logs.plugins)
        for function, places in self._activity.at_import.items():
            yield function.its(Part.OUTWARD)
            for _, step, body in places:
                found = self._names.in_step(function, step, body)
                for chain in body.outward(step) if body else ():
                    if not any(map(self._names.is_defined, found.get(chain, ()))):
                        yield function

    def _imports_of(self, file: str) -> list[str]:
        sources = (source for each in self._names.outline(file).statements for _, source in each.imports)
        return sorted(self._modules.loaded_by(sources, file) - {file})


def _is_a_source(file: str) -> bool:
    return file.endswith(".py") and not file.startswith(("../", ".kernlane/"))


def _reaching(target: Node, graph: Mapping[Node, set[Node]]) -> set[Node]:
    users = defaultdict(list)
    for node, needs in graph.items():
        for need in needs:
            users[need].append(node)
    found, queue = {target}, [target]
    for node in queue:
        queue += (new := set(users[node]) - found)
        found |= new
    return found
