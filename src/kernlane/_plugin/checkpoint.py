"""After each test, records what a later crash would take with it: coverage, and which code was loaded."""

import sys
from collections.abc import Generator

import pytest

from kernlane._build.imports import loaded_copies, places_of
from kernlane._coverage import recording
from kernlane._plan import Plan
from kernlane._state.journal import Journal


class Checkpoints:
    def __init__(self, plan: Plan, journal: Journal) -> None:
        self._libraries, self._own_modules = plan.libraries, plan.own_modules
        self._root, self._journal = plan.project.root, journal
        self._loaded: set[tuple[str, str]] = set()
        self._imported: set[tuple[str, str]] = set()
        self._modules = 0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with recording.saved("collection"):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with recording.saved(item.nodeid):
            ran = yield
        if len(sys.modules) != self._modules:  # Reading the memory map takes a millisecond.
            self._record_libraries()
        return ran

    def pytest_sessionfinish(self) -> None:
        self._record_libraries()

    def _record_libraries(self) -> None:
        self._modules = len(sys.modules)
        for copy in loaded_copies(self._libraries) - self._loaded if self._libraries else ():
            self._loaded.add(copy)
            self._journal.native_module(*copy)
        for place in () if self._own_modules is None else places_of(self._own_modules, self._root) - self._imported:
            self._imported.add(place)
            self._journal.imported(*place)
