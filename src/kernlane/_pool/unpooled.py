"""The pytest plugin for a run without the pool: under xdist, or in one process. It has one lease for all tests."""

import functools
import operator
import os
import time
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import pytest

from kernlane._devices.device import Need, why_never
from kernlane._devices.leasing import holding, leased_environment
from kernlane._devices.ledger import Ledger
from kernlane._model.errors import ExitCode
from kernlane._model.results import Key
from kernlane._plan import Plan
from kernlane._plugin.selection.marker import declaration_of
from kernlane._plugin.verdicts import judge_collection, judge_test
from kernlane._state.journal import Journal


class Unpooled:
    """`workers` is the number for xdist, or 0 for this process alone."""

    def __init__(self, plan: Plan, workers: int) -> None:
        self._plan = plan
        self._workers = workers
        self._journal = Journal(plan.journal)
        self._lease = ExitStack()
        self._collected = False
        self._waited = 0.0
        self._reports: dict[str, list[pytest.TestReport]] = defaultdict(list)
        self._finished: set[str] = set()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        config.option.numprocesses = self._workers
        with self._lease:
            self._hold(Need())
            return (yield)

    def _hold(self, need: Need) -> None:
        """Nothing is held while waiting, so two such runs can't deadlock."""
        self._lease.close()
        if devices := self._plan.devices:
            contexts = max(device.context for device in devices) * max(0, self._workers - 1)
            whole = Need(need.memory + contexts, len(devices), need.exclusive)
            began = time.monotonic()
            lease, pin = self._lease.enter_context(holding(Ledger(), devices, whole, "a run without the pool"))
            self._waited += time.monotonic() - began
            os.environ.update(leased_environment(lease, pin))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if not self._workers:
            self._journal.selected(Key(item.nodeid) for item in session.items)
            needs = {declaration_of(item).need for item in session.items}
            possible = (need for need in needs if not why_never(need, self._plan.devices))
            if (largest := functools.reduce(operator.or_, possible, Need())).memory or largest.exclusive:
                self._hold(largest)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._collected = True
        self._journal.selected(map(Key, ids))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error and not self._collected:
            self._journal.stopped(
                ExitCode.TESTS_FAILED, "an xdist worker died while collecting. The pool would name the file."
            )

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._journal.verdict(judge_collection(report))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._journal.started(Key(nodeid))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.nodeid not in self._finished:
            self._reports[report.nodeid].append(report)
            if report.when not in ("setup", "call", "teardown"):  # The worker died, so no logfinish will come.
                self.pytest_runtest_logfinish(report.nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if reports := self._reports.pop(nodeid, None):
            self._finished.add(nodeid)
            verdict = judge_test(reports, [device.id for device in self._plan.devices])
            worker = getattr(reports[-1], "worker_id", "main")
            held = [
                span._replace(kind="holding") for span in verdict.spans if span.kind == "running" and verdict.devices
            ]
            spans = tuple(span._replace(worker=worker) for span in (*verdict.spans, *held))
            self._journal.verdict(replace(verdict, wait_seconds=round(self._waited, 4), spans=spans))
            self._waited = 0.0

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        """A worker that leaves after a device fault has reported its test already."""
        if crashitem in self._finished:
            report.when, report.outcome, report.longrepr = "setup", "passed", None
