"""Seeds Python, NumPy and torch, so that a test's inputs depend on neither its worker nor the order.

Where a conftest, a test file or a shared fixture has seeded a generator, its tests start from the state that it left.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from collections.abc import Generator as Wrapper
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

import pytest

from kernlane._model.request import RunRequest
from kernlane._plugin.generators import Generator, Torch, Twister
from kernlane._util.post_import import when_imported

__tracebackhide__ = True
IN_ORDER = pytest.StashKey[bool]()
"""Set on a test that keeps its order with others in one process."""
_States = dict[Generator, Any]


class Seeding:
    """Seeds come before the test's own fixtures, so a seed that the test or such a fixture sets still stands."""

    def __init__(self, request: RunRequest) -> None:
        self._seed = request.seed
        self._has_whole_files = request.workers in (0, 1) or request.isolate == "file"
        self._current = self._seed_for("")
        self._generators: list[Generator] = []
        self._before: _States = {}
        """Each generator's state when the suite's code last got its turn."""
        self._of_paths: dict[Path, _States] = {}
        """What the conftests, under their folders, and the test files have seeded."""
        self._of_fixtures: dict[str, _States] = {}
        self._item: pytest.Item | None = None
        self._flows_on = False
        """Whether the test draws on from where the one before it stopped, as under plain pytest."""
        self._adopt(Twister, random)
        when_imported("numpy.random", partial(self._adopt, Twister))
        when_imported("torch", partial(self._adopt, Torch))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        self._of_paths[Path("/")] = self._seeded()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper[None, object, object]:
        """Random parameters then have the same ids in every worker. Collecting a folder imports its conftest."""
        if not isinstance(collector, pytest.File | pytest.Directory) or self._item:
            return (yield)
        inherited = self._standing(collector.path.parent, ()) if isinstance(collector, pytest.File) else {}
        with self._turn(collector.nodeid, inherited, self._of_paths.setdefault(collector.path, {})):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper[None, object, object]:
        is_in_order = self._has_whole_files or item.stash.get(IN_ORDER, False)
        self._flows_on = is_in_order and self._item not in (None, item) and self._item.path == item.path
        self._item = item
        self._begin_the_test(item)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> Wrapper[None, object, object]:
        """A shared fixture is set up by whichever test comes first, so it gets a seed of its own."""
        if request.scope == "function" or not (item := self._item):
            return (yield)
        name = f"{request.node.nodeid} {fixturedef.argname} {getattr(request, 'param_index', 0)}"
        is_wide = request.scope in ("session", "package")
        self._of_fixtures.pop(fixturedef.argname, None)
        standing = self._standing(request.node.path if is_wide else item.path, getattr(item, "fixturenames", ()))
        own: _States = {}
        try:
            with self._turn(name, standing, own):
                return (yield)
        finally:
            self._of_fixtures[fixturedef.argname] = own
            self._begin_the_test(item)

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef.scope != "function":
            self._of_fixtures.pop(fixturedef.argname, None)

    def _begin_the_test(self, item: pytest.Item) -> None:
        """The cases of a function must not all draw the same numbers, so only its first starts right at that state."""
        is_a_later_case = any(getattr(getattr(item, "callspec", None), "indices", {}).values())
        standing = self._standing(item.path, getattr(item, "fixturenames", ()))
        self._start(item.nodeid, standing, vary=is_a_later_case)

    def _standing(self, path: Path, fixtures: Iterable[str]) -> _States:
        """The states that the suite has chosen. The nearest file's, and then the latest fixture's, counts."""
        sources = (
            [self._of_paths.get(each, {}) for each in (*reversed(path.parents), path)]
            if any(self._of_paths.values())
            else []
        )
        sources += (states for name, states in self._of_fixtures.items() if states and name in fixtures)
        return {generator: state for states in sources for generator, state in states.items()}

    @contextmanager
    def _turn(self, name: str, standing: _States, seeded: _States) -> Iterator[None]:
        """For an import or a shared fixture. Afterwards `seeded` has the states that its tests are to start from."""
        self._start(name, standing, vary=False)
        self._before = {generator: generator.state() for generator in self._generators}
        try:
            yield
        finally:
            seeded |= {generator: generator.state() for generator in standing} | self._seeded()

    def _seeded(self) -> _States:
        states = {generator: generator.state() for generator in self._before}
        return {each: state for each, state in states.items() if each.was_seeded(self._before[each], state)}

    def _start(self, name: str, standing: _States, *, vary: bool) -> None:
        self._current = self._seed_for(name)
        for generator in self._generators:
            if generator not in standing:
                generator.seed(self._current)
            elif not self._flows_on:
                generator.resume(standing[generator], self._current if vary else 0)

    def _adopt(self, kind: Callable[[ModuleType], Generator], module: ModuleType) -> None:
        """Whichever test is first to import a library finds it seeded like the later ones."""
        self._generators.append(generator := kind(module))
        generator.seed(self._current)
        self._before[generator] = generator.state()

    def _seed_for(self, name: str) -> int:
        return crc32(f"{self._seed} {name}".encode(errors="backslashreplace"))
