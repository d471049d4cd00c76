"""Replays the workers' reports through the reporter's pytest hooks, as if the tests had run here."""

import builtins
import sys
import warnings
from types import SimpleNamespace
from typing import Literal

import pytest

from kernlane import _compat
from kernlane._model.results import Key
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.protocol.link import Link
from kernlane._runner.reporter.progress import ERASE_BELOW
from kernlane._util.text import clip, plural, printable

OUTPUT_BUDGET = 128 * 2**20
"""pytest keeps every report to the end. Once they hold this much output, later ones keep little."""
_PAST_THE_BUDGET = 2048


class Replay:
    def __init__(self, link: Link, session: pytest.Session, *, has_collected: bool) -> None:
        self._link, self._session, self._has_collected = link, session, has_collected
        self._config, self._hook = session.config, session.config.hook
        self._terminal = session.config.pluginmanager.get_plugin("terminalreporter")
        self._output = 0
        self._failed: set[str] = set()

    def until_the_end(self) -> str | None:
        """Returns the reason, if the run was cut short."""
        has_had_enough = False
        while not isinstance(order := self._link.receive(), orders.Finish | None):
            match order:
                case orders.ReplayTest():
                    self._test(order)
                case orders.ReplayCollection(transcript):
                    self._collection(transcript)
                case orders.Selected(count, deselected):
                    self._selected(count, deselected)
                case orders.Say(line):
                    self._say(printable(line))
            if not has_had_enough and (has_had_enough := bool(self._session.shouldfail or self._session.shouldstop)):
                self._link.send(messages.Enough())
            if isinstance(order, orders.ReplayTest) and order.failed:
                self._link.send(messages.Replayed())
        return order.interruption if order else "the controller has gone"

    def _say(self, line: str) -> None:
        if self._terminal and self._config.option.verbose >= 0:
            if sys.stdout.isatty():
                print(end=ERASE_BELOW, flush=True)
            midline = self._config.get_terminal_writer().width_of_current_line
            self._terminal.write_line(f"\n{line}" if midline else line)

    def _collection(self, transcript: messages.Transcript) -> None:
        for entry in transcript:
            if isinstance(entry, messages.Reported):
                report = self._hook.pytest_report_from_serializable(config=self._config, data=entry.data)
                self._hook.pytest_collectreport(report=report)
        self._warn(transcript)

    def _selected(self, count: int, deselected: tuple[str, ...]) -> None:
        self._session.testscollected = count
        _compat.show_no_file_names(self._config)  # Files finish interleaved.
        if self._has_collected:
            self._say("")
        elif self._terminal:
            if deselected:
                self._terminal.stats["deselected"] = [SimpleNamespace(nodeid=test) for test in deselected]
            if sys.stdout.isatty():
                self._terminal.rewrite("", erase=True)
                self._terminal.write("\r")
            split = f" / {len(deselected)} deselected / {count} selected" if deselected else ""
            self._say(f"collected {plural(count + len(deselected), 'item')}{split}\n")

    def _test(self, order: orders.ReplayTest) -> None:
        reports = self._reports(order.transcript)
        if order.crash:
            reports = _completed([report for report in reports if report.when != "teardown"], order, order.crash)
        name, (file, line, title) = str(order.key), order.location
        location = (file, line, str(Key(title, order.key.target)))
        self._hook.pytest_runtest_logstart(nodeid=name, location=location)
        for report in reports:
            report.nodeid, report.location = name, location  # pytest's plugins expect one result for each id.
            self._hook.pytest_runtest_logreport(report=report)
        self._hook.pytest_runtest_logfinish(nodeid=name, location=location)
        if order.key.target:
            self._correct_last_failed(order.key, order.failed)
        self._warn(order.transcript)

    def _correct_last_failed(self, key: Key, failed: bool) -> None:
        """``--lf`` must find a test under its own id, if it failed for any target."""
        last_failed = _compat.last_failed(self._config)
        last_failed.pop(str(key), None)
        if failed:
            self._failed.add(key.id)
            last_failed[key.id] = True
        elif key.id not in self._failed:
            last_failed.pop(key.id, None)

    def _reports(self, transcript: messages.Transcript) -> list[pytest.TestReport]:
        sent = (entry.data for entry in transcript if isinstance(entry, messages.Reported))
        reports = [self._hook.pytest_report_from_serializable(config=self._config, data=data) for data in sent]
        for report in reports:
            if self._output > OUTPUT_BUDGET:
                report.sections = [(title, clip(text, _PAST_THE_BUDGET)) for title, text in report.sections]
            self._output += sum(len(text) for _, text in report.sections)
        return reports

    def _warn(self, transcript: messages.Transcript) -> None:
        """A category is rebuilt by name, since its module may be one that only workers should import."""
        for entry in transcript:
            if isinstance(entry, messages.Warned):
                known = getattr(builtins, entry.category, None) or getattr(pytest, entry.category, None)
                is_known = isinstance(known, type) and issubclass(known, Warning)
                category = known if known and is_known else type(entry.category, (Warning,), {})
                warning = warnings.WarningMessage(entry.text, category, entry.filename, entry.lineno)
                details = {"warning_message": warning, "when": entry.when, "nodeid": entry.node, "location": None}
                self._hook.pytest_warning_recorded.call_historic(kwargs=details)


def _completed(
    reports: list[pytest.TestReport], order: orders.ReplayTest, crash: CrashReport
) -> list[pytest.TestReport]:
    """With the reports that the worker did not live to make."""
    streams = {"Captured stdout": crash.stdout, "Captured stderr": crash.stderr}
    sections = [*(reports[-1].sections if reports else ()), *(item for item in streams.items() if item[1])]

    def invent(when: Literal["call", "teardown"], failure: str | None) -> pytest.TestReport:
        duration = max(0.0, order.seconds - sum(report.duration for report in reports)) if failure else 0.0
        outcome: Literal["failed", "passed"] = "failed" if failure else "passed"
        return pytest.TestReport(order.key.id, order.location, {}, outcome, failure, when, sections, duration)

    # A subtest's report has a context, and does not end the call.
    if any((report.when == "call" and not hasattr(report, "context")) or not report.passed for report in reports):
        return [*reports, invent("teardown", crash.explain_for_a_test())]
    return [*reports, invent("call", crash.explain_for_a_test()), invent("teardown", None)]
