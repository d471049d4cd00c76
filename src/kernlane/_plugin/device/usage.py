"""Measures what each test uses. The figures travel to the controller on the test's reports."""

import re
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from resource import RUSAGE_SELF, getrusage

import pytest

from kernlane._devices.backends import backend_of
from kernlane._jits.clock import CompileClock
from kernlane._os.log import log
from kernlane._plan import Plan
from kernlane._plugin.device.allocator import Allocator
from kernlane._util.stopwatch import Stopwatch, overlap, total
from kernlane._util.unmocked import os, time

USAGE_ATTRIBUTE = "kernlane_usage"


@dataclass
class Usage:
    compile_seconds: float = 0.0
    tuning_seconds: float = 0.0
    tuning_compile_seconds: float = 0.0
    reference_seconds: float = 0.0
    peak_memory: int | None = None
    compiler_runs: int = 0
    spans: list[tuple[str, float, float]] = field(default_factory=list)
    unchecked: bool = False
    """Whether a kernel ran and its reference was skipped."""


def usage_of(report: pytest.TestReport) -> Usage | None:
    fields = getattr(report, USAGE_ATTRIBUTE, None)
    return Usage(**fields) if fields else None


class Accounting:
    """`usage` is the running test's. A pool's worker replaces `lease`; elsewhere the run's one lease covers all."""

    def __init__(self, plan: Plan, tuning: Stopwatch) -> None:
        self._tuning = tuning
        self.request = plan.request
        self.has_the_device_alone = bool(plan.side)
        self.usage = Usage()
        self.lease: Callable[[], AbstractContextManager[object]] = nullcontext
        self._on_the_host = any(not backend_of(device).is_accelerator for device in plan.devices)
        self.allocator = Allocator()
        self._clock = CompileClock()
        self._clock.install()
        self._began = 0.0
        self._is_reported = False

    @cached_property
    def _memory(self) -> "_HostPeak | Allocator":
        """Made at the first test. Files opened in /proc/self any earlier could describe the parent of a fork."""
        return _HostPeak() if self._on_the_host else self.allocator

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._reset()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        if self._is_reported:  # A plugin runs the test again. Each attempt has figures of its own.
            self._reset()
        return (yield)

    def carry_on(self) -> None:
        """The test that has just been torn down runs again as a part of the same attempt."""
        self._is_reported = False

    def _reset(self) -> None:
        self._is_reported = False
        self.usage = Usage()
        self._clock.stopwatch.spans, self._tuning.spans = [], []
        self._clock.kernels, self._began = set(), time.monotonic()
        self._memory.reset_peak()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report, spans = (yield), [*self.usage.spans]
        if report.when == "teardown":
            compiles, searches = self._clock.stopwatch.spans, self._tuning.spans
            self.usage.compile_seconds, self.usage.tuning_seconds = total(compiles), total(searches)
            self.usage.tuning_compile_seconds = overlap(compiles, searches)
            spans += [
                ("running", self._began, time.monotonic()),
                *(("tuning", *span) for span in searches),
                *(("compiling", *span) for span in compiles),
            ]
            self.usage.peak_memory = self._memory.peak()
            self.usage.compiler_runs = len(self._clock.kernels)
            self._is_reported = True
        if report.when == "teardown" or self.usage.unchecked:
            setattr(report, USAGE_ATTRIBUTE, {**vars(self.usage), "spans": spans})
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        usage = usage_of(report)
        if report.when == "call" and report.passed and usage and usage.unchecked and not hasattr(report, "wasxfail"):
            return "unchecked", "?", "UNCHECKED"
        return None


class _HostPeak:
    """How far the resident set grew. The files stay open, since a test may have patched how files are opened."""

    def __init__(self) -> None:
        self._files: tuple[int, int] | None = None
        self._start = 0
        self._is_quick = False
        try:
            files = os.open("/proc/self/clear_refs", os.O_WRONLY), os.open("/proc/self/status", os.O_RDONLY)
            os.write(files[0], b"5")
        except OSError as error:  # Some sandboxes can't reset the high-water mark.
            log.info("the tests' peaks of host memory can't be measured: %s", error)
            return
        self._files = files
        # getrusage is far quicker, but never goes below the peak of the program that this one replaced.
        self._is_quick = getrusage(RUSAGE_SELF).ru_maxrss * 1024 <= self._high_water(files[1])

    def reset_peak(self) -> None:
        if self._files:
            os.write(self._files[0], b"5")
            self._start = self._high_water(self._files[1])

    def peak(self) -> int | None:
        return max(0, self._high_water(self._files[1]) - self._start) if self._files else None

    def _high_water(self, status: int) -> int:
        if self._is_quick:
            return getrusage(RUSAGE_SELF).ru_maxrss * 1024
        match = re.search(rb"VmHWM:\s*(\d+) kB", os.pread(status, 8192, 0))
        return int(match[1]) * 1024 if match else 0


ACCOUNTING = pytest.StashKey[Accounting]()
