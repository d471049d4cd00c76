"""A run without the pool: under xdist, or in one process. It has one lease for all tests."""

import faulthandler
import functools
import operator
import os
import time
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import ExitStack

import pytest
from msgspec import structs

from kernlane import _compat
from kernlane._devices.confinement import confine_to
from kernlane._devices.device import Device, Need, mask_of, pinned_environment, why_never
from kernlane._devices.leasing import holding, leased_environment
from kernlane._devices.ledger import Ledger
from kernlane._model.errors import ExitCode, UsageError
from kernlane._model.results import Key
from kernlane._os import host
from kernlane._os.log import log
from kernlane._plan import Plan
from kernlane._plugin.selection.marker import declaration_of
from kernlane._plugin.verdicts import RERUN, judge_collection, judge_test, tries_in
from kernlane._runner.controller.max_workers import default_workers
from kernlane._runner.reporter.progress import showing_progress
from kernlane._runner.reporter.session import (
    debugging_flags,
    informs_only,
    keep_pytest_cov_out,
    own_workers,
    run_pytest,
)
from kernlane._state.journal import Journal

_IDLE_IN_A_DEBUGGER = ("--timeout", "--collect")
"""A failure's command may have these, and must still work with ``--pdb`` added."""


def run_unpooled(plan: Plan) -> None:
    faulthandler.enable(os.dup(2))  # Shows which conftest crashed, before pytest does this itself.
    chooser = _Chooser(plan)
    Journal(plan.journal).ended(run_pytest(plan, [chooser]), chooser.informs_only)


def _largest_first(plan: Plan) -> list[Device]:
    """A test uses the first device unless it names another, and none can be given its own here."""
    return sorted(plan.devices, key=lambda device: -device.memory)


class _Chooser:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.informs_only = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        self.informs_only = informs_only(early_config)
        if not self.informs_only:
            early_config.pluginmanager.register(Unpooled(self._plan, self._prepare(early_config)))
        return (yield)

    def _prepare(self, config: pytest.Config) -> int:
        """Returns the number of workers."""
        plan, cpus = self._plan, host.cpu_count()
        if (workers := own_workers(plan, config)) is None:
            workers = default_workers(plan.devices, cpus, host.memory_available(), os.environ)
        debugging = debugging_flags(config)
        if flags := [each for each in plan.request.pool_flags if not (debugging and each in _IDLE_IN_A_DEBUGGER)]:
            cause, remedy = (
                (debugging[0], "Drop one of the two") if debugging else ("the suite's own -n 0", "Add --workers N")
            )
            raise UsageError(f"{flags[0]} needs the pool, and {cause} turns it off. {remedy}.")
        if workers > 1 and any(device.one_process for device in plan.devices):
            raise UsageError("these devices serve one process each, and xdist can't pin its workers. Use the pool.")
        if plan.request.coverage:
            keep_pytest_cov_out(plan, config)
        os.environ.update(pinned_environment(_largest_first(plan)))
        os.environ.update(host.thread_environment(cpus, max(1, workers), os.environ))
        _compat.early_options(config).numprocesses = workers
        log.info("the tests run %s", f"under xdist, on {workers} workers" if workers else "in one process")
        return workers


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
        if devices := _largest_first(self._plan):
            contexts = max(device.context for device in devices) * max(0, self._workers - 1)
            whole = Need(need.memory + contexts, len(devices), need.exclusive)
            began = time.monotonic()
            lease, pin = self._lease.enter_context(holding(Ledger(), devices, whole, "a run without the pool"))
            self._waited += time.monotonic() - began
            confine_to(*mask_of(pin))
            os.environ.update(leased_environment(lease, pin))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if self._workers:  # A thread would be in the way of tests that run in this process.
            with showing_progress(self._plan, session.config):
                return (yield)
        self._journal.selected(Key(item.nodeid) for item in session.items)
        needs = {declaration_of(item).need for item in session.items}
        possible = (need for need in needs if not why_never(need, self._plan.devices))
        if (largest := functools.reduce(operator.or_, possible, Need())).memory or largest.exclusive:
            self._hold(largest)
        return (yield)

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
        if any(report.outcome == RERUN for report in tries_in(self._reports.get(nodeid, ()))[-1]):
            return  # A plugin will run it again.
        if reports := self._reports.pop(nodeid, None):
            self._finished.add(nodeid)
            verdict = judge_test(reports, [device.id for device in self._plan.devices])
            worker = getattr(reports[-1], "worker_id", "main")
            held = [
                span._replace(kind="holding") for span in verdict.spans if span.kind == "running" and verdict.devices
            ]
            spans = tuple(span._replace(worker=worker) for span in (*verdict.spans, *held))
            self._journal.verdict(structs.replace(verdict, wait_seconds=round(self._waited, 4), spans=spans))
            self._waited = 0.0

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        """A worker that leaves after a device fault has reported its test already."""
        if crashitem in self._finished:
            report.when, report.outcome, report.longrepr = "setup", "passed", None
