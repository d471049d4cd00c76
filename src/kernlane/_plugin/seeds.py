"""Seeds Python, NumPy and torch, so that a test's inputs depend on neither its worker nor the order."""

import functools
import random
import zlib
from collections.abc import Callable, Generator
from types import ModuleType
from typing import Any

import pytest

from kernlane._util.post_import import when_imported

__tracebackhide__ = True

_SEED_FUNCTIONS = {"numpy.random": "seed", "torch": "manual_seed"}


class Seeding:
    """Seeds come before the test's own fixtures, so a seed that the test or such a fixture sets still stands."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._test = ""
        self._current = 0
        self._seeders: list[Callable[[int], object]] = [random.seed]
        for module, function in _SEED_FUNCTIONS.items():
            when_imported(module, functools.partial(self._adopt, function))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        """Random parameters then have the same ids in every worker."""
        if isinstance(collector, pytest.File):
            self._reseed(collector.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._test = item.nodeid
        self._reseed(self._test)
        yield

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """A shared fixture is set up by whichever test comes first, so it gets a seed of its own."""
        if request.scope == "function":
            return (yield)
        self._reseed(f"{request.node.nodeid} {fixturedef.argname} {getattr(request, 'param_index', 0)}")
        try:
            return (yield)
        finally:
            self._reseed(self._test)

    def _adopt(self, function: str, module: ModuleType) -> None:
        """Whichever test is first to import a library finds it seeded like the later ones."""
        self._seeders.append(getattr(module, function))
        self._seeders[-1](self._current)

    def _reseed(self, name: str) -> None:
        self._current = zlib.crc32(f"{self._seed} {name}".encode(errors="backslashreplace"))
        for seed in self._seeders:
            seed(self._current)
