"""Bounds what a test's output and failure text cost in memory."""

import ctypes
import sys
from collections.abc import Callable, Generator

import pytest

from kernlane._util.text import clip
from kernlane._util.unmocked import os

__tracebackhide__ = True

LIMIT = 256 * 1024
"""For each stream of each phase, and for the failure text. The start and the end are kept."""

_ROOM_FOR_THE_NOTICE = 100
_LIBC = ctypes.CDLL(None)
_C_STDOUT = ctypes.c_void_p.in_dll(_LIBC, "stdout")


class OutputCap:
    """Create it while pytest captures file descriptors, if it does."""

    def __init__(self, captured: bool) -> None:
        self.capture_files = [os.dup(1), os.dup(2)] if captured else []
        self._streams = {"sys.stdout": sys.stdout, "sys.stderr": sys.stderr}

    def closed_streams(self) -> list[str]:
        """Of those that pytest captures to, or writes to. Nothing can open them again."""
        return [name for name, stream in self._streams.items() if stream.closed]

    def since_now(self) -> Callable[[], str]:
        """A function that gives what has been printed in the meantime, within this phase of a test."""
        starts = {file: os.fstat(file).st_size for file in self.capture_files}
        return lambda: b"".join(os.pread(file, LIMIT // 8, starts[file]) for file in starts).decode(errors="replace")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        """Cuts the capture files down just before pytest reads them whole."""
        try:
            return (yield)
        finally:
            _LIBC.fflush(_C_STDOUT)  # Or else a printf would surface in some later test's output.
            for file in self.capture_files:
                _cut_down(file)

    pytest_runtest_call = pytest_runtest_teardown = pytest_make_collect_report = pytest_runtest_setup

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        report.sections = [(title, clip(text, LIMIT)) for title, text in report.sections]
        if report.failed and len(text := report.longreprtext) > LIMIT:
            report.longrepr = clip(text, LIMIT)
        return report


def read_capped(file: int) -> bytes:
    size = os.fstat(file).st_size
    if size <= LIMIT:
        return os.pread(file, size, 0)
    half = (LIMIT - _ROOM_FOR_THE_NOTICE) // 2
    notice = f"\n[... {size - 2 * half} bytes left out ...]\n".encode()
    return os.pread(file, half, 0) + notice + os.pread(file, half, size - half)


def _cut_down(file: int) -> None:
    if os.lseek(file, 0, os.SEEK_END) > LIMIT:
        kept = read_capped(file)
        os.ftruncate(file, 0)
        os.lseek(file, 0, os.SEEK_SET)
        os.write(file, kept)
