"""Replays the workers' reports through the reporter's pytest hooks, as if the tests had run here."""

import builtins
import sys
import warnings
from types import SimpleNamespace
from typing import Literal

import pytest

from kernlane import _compat
from kernlane._model.results import TEARDOWN, Key, Verdict, file_of
from kernlane._os.log import log_once
from kernlane._plugin.hook_owners import owners
from kernlane._plugin.verdicts import RERUN, tries_in
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.protocol.link import Link
from kernlane._runner.reporter.progress import ERASE_BELOW
from kernlane._util.text import clip, plural, printable

OUTPUT_BUDGET = 128 * 2**20
"""pytest keeps every report to the end. Once they hold this much output, later ones keep little."""
_PAST_THE_BUDGET = 2048


class Replay:
    def __init__(self, link: Link, session: pytest.Session, workers: int, *, has_collected: bool) -> None:
        self._link, self._session, self._has_collected = link, session, has_collected
        self._config, self._hook = session.config, session.config.hook
        self._terminal = session.config.pluginmanager.get_plugin("terminalreporter")
        self._output = 0
        self._failed: set[str] = set()
        self._workers = workers
        self._nodes: dict[int, object] = {}
        self._fixtures: dict[str, list[str]] = {}
        """Those whose teardown has failed, with their users."""

    def until_the_end(self) -> str | None:
        """Returns the reason, if the run was cut short."""
        has_had_enough = False
        while not isinstance(order := self._link.receive(), orders.Finish | None):
            self._follow(order)
            if not has_had_enough and (has_had_enough := bool(self._session.shouldfail or self._session.shouldstop)):
                self._link.send(messages.Enough())
            if isinstance(order, orders.ReplayFixture) or (isinstance(order, orders.ReplayTest) and order.failed):
                self._link.send(messages.Replayed())
        for fixture, users in self._fixtures.items():  # --lf can only run a fixture through its tests.
            (last_failed := _compat.last_failed(self._config)).pop(fixture, None)
            last_failed.update(dict.fromkeys(users, True))
        return order.interruption if order else "the controller has gone"

    def _follow(self, order: object) -> None:
        match order:
            case orders.ReplayTest():
                self._test(order)
            case orders.ReplayFixture(fixture):
                self._fixture(fixture)
            case orders.ReplayCollection(transcript):
                self._collection(transcript)
            case orders.Selected(count, deselected):
                self._selected(count, deselected)
            case orders.Introduce(worker, name):
                node = _compat.node_comes_up(self._config, name, self._workers, self._link.plan.scratch.name)
                self._nodes[worker] = node
                self._link.send(messages.Introduced(worker, node.workerinput))
            case orders.Gone(worker) if worker in self._nodes:
                self._gone(self._nodes.pop(worker), order)
            case orders.Say(line):
                self._say(printable(line))

    def _gone(self, node: object, gone: orders.Gone) -> None:
        """An installed plugin may fill ``workeroutput`` as it is configured, which for a fork it was only here."""
        listeners = owners(self._config, "pytest_testnodedown") if hasattr(self._hook, "pytest_testnodedown") else []
        for owner in reversed(listeners):
            try:
                _compat.node_goes_down(node, gone.workeroutput, gone.error, owner.plugin)
            except KeyError as error:
                if owner.is_the_project or not self._has_collected:
                    raise
                log_once(f"the plugin {owner.package} finds no {error} in the workeroutput of a forked worker")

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
        elif reports and reports[-1].when != "teardown":  # A shared fixture's teardown has ended the worker.
            reports.append(pytest.TestReport(order.key.id, order.location, {}, "passed", None, "teardown"))
        _excuse_superseded_subtests(reports)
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

    def _fixture(self, fixture: Verdict) -> None:
        """Each worker has an instance of its own, and one report of their failures is enough."""
        if fixture.id not in self._fixtures:
            location = (file_of(fixture.id), None, fixture.id.partition("::")[2].removesuffix(TEARDOWN))
            sections = [("Captured stdout teardown", fixture.output)] * bool(fixture.output)
            self._session.testscollected += 1
            self._hook.pytest_runtest_logstart(nodeid=fixture.id, location=location)
            for when, outcome, text in (("setup", "passed", None), ("teardown", "failed", fixture.message)):
                report = pytest.TestReport(fixture.id, location, {}, outcome, text, when, sections)  # type: ignore[arg-type]
                self._hook.pytest_runtest_logreport(report=report)
            self._hook.pytest_runtest_logfinish(nodeid=fixture.id, location=location)
        self._fixtures.setdefault(fixture.id, []).extend(fixture.runs_with)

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


def _excuse_superseded_subtests(reports: list[pytest.TestReport]) -> None:
    """pytest-rerunfailures takes their failures back only in the process that ran them."""
    for report in (report for earlier in tries_in(reports)[:-1] for report in earlier if report.failed):
        report.outcome = RERUN  # type: ignore[assignment]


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
