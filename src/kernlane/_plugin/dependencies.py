"""Tells the recorder whom each piece of work is for, so that the run can make the map for ``--changed``."""

import itertools
import os
from collections.abc import Generator
from functools import partial
from types import ModuleType
from typing import Any

import pytest

from kernlane import _compat
from kernlane._coverage import recording
from kernlane._impact.watching.log import Kind
from kernlane._impact.watching.reads import Reads


class Owners:
    """A shared fixture is set up and torn down once, and that work counts for each test that uses it."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._live: dict[pytest.FixtureDef[Any], str] = {}
        self._interrupted: dict[pytest.FixtureDef[Any], str] = {}
        self._numbers = itertools.count()
        reads.become_pytest()

    def pytest_plugin_registered(self, plugin: object) -> None:
        if isinstance(plugin, ModuleType) and (file := self._reads.own_path(vars(plugin).get("__file__"))):
            self._reads.note(Kind.PLUGIN, file)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, object, object]:
        is_in_a_file = not isinstance(collector, pytest.Session | pytest.Directory)
        outer, self._reads.collected = self._reads.collected, str(collector.path) if is_in_a_file else ""
        try:
            return (yield)
        finally:
            self._reads.collected = outer

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """It wraps the checkpoint after each test, which has the lines logged."""
        outer = self._reads.serve(item.nodeid)
        self._reads.note(Kind.TEST, item.nodeid, str(item.path))
        recording.report_lines_again()
        try:
            return (yield)
        finally:
            self._reads.resume(outer)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> Generator[None, object, object]:
        if request.scope == "function":
            return (yield)
        recording.flush()
        outer = self._reads.serve(f"set-up {next(self._numbers)} in process {os.getpid()}")
        self._live[fixturedef], known = self._reads.owner, set(request.fixturenames)
        try:
            return (yield)
        finally:
            self._note_fixtures({*request.fixturenames} - known)
            recording.flush()
            self._reads.resume(outer)
            fixturedef.addfinalizer(partial(self._begin_teardown, fixturedef))

    def _begin_teardown(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        """The test that happens to be last may be none of the fixture's."""
        recording.flush()
        self._interrupted[fixturedef] = self._reads.resume(self._live.pop(fixturedef))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if outer := self._interrupted.pop(fixturedef, None):
            recording.flush()
            self._reads.resume(outer)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        self._note_fixtures({*getattr(item, "fixturenames", ()), *_compat.fixtures_requested_by(item)})
        return (yield)

    def _note_fixtures(self, names: set[str]) -> None:
        for fixture, owner in self._live.items():
            if fixture.argname in names:
                self._reads.note(Kind.FIXTURE, owner)
