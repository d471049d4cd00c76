"""In a worker: a test that switches a JIT's kernel cache off, and leaves it off, affects only its own file.

Otherwise whichever tests came next on that worker would compile afresh, and the longest tests come first.
"""

from collections.abc import Callable, Generator

import pytest

from kernlane._jits.description import Note
from kernlane._model.results import file_of

__tracebackhide__ = True


class CacheSwitch:
    """A cache that an import or a fixture has switched off stays off."""

    def __init__(self, jit: str, is_on: Callable[[], bool], switch_on: Callable[[], object], note: Note) -> None:
        self._jit = jit
        self._is_on = is_on
        self._switch_on = switch_on
        self._note = note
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
            self._note(f"a test in {file} left {self._jit}'s cache off. It was switched on for other files.")
