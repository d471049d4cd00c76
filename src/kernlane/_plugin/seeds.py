"""Seeds Python, NumPy and torch, so that a test's inputs depend on neither its worker nor the order.

Where a conftest, a test file or a shared fixture has seeded a generator, its first test starts from the state that it
left. The others start further along, each at a place of its own, unless they run in order and simply draw on.
"""

import random
from collections.abc import Callable, Iterable, Mapping
from collections.abc import Generator as Wrapper
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple
from zlib import crc32

import pytest

from kernlane._model.request import RunRequest
from kernlane._plugin.generators import Generator, Torch, Twister
from kernlane._plugin.selection.groups import CHAIN
from kernlane._util.post_import import when_imported

__tracebackhide__ = True
_Node = pytest.Item | pytest.Collector


class _Chosen(NamedTuple):
    """A state that the suite has put a generator in, for the tests below `owner`."""

    state: Any
    owner: _Node


_Standing = Mapping[Generator, _Chosen]


class Seeding:
    """Seeds come before the test's own fixtures, so a seed that the test or such a fixture sets still stands."""

    def __init__(self, request: RunRequest) -> None:
        self._seed = request.seed
        self._has_whole_files = request.workers in (0, 1) or request.isolate == "file"
        self._current = self._seed_for("")
        self._before: dict[Generator, Any] = {}
        """Each generator, with its state when the suite's code last got its turn."""
        self._of_nodes: dict[_Node, _Standing] = {}
        self._of_fixtures: dict[str, _Standing] = {}
        self._firsts: set[_Node] = set()
        """Each collector's first child, whichever tests are selected."""
        self._item: pytest.Item | None = None
        self._draws_on = False
        self._adopt(Twister, random)
        when_imported("numpy.random", partial(self._adopt, Twister))
        when_imported("torch", partial(self._adopt, Torch))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        self._of_nodes[session] = self._chosen(session, {})

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Wrapper[None, object, object]:
        """For what this hook and the others after the last import have seeded."""
        outcome = yield
        self._of_nodes[session] = {**self._of_nodes.get(session, {}), **self._chosen(session, {})}
        return outcome

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper[None, Any, Any]:
        """Random parameters then have the same ids in every worker. Collecting a folder imports its conftest."""
        if imports := isinstance(collector, pytest.File | pytest.Directory) and not self._item:
            standing = self._standing(collector, ()) if isinstance(collector, pytest.File) else {}
            self._start(collector, collector.nodeid, standing)
            self._before = self._states()
        report = yield
        if imports:
            self._of_nodes[collector] = self._chosen(collector, standing) or self._of_nodes.get(collector, {})
            self._before = self._states()
        children = getattr(report, "result", ()) if collector.parent else ()  # The session's are what was selected.
        self._firsts.update([child for child in children if "test" in child.name.lower()][:1] or children[:1])
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper[None, object, object]:
        last, self._item = self._item, item
        is_in_order = self._has_whole_files or bool(item.stash.get(CHAIN, None))
        self._draws_on = is_in_order and last is not None and last is not item and last.path == item.path
        self._start(item, item.nodeid, self._standing(item, getattr(item, "fixturenames", ())))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> Wrapper[None, object, object]:
        """A shared fixture is set up by whichever test comes first, so it gets a seed of its own."""
        if request.scope == "function" or not (item := self._item):
            return (yield)
        name, tests_own = (
            f"{request.node.nodeid} {fixturedef.argname} {getattr(request, 'param_index', 0)}",
            self._states(),
        )
        self._of_fixtures.pop(fixturedef.argname, None)
        standing = self._standing(request.node, getattr(item, "fixturenames", ()))
        self._start(request.node, name, standing)
        self._before = before = self._states()
        try:
            return (yield)
        finally:
            self._before = before  # It may have asked for another fixture.
            own = self._of_fixtures[fixturedef.argname] = self._chosen(request.node, standing)
            self._current = self._seed_for(item.nodeid)
            for generator in self._before:
                if generator in own:
                    self._resume(generator, own[generator], item)
                elif generator in tests_own:
                    generator.resume(tests_own[generator], 0)
                else:
                    generator.seed(self._current)

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef.scope != "function":
            self._of_fixtures.pop(fixturedef.argname, None)

    def _standing(self, node: _Node, fixtures: Iterable[str]) -> _Standing:
        """The nearest file's choice counts, and then the latest fixture's."""
        sources = [self._of_nodes.get(each, {}) for each in node.listchain()]  # type: ignore[call-overload]
        sources += (chosen for name, chosen in self._of_fixtures.items() if chosen and name in fixtures)
        return {generator: chosen for source in sources for generator, chosen in source.items()}

    def _chosen(self, owner: _Node, standing: _Standing) -> _Standing:
        """Of the generators that the suite has seeded in this turn, or had seeded before and has now drawn from."""
        return {
            generator: _Chosen(state, owner)
            for generator, state in self._states().items()
            if (generator.has_moved if generator in standing else generator.was_seeded)(self._before[generator], state)
        }

    def _states(self) -> dict[Generator, Any]:
        return {generator: generator.state() for generator in self._before}

    def _start(self, node: _Node, name: str, standing: _Standing) -> None:
        self._current = self._seed_for(name)
        for generator in self._before:
            if generator in standing:
                self._resume(generator, standing[generator], node)
            else:
                generator.seed(self._current)

    def _resume(self, generator: Generator, chosen: _Chosen, node: _Node) -> None:
        if not self._draws_on:
            chain = node.listchain()
            between = chain[chain.index(chosen.owner) + 1 :] if chosen.owner in chain else ()
            is_first = all(each in self._firsts or each.parent is each.session for each in between)
            generator.resume(chosen.state, 0 if is_first else self._current)

    def _adopt(self, kind: Callable[[ModuleType], Generator], module: ModuleType) -> None:
        """Whichever test is first to import a library finds it seeded like the later ones."""
        (generator := kind(module)).seed(self._current)
        self._before[generator] = generator.state()

    def _seed_for(self, name: str) -> int:
        return crc32(f"{self._seed} {name}".encode(errors="backslashreplace"))
