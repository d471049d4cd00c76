"""Names the test that leaves the process changed, and keeps that change from the tests which it was never meant for.

Under plain pytest a change reaches only the tests after it. Here any test may come next, so a worker puts things back
unless the next test is a later one of the same file. What a shared fixture has set stands while the fixture lives.

A library or a hook may set a variable only once, and count on it from then on. Only a fresh process undoes that.
"""

import sys
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import FrameType, ModuleType
from typing import Any

import pytest

from kernlane import _compat
from kernlane._impact.watching.log import OWNER
from kernlane._jits.description import Setting
from kernlane._jits.libraries import JITS
from kernlane._os.log import log
from kernlane._plugin.selection.groups import CHAIN
from kernlane._util.audit import listen
from kernlane._util.installed import is_installed
from kernlane._util.post_import import when_imported
from kernlane._util.unmocked import os

__tracebackhide__ = True
LEFT_BEHIND = "kernlane_left_behind"
"""The attribute of a teardown's report."""
_State = dict[Setting, object]


class Leaks:
    def __init__(self) -> None:
        self._clean: _State = {}
        """As collecting, and the shared fixtures that are alive, have left it."""
        self._leaked: _State = {}
        """What differed from that when the last test ended."""
        self._replaced: dict[pytest.FixtureDef[Any], _State] = {}
        """For each shared fixture, the clean values from before it."""
        self._released: dict[Setting, str] = {}
        self._variables: dict[bytes, Setting] = {}
        self._set_once: dict[Setting, pytest.Item | None] = {}
        """Variables that only code outside the tests has set, and in which test."""
        self._is_in_a_fixture = False
        self._last: pytest.Item | None = None
        self._positions: dict[pytest.Item, int] = {}

    def are_beyond_undoing(self) -> bool:
        return not self._set_once.keys().isdisjoint(self._leaked)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._last:
            self._begin()
        elif self._leaked and _compat.is_a_worker(item.config) and not self._comes_after(self._last, item):
            self._put_back({each: value for each, value in self._clean.items() if each not in self._set_once})
            self._leaked = self._changes()
        self._last = item
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> Generator[None, object, object]:
        outer, self._is_in_a_fixture = self._is_in_a_fixture, True
        try:
            return (yield) if request.scope == "function" else (yield from self._set_up_shared(fixturedef, request))
        finally:
            self._is_in_a_fixture = outer

    def _set_up_shared(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> Generator[None, object, object]:
        # One that serves other files too must not be made with what this file's tests have left.
        is_wide = request.scope in ("session", "package") and _compat.is_a_worker(request.config)
        hidden = {setting: self._clean[setting] for setting in self._leaked.keys() - self._set_once} if is_wide else {}
        self._put_back(hidden)
        before = self._clean | self._changes()
        try:
            return (yield)
        finally:
            now = self._clean | self._changes()
            own = {
                setting: now[setting] for setting in now if now[setting] != before.get(setting, self._clean[setting])
            }
            self._replaced[fixturedef] = {setting: self._clean[setting] for setting in own}
            self._clean |= own
            self._put_back({setting: self._leaked[setting] for setting in hidden if setting not in own})

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef not in self._replaced:
            return
        later = list(self._replaced.values())[list(self._replaced).index(fixturedef) + 1 :]
        for setting, value in self._replaced.pop(fixturedef).items():
            # A fixture that has set it since, and lives on, keeps it.
            next((each for each in later if setting in each), self._clean)[setting] = value
            self._released[setting] = f" (by the fixture {fixturedef.argname})"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown":
            earlier, self._leaked = self._leaked, self._changes()
            names = [
                setting.name + self._released.get(setting, "")
                for setting, value in self._leaked.items()
                if not setting.same(value, self._clean[setting]) and (setting, value) not in earlier.items()
            ]
            self._released.clear()
            if names:
                setattr(report, LEFT_BEHIND, list(dict.fromkeys(names)))
        return report

    def _begin(self) -> None:
        self._watch([Setting("the working folder", _working_folder, os.chdir)])
        listen(["os.putenv", "os.unsetenv"], self._hear_of_a_variable)
        for jit in JITS:
            if jit.settings:
                when_imported(jit.name, partial(self._watch_library, jit.settings))

    def _watch_library(self, settings: Callable[[ModuleType], Iterable[Setting]], module: ModuleType) -> None:
        self._watch(settings(module))

    def _watch(self, settings: Iterable[Setting]) -> None:
        self._clean |= {setting: setting.get() for setting in settings}

    def _hear_of_a_variable(self, _event: str, args: tuple[Any, ...]) -> None:
        """It is about to change."""
        if args[0] in (b"PYTEST_CURRENT_TEST", OWNER.encode()) or not self._last:
            return
        if setting := self._variables.get(args[0]):
            if self._set_once.get(setting, self._last) is not self._last:
                del self._set_once[setting]
        elif (writer := _writer_in(sys._getframe(2))) is not None:
            name = os.fsdecode(args[0])
            setting = Setting(f"the variable {name}", partial(os.environ.get, name), partial(_set_variable, name))
            self._variables[args[0]] = setting
            self._watch([setting])
            if writer not in ("", str(self._last.path)) and not (
                self._is_in_a_fixture and writer.endswith("conftest.py")
            ):
                self._set_once[setting] = self._last

    def _changes(self) -> _State:
        return {setting: now for setting, clean in list(self._clean.items()) if (now := setting.get()) != clean}

    def _put_back(self, values: Mapping[Setting, object]) -> None:
        for setting, value in list(values.items()):
            try:
                if setting.get() != value:
                    setting.set(value)
            except Exception as error:  # As when the folder has gone. It is still reported as left behind.
                log.info("%s can't be put back: %r", setting.name, error)

    def _comes_after(self, earlier: pytest.Item, item: pytest.Item) -> bool:
        if (chain := item.stash.get(CHAIN, None)) and chain == earlier.stash.get(CHAIN, None):
            return True
        self._positions = self._positions or {each: position for position, each in enumerate(item.session.items)}
        return earlier.path == item.path and self._positions.get(earlier, 0) < self._positions.get(item, 0)


def _working_folder() -> str | None:
    with suppress(FileNotFoundError):
        return os.getcwd()
    return None


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        del os.environ[name]
    else:
        os.environ[name] = value


def _writer_in(frame: FrameType | None) -> str | None:
    """The file that sets a variable, or nothing for pytest. ``None`` for an import or an installed package.

    What those set is no test's doing, and stays.
    """
    packages, files = [], []
    while frame:
        packages.append(package := str(frame.f_globals.get("__name__")).partition(".")[0])
        if package not in sys.stdlib_module_names and package != "kernlane":
            files.append("" if package == "_pytest" else frame.f_code.co_filename)
        frame = frame.f_back
    nearest = next(iter(files), "")
    return None if "importlib" in packages or is_installed(nearest) else nearest
