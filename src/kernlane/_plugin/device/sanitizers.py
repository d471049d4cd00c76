"""What a device's sanitizers have found in a test. `DeviceGuard` asks, and fails the test."""

import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import Protocol

import pytest

from kernlane._model.errors import ExitCode
from kernlane._model.sanitizers import GUARD, is_accepted
from kernlane._os.log import log
from kernlane._plan import Plan
from kernlane._sanitize.allocator import findings
from kernlane._sanitize.allocator.boot import INSTALLATION
from kernlane._sanitize.allocator.plug import UNSUPPORTED
from kernlane._sanitize.tool import LOG, PRINT_LIMIT, Log, Tool
from kernlane._sanitize.tool_reports import Kind, Report, reports_in
from kernlane._state.journal import Journal

CONVICTED = "kernlane_sanitized"
"""An attribute of a report that a sanitizer has failed."""


def convict(report: pytest.TestReport) -> None:
    """A sanitizer's report is proof of a bug, so no xfail marker and no retry clears it."""
    report.outcome = "failed"
    vars(report).pop("wasxfail", None)
    setattr(report, CONVICTED, True)


class Sanitizer(Protocol):
    is_spent: bool
    """Whether it could miss something in this process from now on."""

    def inspect(self, sticky_error: str | None) -> str:
        """What has gone wrong since the last call, if anything. The device has finished its work."""

    def convict(self) -> None:
        """The running phase of the test fails for what `inspect` has given."""


class _OfADevice:
    is_spent = _has_convicted = False

    def convict(self) -> None:
        self._has_convicted = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """A test that needs more of the allocator than torch lets it supply shows nothing of the project."""
        report = yield
        error = call.excinfo and call.excinfo.value
        if self._has_convicted:
            self._has_convicted = False
            convict(report)
        elif report.failed and isinstance(error, Exception) and (needed := re.search(UNSUPPORTED, str(error))):
            reason = f"Skipped: --sanitize replaces torch's allocator, and this test needs that one's {needed[1]}"
            report.outcome, report.longrepr = "skipped", (str(item.path), (item.location[1] or 0) + 1, reason)
        return report


class Guard(_OfADevice):
    def __init__(self, accepted: tuple[str, ...]) -> None:
        self._accepted = accepted
        self._poison = ""

    def inspect(self, sticky_error: str | None) -> str:
        found = INSTALLATION.inspect()
        self._poison = findings.describe_poison(found) or self._poison
        return "\n".join(
            each for each in findings.describe_errors(found, sticky_error) if not is_accepted(each, self._accepted)
        )

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_makereport")
    def pytest_explain_poison(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and self._poison and (add_section := getattr(report.longrepr, "addsection", None)):
            add_section("unwritten memory", self._poison)
        self._poison = ""
        return report


class ToolReports(_OfADevice):
    """The tool has written its reports by the time that the device has finished."""

    def __init__(self, tool: Tool, file: Path, journal: Journal) -> None:
        self._tool, self._log, self._journal = tool, Log(file), journal
        self._printed = 0

    def inspect(self, sticky_error: str | None) -> str:
        reports = reports_in(self._log.news().replace(os.environ.get("KERNLANE_ROOT", "//") + os.sep, ""))
        self._printed += sum(report.count for report in reports)
        self.is_spent = self._printed > PRINT_LIMIT // 10
        unknown = [each for each in reports if not is_accepted(each.headline, self._tool.accepted)]
        failures = list(filter(None, (self._judge(report, is_fatal=bool(sticky_error)) for report in unknown)))
        if reports and self._printed >= PRINT_LIMIT and not failures:
            self._note(f"stopped at {PRINT_LIMIT} reports in some tests, and so may have missed errors of their own")
        return "\n\n".join(failures)

    def _judge(self, report: Report, *, is_fatal: bool) -> str | None:
        """A library's error fails a test only if it has ended the context, which no test survives."""
        name = self._tool.name
        if report.kind is Kind.PROJECT:
            return f"{name}: {report}"
        if report.kind is Kind.LIBRARY and is_fatal:
            return f"{name}: {report}\nThis kernel is a library's. Either it was given bad arguments, or it has a bug."
        log.info("%s, in %s: %s", name, os.environ.get("PYTEST_CURRENT_TEST"), report)
        if report.kind is Kind.TOOL_FAILED:
            self._journal.stopped(ExitCode.MISSING, f"compute-sanitizer can't check this device: {report.headline}")
            pytest.exit(f"{name} has failed", ExitCode.MISSING)
        is_a_remark = report.kind is Kind.REMARK
        self._note("has printed warnings" if is_a_remark else "has reported errors in NVIDIA's or torch's kernels")
        return None

    def _note(self, text: str) -> None:
        self._journal.note(f"{self._tool.name} {text}. That fails no test; run.log has the reports")


def sanitizer_for(plan: Plan, journal: Journal) -> Sanitizer | None:
    if GUARD in plan.request.sanitize:
        return Guard(plan.project.settings.sanitize.accept)
    file = os.environ.get(LOG)
    return ToolReports(plan.tool, Path(file), journal) if plan.tool and file else None
