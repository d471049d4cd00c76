"""Works out how long each test may take. The controller enforces it, from outside the worker."""

import math
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager

import pytest

from kernlane import _compat
from kernlane._model.errors import UsageError
from kernlane._model.request import DEFAULT_TIMEOUT
from kernlane._model.sanitizers import slowdown
from kernlane._runner.protocol import messages
from kernlane._runner.protocol.link import Link

__tracebackhide__ = True


class Timeouts:
    """A ``timeout`` marker comes first, then ``--timeout``, then pytest-timeout's settings, then the default."""

    def __init__(self, link: Link, config: pytest.Config) -> None:
        self._link, self._flag = link, link.plan.request.timeout
        settings: list[object] = [self._flag]
        self._call_only, self._slowdown = False, slowdown(link.plan.request.sanitize)
        if _compat.has_pytest_timeout(config):
            settings += [
                config.option.timeout,
                os.environ.get("PYTEST_TIMEOUT") or None,
                config.getini("timeout") or None,
            ]
            self._call_only = bool(config.getini("timeout_func_only"))
        self._suite = _seconds(next((s for s in settings if s is not None), DEFAULT_TIMEOUT), "pytest-timeout")

    def check(self, items: Iterable[pytest.Item]) -> None:
        """Refuse a bad marker while collecting, before any test has run."""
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
        self._link.send(messages.Allow(seconds))
        try:
            return (yield)
        finally:
            self._link.send(messages.Allow(self._for_fixtures()))

    @contextmanager
    def paused(self, item: pytest.Item | None) -> Iterator[None]:
        """For a wait at the start of a test's call. It then has its whole time."""
        self._link.send(messages.Allow(0))
        try:
            yield
        finally:
            self._link.send(messages.Allow(self._limit(item)[0] if item else self._for_fixtures()))

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """Stands pytest-timeout down: its alarm can't interrupt C code, and would race ours."""
        return True

    def _for_fixtures(self) -> float:
        return (DEFAULT_TIMEOUT if self._flag is None else self._flag) * self._slowdown

    def _limit(self, item: pytest.Item) -> tuple[float, bool]:
        if not (marker := item.get_closest_marker("timeout")):
            return self._suite * self._slowdown, self._call_only
        value = marker.args[0] if marker.args else marker.kwargs.get("timeout")
        seconds = self._suite if value is None else _seconds(value, f"{item.nodeid}: pytest.mark.timeout")
        return seconds * self._slowdown, bool(marker.kwargs.get("func_only", self._call_only))


def _seconds(value: object, place: str) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if math.isnan(seconds):
        raise UsageError(f"{place}: {value!r} is not a time. Give a number of seconds, or 0 for no limit.")
    return max(0.0, seconds)
