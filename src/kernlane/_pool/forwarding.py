"""Sends a worker's reports and warnings to the controller, which replays them."""

import warnings
from collections.abc import Sequence
from os import getpid  # Bound now: a test may have patched os when a report goes out.
from typing import Any

import pytest

from kernlane._model.request import DEFAULT_TIMEOUT
from kernlane._model.results import file_of
from kernlane._plugin import output
from kernlane._plugin.device.usage import USAGE_ATTRIBUTE
from kernlane._pool import messages
from kernlane._pool.channel import Channel
from kernlane._util.text import clip

_DEEPEST = 20
_PLAIN = frozenset({"$_report_type", "when", "outcome", "duration", "start", "stop", USAGE_ATTRIBUTE})


class Forwarder:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._pid = getpid()
        self._config: pytest.Config
        self._has_terminal = False
        self._collection_errors: dict[str, str] = {}
        self.failure: str | None = None
        """The text of the current test's latest failure."""

    def in_worker(self) -> bool:
        """As opposed to a process that a test forked."""
        return getpid() == self._pid

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        if self.in_worker():
            self._channel.send(message, descriptors)

    def pytest_configure(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_sessionstart(self) -> None:
        self._has_terminal = self._config.pluginmanager.has_plugin("terminalreporter")

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # This hook is where pytest fails a test for its failed subtests, from a count that only this process has.
        if not self._has_terminal:  # Or that has just called it.
            self._config.hook.pytest_report_teststatus(report=report, config=self._config)
        if report.failed:
            self.failure = report.longreprtext
        self._forward(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._collection_errors[report.nodeid] = report.longreprtext
        if not report.passed or "::" not in report.nodeid:  # A file that collects again leaves the --lf list.
            self._forward(report)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str, nodeid: str) -> None:
        if when != "config":  # The controller has those itself.
            category, text = warning_message.category.__name__, clip(str(warning_message.message), output.LIMIT)
            self.send(
                messages.Warned(category, text, str(warning_message.filename), warning_message.lineno, when, nodeid)
            )

    def report_missing(self, test: str) -> None:
        """For a test that the first worker collected and this one did not."""
        file = file_of(test)
        cause = self._collection_errors.get(file) or "Its id must be the same in every process: give it explicit ids."
        location = (file, None, test)
        self.send(messages.Started(location, DEFAULT_TIMEOUT))
        self._forward(
            pytest.TestReport(test, location, {}, "failed", f"This worker did not collect the test.\n{cause}", "setup")
        )
        self._forward(pytest.TestReport(test, location, {}, "passed", None, "teardown"))

    def _forward(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        message = messages.Reported(
            {key: value if key in _PLAIN or _is_empty(value) else _plain(value) for key, value in data.items()}
        )
        # A teardown's report counts only with the word that the test has finished.
        (self._channel.hold if report.when == "teardown" else self.send)(message)


def _is_empty(value: object) -> bool:
    return value is None or (type(value) is list and not value)


def _plain(value: Any, depth: int = 0) -> Any:
    """Built-in types only. Properties can hold anything, and a tensor must not make the controller start CUDA."""
    kind = type(value)
    if kind is str:
        return clip(value, 2 * output.LIMIT)
    if value is None or kind in (bool, int, float):
        return value
    if depth < _DEEPEST and isinstance(value, dict):
        return {_plain(key, depth + 1): _plain(entry, depth + 1) for key, entry in value.items()}
    if depth < _DEEPEST and isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_plain(entry, depth + 1) for entry in value)
    return clip(str.__str__(str(value)), output.LIMIT)
