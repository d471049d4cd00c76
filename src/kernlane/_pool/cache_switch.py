"""In a worker: a test that switches TileLang's kernel cache off, and leaves it so, affects only its own file.

Otherwise whichever tests came next on that worker would compile afresh, and the longest come first.
"""

import sys
from collections.abc import Generator
from types import ModuleType

import pytest

from kernlane._model.results import file_of
from kernlane._state.journal import Journal

__tracebackhide__ = True


def watch_the_cache_switch(config: pytest.Config, journal: Journal) -> None:
    tilelang = sys.modules.get("tilelang")
    if tilelang and {"is_cache_enabled", "enable_cache"} <= vars(tilelang).keys():
        config.pluginmanager.register(_CacheSwitch(tilelang, journal))


class _CacheSwitch:
    """What an import or a fixture has switched off stays off."""

    def __init__(self, tilelang: ModuleType, journal: Journal) -> None:
        self._is_on, self._switch_on = tilelang.is_cache_enabled, tilelang.enable_cache  # A test may patch them.
        self._journal = journal
        self._left_off_in: str | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        was_on = self._is_on()
        try:
            return (yield)
        finally:
            if was_on and not self._is_on():
                self._left_off_in = file_of(item.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._left_off_in in (None, file_of(item.nodeid)):
            return
        file, self._left_off_in = self._left_off_in, None
        if not self._is_on():
            self._switch_on()
            self._journal.note(f"a test in {file} left TileLang's cache off. It was switched on for other files.")
