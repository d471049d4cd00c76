"""Gives the tuners their orders for each test, runs it again for ``--autotune all``, and reports what they chose."""

import os
from collections.abc import Callable, Generator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pytest

from kernlane import _compat
from kernlane._model.errors import ExitCode
from kernlane._model.sanitizers import GUARD
from kernlane._plan import Plan
from kernlane._plugin import clock
from kernlane._plugin.device.faults import DeviceGuard
from kernlane._plugin.device.usage import ACCOUNTING
from kernlane._plugin.tuning.findings import report_on
from kernlane._plugin.tuning.fresh_memory import fresh_memory
from kernlane._state.journal import Journal
from kernlane._tuning.record import Orders
from kernlane._tuning.session import Session
from kernlane._tuning.sweep import Preferred, Run, sweep

__tracebackhide__ = True

_Run = Run[pytest.TestReport]


class Autotuning:
    def __init__(self, plan: Plan, session: Session, guard: DeviceGuard, journal: Journal) -> None:
        self._session, self._guard, self._journal = session, guard, journal
        self._mode, self._root = plan.request.autotune, plan.project.root
        self._settings = plan.project.settings.autotune
        has_poison = {GUARD, "initcheck"}.intersection(plan.request.sanitize)  # Zeros would hide what these look for.
        self._fresh_memory = nullcontext if has_poison else fresh_memory
        self._orders = session.record.between_tests
        self._a_subtest_failed = False
        if self._mode != "tune":
            _compat.replace_calls(self._call)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        record, is_exempt = self._session.record, self._is_exempt(item)
        record.own()
        if self._mode == "tune" and not is_exempt:
            return (yield)
        mode = "tune" if is_exempt else self._mode
        self._orders = Orders(mode, item.nodeid, is_exempt, self._settings.max_runs if mode == "all" else 1)
        record.begin(self._orders)
        try:
            ran = yield
        finally:
            record.end()
        self._require_the_adapters()
        return ran

    def pytest_collection_finish(self) -> None:
        self._require_the_adapters()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._a_subtest_failed |= report.failed and hasattr(report, "context")

    def _require_the_adapters(self) -> None:
        """Without one, its tuner would go on timing, and check one configuration where the run promises all."""
        if self._mode != "tune" and (problems := self._session.unhooked.values()):
            fix = "Use a release that the adapter knows, or --autotune tune."
            lines = (f"--autotune {self._mode}: {problem}\n{fix}" for problem in problems)
            self._journal.stopped(ExitCode.MISSING, "\n".join(lines))
            pytest.exit("a tuner can't be hooked", ExitCode.MISSING)

    def _is_exempt(self, item: pytest.Item) -> bool:
        if not self._settings.exempt:
            return False
        _, colons, name = item.nodeid.partition("::")
        test = f"{os.path.relpath(item.path, self._root)}{colons}{name}"
        return f"{test}/".startswith(tuple(each + end for each in self._settings.exempt for end in ("/", "::", "[")))

    def _call(self, item: pytest.Item) -> pytest.TestReport:
        if self._orders.test != item.nodeid:  # A pytest that the test runs in its own process.
            return _compat.run_phase(item, "call")
        self._a_subtest_failed = False
        first = self._judged(_compat.run_phase(item, "call"))
        if not first.choices.searches:
            return first.report
        reports = [first.report]
        swept = sweep(first, partial(self._again, item, reports.append), self._orders.runs)
        if len(reports) > 1 and swept.decisive.failed:  # In case a plugin runs the test again.
            self._session.record.begin(replace(self._orders))
        report = report_on(swept, self._mode)
        report.start, report.stop = reports[0].start, reports[-1].stop
        report.duration = report.stop - report.start
        return report

    def _again(self, item: pytest.Item, note: Callable[[pytest.TestReport], None], preferred: Preferred) -> _Run:
        """Each run has new fixtures of its own, the same seeds, and the whole timeout."""
        if not (report := _compat.tear_down_to_run_again(item)).failed:
            item.config.stash[ACCOUNTING].carry_on()
            with clock.paused(item.config):
                self._session.record.begin(replace(self._orders, preferred=preferred))
            with self._fresh_memory():
                if (report := _compat.run_phase(item, "setup")).passed:
                    report = _compat.run_phase(item, "call")
        note(report)
        run, report.when = self._judged(report), "call"
        return run

    def _judged(self, report: pytest.TestReport) -> _Run:
        """pytest reports a subtest's failure at once, so it can't be tried out."""
        is_over = report.skipped or report.when != "call" or self._a_subtest_failed
        failed = (report.failed and not str(report.longrepr).startswith("[XPASS")) or self._a_subtest_failed
        return Run(report, self._session.record.choices(), failed, is_over or bool(self._guard.sticky_error()))
