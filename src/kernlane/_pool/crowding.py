"""Under ``--compile-ahead``, in a worker with a device: one thread while the other workers fill the cores.

OpenMP's threads spin at every barrier until the last has had its turn on a core. On a full host that has made a
reference fifteen times slower, all of it under the lease.
"""

from collections.abc import Callable, Generator
from types import ModuleType

import pytest

from kernlane._util.post_import import when_imported
from kernlane._util.threads import cap_threads

__tracebackhide__ = True


class Crowding:
    """A number of threads that the suite has chosen stands."""

    def __init__(self, is_crowded: Callable[[], bool]) -> None:
        self._is_crowded = is_crowded
        self._torch: ModuleType | None = None
        self._given = 0
        when_imported("torch", self._note)

    def _note(self, torch: ModuleType) -> None:
        self._torch, self._given = torch, torch.get_num_threads()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        if not (self._is_crowded() and self._torch and self._torch.get_num_threads() == self._given):
            return (yield)
        with cap_threads(1):
            return (yield)
