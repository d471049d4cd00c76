"""Replays the workers' reports through the controller's pytest hooks, and records their verdicts."""

import builtins
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Literal

import pytest

from kernlane._model.results import Key, Outcome, Verdict
from kernlane._plugin.verdicts import judge_collection, judge_test
from kernlane._pool import messages
from kernlane._pool.handle import Remains
from kernlane._pool.progress import ERASE_BELOW
from kernlane._state.journal import Journal
from kernlane._util.text import clip, plural

OUTPUT_BUDGET = 128 * 2**20
"""pytest keeps every report to the end. Once they hold this much output, later ones keep little."""
_PAST_THE_BUDGET = 2048

_Events = Sequence[messages.Reported | messages.Warned]


class Replay:
    def __init__(self, session: pytest.Session, journal: Journal) -> None:
        self._session = session
        self._hook = session.config.hook
        self._terminal = session.config.pluginmanager.get_plugin("terminalreporter")
        self._journal = journal
        self._output = 0
        self._failed: set[str] = set()

    def say(self, line: str) -> None:
        if self._terminal and self._session.config.option.verbose >= 0:
            if sys.stdout.isatty():
                print(end=ERASE_BELOW, flush=True)
            midline = self._session.config.get_terminal_writer().width_of_current_line
            self._terminal.write_line(f"\n{line}" if midline else line)

    def collection(self, events: _Events, target: str | None) -> None:
        for event in events:
            if isinstance(event, messages.Warned):
                self._warn(event)
                continue
            report = self._hook.pytest_report_from_serializable(config=self._session.config, data=event.data)
            if isinstance(report, pytest.CollectReport):
                self._hook.pytest_collectreport(report=report)
                if not report.passed:
                    self._journal.verdict(replace(judge_collection(report), target=target))

    def selection(self, tests: Sequence[Key], deselected: Sequence[str]) -> None:
        self._session.testscollected = len(tests)
        self._journal.selected(tests)
        if self._terminal:
            self._terminal.showfspath = False  # Files finish interleaved.
            if deselected:
                self._terminal.stats["deselected"] = [SimpleNamespace(nodeid=test) for test in deselected]
            if sys.stdout.isatty():
                self._terminal.rewrite("", erase=True)
                self._terminal.write("\r")
        split = f" / {len(deselected)} deselected / {len(tests)} selected" if deselected else ""
        self.say(f"collected {plural(len(tests) + len(deselected), 'item')}{split}\n")

    def judge(self, events: _Events, devices: Sequence[str]) -> tuple[Verdict, list[pytest.TestReport]] | None:
        """The verdict of a test that ran to its end, and its reports. ``None`` if it made none."""
        reports = self._reports(events)
        return (judge_test(reports, devices), reports) if reports else None

    def judge_death(
        self,
        test: str,
        location: messages.Location,
        events: _Events,
        devices: Sequence[str],
        remains: Remains,
        seconds: float,
    ) -> tuple[Verdict, list[pytest.TestReport]]:
        """The same for a test whose worker died, with the reports that the worker did not live to make."""
        reports = [report for report in self._reports(events) if report.when != "teardown"]
        message = remains.explain("The test" if remains.timed_out else "The worker")
        streams = {"Captured stdout": remains.stdout, "Captured stderr": remains.stderr}
        sections = [*(reports[-1].sections if reports else ()), *(item for item in streams.items() if item[1])]

        def invent(when: Literal["setup", "call", "teardown"], failure: str | None) -> pytest.TestReport:
            duration = max(0.0, seconds - sum(report.duration for report in reports)) if failure else 0.0
            outcome: Literal["failed", "passed"] = "failed" if failure else "passed"
            return pytest.TestReport(test, location, {}, outcome, failure, when, sections, duration)

        # A subtest's report has a context, and does not end the call.
        if any((report.when == "call" and not hasattr(report, "context")) or not report.passed for report in reports):
            reports.append(invent("teardown", message))
        else:
            reports += [invent("call", message), invent("teardown", None)]
        verdict = judge_test(reports, devices)
        message = (
            verdict.message
            if verdict.message.startswith(message)
            else f"{message}\n\n{verdict.message.removesuffix(message)}"
        )
        outcome = Outcome.TIMEOUT if remains.timed_out else Outcome.CRASHED
        return replace(verdict, outcome=outcome, message=message.rstrip(), seconds=round(seconds, 4)), reports

    def test(self, verdict: Verdict, reports: Sequence[pytest.TestReport], events: _Events) -> None:
        self._journal.verdict(verdict)
        name, (file, line, title) = str(verdict.key), reports[0].location
        location = (file, line, str(Key(title, verdict.target)))
        self._hook.pytest_runtest_logstart(nodeid=name, location=location)
        for report in reports:
            report.nodeid, report.location = name, location  # pytest's plugins expect one result for each id.
            self._hook.pytest_runtest_logreport(report=report)
        self._hook.pytest_runtest_logfinish(nodeid=name, location=location)
        if verdict.target:
            self._correct_last_failed(verdict)
        for event in events:
            if isinstance(event, messages.Warned):
                self._warn(event)

    def _correct_last_failed(self, verdict: Verdict) -> None:
        """``--lf`` must find a test under its own id, if it failed for any target."""
        if plugin := self._session.config.pluginmanager.get_plugin("lfplugin"):
            plugin.lastfailed.pop(str(verdict.key), None)
            if verdict.outcome.is_failure:
                self._failed.add(verdict.id)
                plugin.lastfailed[verdict.id] = True
            elif verdict.id not in self._failed:
                plugin.lastfailed.pop(verdict.id, None)

    def _reports(self, events: _Events) -> list[pytest.TestReport]:
        config = self._session.config
        sent = (event.data for event in events if isinstance(event, messages.Reported))
        reports = [self._hook.pytest_report_from_serializable(config=config, data=data) for data in sent]
        for report in reports:
            if self._output > OUTPUT_BUDGET:
                report.sections = [(title, clip(text, _PAST_THE_BUDGET)) for title, text in report.sections]
            self._output += sum(len(text) for _, text in report.sections)
        return reports

    def _warn(self, event: messages.Warned) -> None:
        """The category is rebuilt by name, since its module may be one that only workers should import."""
        known = getattr(builtins, event.category, None) or getattr(pytest, event.category, None)
        category = (
            known if isinstance(known, type) and issubclass(known, Warning) else type(event.category, (Warning,), {})
        )
        warning = warnings.WarningMessage(event.text, category, event.filename, event.lineno)
        details = {"warning_message": warning, "when": event.when, "nodeid": event.node, "location": None}
        self._hook.pytest_warning_recorded.call_historic(kwargs=details)
