"""Sends a process's reports and warnings to the controller, for the reporter to replay, and judges each test."""

import subprocess
import warnings
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from kernlane._model.causes import Cause, cause_of_death, cause_of_exception
from kernlane._model.results import Outcome, Verdict
from kernlane._plugin import output
from kernlane._plugin.device.sanitizers import CONVICTED
from kernlane._plugin.device.usage import USAGE_ATTRIBUTE
from kernlane._plugin.selection.scripts import ScriptError
from kernlane._plugin.verdicts import RERUN, describe_failure, judge_test
from kernlane._runner.protocol import messages
from kernlane._runner.protocol.link import Link
from kernlane._util.text import clip

__tracebackhide__ = True

_DEEPEST = 20
_PLAIN = frozenset({"$_report_type", "when", "outcome", "duration", "start", "stop", USAGE_ATTRIBUTE})


class CollectionReports:
    """For a process other than the reporter that lists the tests."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._config: pytest.Config

    def pytest_configure(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed or "::" not in report.nodeid:  # A file that collects again leaves the --lf list.
            self._link.send(_serialised(self._config, report))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str, nodeid: str) -> None:
        if when == "collect":
            self._link.send(_warned(warning_message, when, nodeid))


class TestReports:
    __test__ = False

    def __init__(self, link: Link, config: pytest.Config) -> None:
        self._link, self._config = link, config
        self._has_terminal = config.pluginmanager.has_plugin("terminalreporter")
        self._reports: list[pytest.TestReport] = []
        self.cause: Cause | None = None
        """Why the current test has failed, if it has."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, pytest.TestReport, object]:
        report = yield
        if report.failed and call.excinfo:
            self._add_cause(_cause_of(call.excinfo.value, report), call.excinfo.value)
        return report

    def _add_cause(self, cause: Cause, error: BaseException) -> None:
        """A lack of memory excuses only the errors that follow from it, and so no assertion, and nothing before it."""
        if self.cause is None or (self.cause, cause) == (Cause.OTHER, Cause.DEVICE_ERROR):
            self.cause = cause
        elif self.cause is Cause.OUT_OF_MEMORY and isinstance(error, AssertionError):
            self.cause = Cause.OTHER

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # This hook is where pytest fails a test for its failed subtests, from a count that only this process has.
        if not self._has_terminal:  # Or that has just called it.
            self._config.hook.pytest_report_teststatus(report=report, config=self._config)
        self.cause = Cause.SANITIZER if hasattr(report, CONVICTED) else self.cause
        self.cause = None if report.outcome == RERUN else self.cause or (Cause.OTHER if report.failed else None)
        self._reports.append(report)
        # A teardown's report counts only once the test has finished. A crash may take a silent pass along.
        can_wait = report.when == "teardown" or (report.passed and not report.sections)
        (self._link.hold if can_wait else self._link.send)(_serialised(self._config, report))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str, nodeid: str) -> None:
        if when == "runtest":
            self._link.send(_warned(warning_message, when, nodeid))

    def report_missing(self, test: str, location: messages.Location, error: str | None) -> None:
        """For a test that was listed, and that this worker's own collection lacks. `error` is that of its file."""
        cause = error or "Its id must be the same in every process: give it explicit ids."
        problem = f"This worker did not collect the test.\n{cause}"
        self.cause = Cause.NOT_COLLECTED
        self._reports += [pytest.TestReport(test, location, {}, "failed", problem, "setup")]
        self._reports += [pytest.TestReport(test, location, {}, "passed", None, "teardown")]
        for report in self._reports:
            self._link.hold(_serialised(self._config, report))

    def so_far(self, devices: Sequence[str]) -> Verdict | None:
        """The verdict of a test that has been called, or will not be, if its teardown goes well."""
        is_decided = self._reports and (self._reports[-1].when == "call" or not self._reports[-1].passed)
        return judge_test(self._reports, devices) if is_decided else None

    def conclude(self, test: str, devices: Sequence[str]) -> tuple[Verdict, Cause | None]:
        reports, cause, self._reports, self.cause = self._reports, self.cause, [], None
        if not reports:
            return Verdict(test, Outcome.ERROR, "a plugin ran the test without reporting on it"), Cause.OTHER
        return judge_test(reports, devices), cause


def _cause_of(error: BaseException, report: pytest.TestReport) -> Cause:
    """Where a child process has failed the test, its last words stand for its exception."""
    if isinstance(error, subprocess.CalledProcessError):
        words = error.stderr or error.output or report.capstderr
        return cause_of_death(words.decode(errors="replace") if isinstance(words, bytes) else str(words))
    return cause_of_death(str(error)) if isinstance(error, ScriptError) else cause_of_exception(error)


def _warned(warning: warnings.WarningMessage, when: str, node: str) -> messages.Warned:
    text = clip(str(warning.message), output.LIMIT)
    return messages.Warned(warning.category.__name__, text, str(warning.filename), warning.lineno, when, node)


def _serialised(config: pytest.Config, report: pytest.TestReport | pytest.CollectReport) -> messages.Reported:
    data = config.hook.pytest_report_to_serializable(config=config, report=report)
    fields = {key: value if key in _PLAIN or _is_empty(value) else plain(value) for key, value in data.items()}
    return messages.Reported.of(fields, describe_failure(report) if report.failed else "")


def _is_empty(value: object) -> bool:
    return value is None or (type(value) is list and not value)


def plain(value: Any, depth: int = 0) -> Any:
    """Built-in types only. Properties can hold anything, and a tensor must not make the reporter start CUDA."""
    kind = type(value)
    if kind is str:
        return clip(value, 2 * output.LIMIT)
    if value is None or kind in (bool, int, float, complex, bytes):
        return value
    if depth < _DEEPEST and isinstance(value, dict):
        return {plain(key, depth + 1): plain(entry, depth + 1) for key, entry in value.items()}
    if depth < _DEEPEST and isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(plain(entry, depth + 1) for entry in value)
    if depth < _DEEPEST and kind in (set, frozenset):
        return kind(plain(entry, depth + 1) for entry in value)
    return clip(str.__str__(str(value)), output.LIMIT)
