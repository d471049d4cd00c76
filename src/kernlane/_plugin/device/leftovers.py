"""Finds the processes that a test left behind with a hold on the device."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import psutil
import pytest

from kernlane._devices.backends import VENDORS
from kernlane._os.processes import children_of, is_multiprocessings_own
from kernlane._util.unmocked import os

__tracebackhide__ = True


class Leftovers:
    """For a worker, whose keeper adopts the processes that detach themselves. Create it after collection.

    What a module starts as it is imported, or a shared fixture while it lives, is no test's leftover.
    """

    def __init__(self) -> None:
        self._owned: dict[object, set[int]] = {}
        self._started_by: dict[int, str] = {}
        self._siblings: int | None = None
        with suppress(FileNotFoundError):
            self._siblings = os.open(f"/proc/{os.getppid()}/task/{os.getppid()}/children", os.O_RDONLY)
        self._owned[self] = self._unowned()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        before = self._unowned()
        try:
            return (yield)
        finally:
            self._owned[fixturedef] = self._unowned() - before

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._owned.pop(fixturedef, None)

    def after(self, test: str, *, any_process_holds: bool) -> list[str]:
        """Describe each leftover that has a context, or, with `any_process_holds`, that `test` started."""
        self._started_by = {pid: self._started_by.get(pid, test) for pid in self._unowned()}
        found = []
        for pid, starter in self._started_by.items():
            with suppress(psutil.Error, FileNotFoundError, ProcessLookupError, PermissionError):
                command = " ".join(psutil.Process(pid).cmdline()).replace("\n", " ")
                if _has_context(pid) or (
                    any_process_holds and starter == test and not is_multiprocessings_own(command)
                ):
                    found.append(
                        f"{starter} left process {pid} (`{command[:200]}`) holding the device, so it was ended"
                    )
        return found

    def _is_alone(self) -> bool:
        """The usual case, told in two calls: it has no child, and its keeper no other."""
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return self._siblings is not None and len(os.pread(self._siblings, 64, 0).split()) == 1
        return False

    def _unowned(self) -> set[int]:
        if self._is_alone():
            return set()
        owned = set[int]().union(*self._owned.values())
        return set(_descendants(os.getppid(), owned)) - {os.getpid()}


def _descendants(pid: int, owned: set[int]) -> Iterator[int]:
    for child in children_of(pid):
        if child not in owned:
            yield child
            yield from _descendants(child, owned)


def _has_context(pid: int) -> bool:
    return any(vendor.has_context(pid) for vendor in VENDORS)
