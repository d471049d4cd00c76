"""Charges what goes wrong in the teardown of a shared fixture to that fixture, under an id of its own.

pytest charges it to whichever test ends the fixture's scope. A retry or an xfail marker of that test would erase it.
"""

import inspect
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pytest
from msgspec import structs

from kernlane import _compat
from kernlane._model.results import TEARDOWN, Outcome, Verdict
from kernlane._plan import Role
from kernlane._plugin.device.faults import DeviceGuard
from kernlane._plugin.output import OutputCap
from kernlane._plugin.verdicts import judge_test
from kernlane._state.journal import Journal
from kernlane._util.installed import is_installed
from kernlane._util.unmocked import os

__tracebackhide__ = True
_MADE_BY_PYTEST = ("_xunit_", "_unittest_")


class Listener(Protocol):
    takes_errors_over: bool
    """Whether pytest should no longer report a fixture's error as a test's."""

    def tearing_down(self, fixture: Verdict | None) -> None:
        """`fixture` is to blame for a crash or a hang from now on, or with ``None``, no fixture is."""

    def failed(self, fixture: Verdict) -> None: ...


class _Unpooled:
    """Without the pool, the fixture gets its entry, and pytest still reports the error as it always does."""

    takes_errors_over = False

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def tearing_down(self, fixture: Verdict | None) -> None:
        pass

    def failed(self, fixture: Verdict) -> None:
        self._journal.verdict(fixture)


@dataclass(frozen=True)
class _Instance:
    id: str
    node: pytest.Collector
    name: str | None
    since: int
    """The position, among this process's tests, of the one that set it up."""


class SharedTeardowns:
    def __init__(self, role: Role, guard: DeviceGuard, output: OutputCap, journal: Journal) -> None:
        self.listener: Listener = _Unpooled(journal)
        self._guard, self._output = guard, output
        # Made-up values fail assertions, which are judged with the test's own.
        self._not_ours = (pytest.skip.Exception, pytest.xfail.Exception, *[AssertionError] * bool(role.standin))
        self._tests: list[pytest.Item] = []
        self._since: dict[object, int] = {}
        """For each node that is set up, as for an `_Instance`."""
        self._requested: dict[pytest.Item, set[str]] = {}
        self._alive: dict[pytest.FixtureDef[Any], _Instance] = {}
        self._current: Verdict | None = None
        self._charged: BaseException | None = None
        self._pid = 0
        self._ruined_by_a_fixture = False
        _compat.wrap_fixture_teardowns(self._finish)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        for node in item.listchain():
            self._since.setdefault(node, len(self._tests))
        self._tests.append(item)
        self._pid = os.getpid()
        try:
            return (yield)
        finally:
            self._since.pop(item, None)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> Generator[None, object, object]:
        if request.scope != "function" and self._tests:
            name = request.scope if fixturedef.argname.startswith(_MADE_BY_PYTEST) else fixturedef.argname
            is_the_session = isinstance(request.node, pytest.Session)
            place = _home_of(fixturedef, request.config.rootpath) if is_the_session else request.node.nodeid
            since = len(self._tests) - 1
            self._alive[fixturedef] = _Instance(f"{place}::{name}{TEARDOWN}", request.node, fixturedef.argname, since)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if names := _compat.fixtures_requested_by(item):
            self._requested[item] = names

    def tear_down_for(self, following: pytest.Item | None) -> None:
        """Finish what `following` does not share with the last test, finalizers that belong to no fixture included."""
        session, kept = self._tests[-1].session, following.listchain() if following else ()
        for node in reversed([node for node in _compat.nodes_set_up(session) if node not in kept]):
            place = "session" if node is session else node.nodeid
            rest = _Instance(f"{place}::finalizers{TEARDOWN}", node, None, self._since.pop(node, len(self._tests) - 1))
            self._charge(rest, partial(_compat.tear_down_for, session, node.parent))

    def _finish(self, fixturedef: pytest.FixtureDef[Any], finish: Callable[[], None]) -> None:
        if instance := self._alive.pop(fixturedef, None):
            self._charge(instance, finish)
        else:
            finish()

    def _charge(self, instance: _Instance, tear_down: Callable[[], None]) -> None:
        """Once a test has ruined the device, what fails for that reason is the test's doing."""
        if os.getpid() != self._pid or (self._guard.sticky_error() and not self._ruined_by_a_fixture):
            tear_down()
            return

        def guarded() -> None:
            with self._guard.apart(instance.node):
                tear_down()
                _compat.raise_late_exceptions(instance.node.config)  # As from the __del__ of the fixture's value.

        entry = Verdict(instance.id, Outcome.ERROR, runs_with=self._users_of(instance))
        outer, self._current, printed = self._current, entry, self._output.since_now()
        self._guard.settle(self._tests[-1])
        self.listener.tearing_down(entry)
        try:
            call = pytest.CallInfo.from_call(guarded, "teardown", (KeyboardInterrupt, pytest.exit.Exception))
        finally:
            self._current = outer
            self.listener.tearing_down(outer)
        self._ruined_by_a_fixture = bool(self._guard.sticky_error())
        if not call.excinfo:
            return
        error = call.excinfo.value
        if error is not self._charged and not isinstance(error, self._not_ours):
            self._charged = error
            report = pytest.TestReport.from_item_and_call(self._tests[-1], call)
            message, place = judge_test([report], ()).message, _place_in(call.excinfo, self._tests[-1].config.rootpath)
            self.listener.failed(structs.replace(entry, message=message, failed_at=place, output=printed()))
        if error is not self._charged or not self.listener.takes_errors_over:
            raise error

    def _users_of(self, instance: _Instance) -> tuple[str, ...]:
        """Any test below a node may have given it a finalizer."""
        if not instance.name:
            return tuple(test.nodeid for test in self._tests[instance.since :])
        first, *later = self._tests[instance.since :]
        used = ((test, (*getattr(test, "fixturenames", ()), *self._requested.get(test, ()))) for test in later)
        return first.nodeid, *(test.nodeid for test, names in used if instance.name in names)


def _place_in(excinfo: pytest.ExceptionInfo[BaseException], root: Path) -> tuple[str, int] | None:
    """The innermost line of the project's own."""
    places = [(Path(entry.path), entry.lineno + 1) for entry in excinfo.traceback]
    return next(((str(path.relative_to(root)), line) for path, line in reversed(places) if _is_in(root, path)), None)


def _is_in(root: Path, file: Path) -> bool:
    return file.is_relative_to(root) and not is_installed(file)


def _home_of(fixturedef: pytest.FixtureDef[Any], root: Path) -> str:
    """The file that defines a fixture, or outside the project, its module."""
    function = inspect.unwrap(fixturedef.func)
    file = Path(getattr(getattr(function, "__code__", None), "co_filename", ""))
    return str(file.relative_to(root)) if _is_in(root, file) else str(function.__module__)
