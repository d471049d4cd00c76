"""Works out how long each test may take. The controller enforces it, from outside the worker."""

import math
import os
from collections.abc import Generator

import pytest

from kernlane._model.errors import UsageError
from kernlane._model.request import DEFAULT_TIMEOUT
from kernlane._plan import Plan
from kernlane._plugin import in_run
from kernlane._pool import messages
from kernlane._pool.forwarding import Forwarder

__tracebackhide__ = True


class Timeouts:
    """A ``timeout`` marker comes first, then ``--timeout``, then pytest-timeout's settings, then the default."""

    def __init__(self, plan: Plan, forwarder: Forwarder) -> None:
        self._flag = plan.request.timeout
        self._forwarder = forwarder
        self._suite = DEFAULT_TIMEOUT
        self._call_only = False

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        settings: list[object] = [self._flag]
        if in_run.has_pytest_timeout(config):
            settings += [
                config.option.timeout,
                os.environ.get("PYTEST_TIMEOUT") or None,
                config.getini("timeout") or None,
            ]
            self._call_only = bool(config.getini("timeout_func_only"))
        self._suite = _seconds(next((s for s in settings if s is not None), DEFAULT_TIMEOUT), "pytest-timeout")
        for item in items:
            self._limit(item)

    def at_the_start(self, item: pytest.Item) -> float:
        seconds, call_only = self._limit(item)
        return self._for_fixtures() if call_only else seconds

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        seconds, call_only = self._limit(item)
        if not call_only:
            return (yield)
        self._forwarder.send(messages.Allow(seconds))
        try:
            return (yield)
        finally:
            self._forwarder.send(messages.Allow(self._for_fixtures()))

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """Stands pytest-timeout down: its alarm can't interrupt C code, and would race ours."""
        return True

    def _for_fixtures(self) -> float:
        return DEFAULT_TIMEOUT if self._flag is None else self._flag

    def _limit(self, item: pytest.Item) -> tuple[float, bool]:
        if not (marker := item.get_closest_marker("timeout")):
            return self._suite, self._call_only
        value = marker.args[0] if marker.args else marker.kwargs.get("timeout")
        seconds = self._suite if value is None else _seconds(value, f"{item.nodeid}: pytest.mark.timeout")
        return seconds, bool(marker.kwargs.get("func_only", self._call_only))


def _seconds(value: object, place: str) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if math.isnan(seconds):
        raise UsageError(f"{place}: {value!r} is not a time. Give a number of seconds, or 0 for no limit.")
    return max(0.0, seconds)
