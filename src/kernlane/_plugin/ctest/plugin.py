"""Adds CTest's tests to the collection, and keeps their fixtures and their order through all that selects tests."""

from collections.abc import Collection, Generator, Sequence
from contextlib import nullcontext

import pytest

from kernlane._model.ctest import CTEST, CTest
from kernlane._model.results import Outcome
from kernlane._plan import Plan, Role
from kernlane._plugin import clock
from kernlane._plugin.ctest.execution import Execution
from kernlane._plugin.ctest.items import CTestError, CTestItem, CTestSuite, markers_of
from kernlane._plugin.ctest.process import Result, Show, Status
from kernlane._plugin.selection.groups import ALONE, FOLLOWS
from kernlane._plugin.verdicts import OUTCOME
from kernlane._selection.ctest import Relations, implies_ctests
from kernlane._state.journal import Journal

_OUTCOMES = {Status.TIMED_OUT: Outcome.TIMEOUT, Status.CRASHED: Outcome.CRASHED, Status.NOT_STARTED: Outcome.ERROR}


class CTestCollection:
    """Register it before `Deselection`, which must see the tests that this brings back."""

    def __init__(self, plan: Plan, role: Role, journal: Journal) -> None:
        assert plan.ctest
        self._plan, self._ctest, self._role, self._journal = plan, plan.ctest, role, journal
        self._relations = Relations(plan.ctest.tests)
        self._execution = Execution(plan.ctest, self._relations, plan.scratch)
        self._is_wanted = True
        self._items: dict[str, CTestItem] = {}
        self._selected: Collection[str] = ()
        self._is_narrowing = False

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", f"{CTEST}: a test that CTest lists")
        for label in sorted({name for test in self._ctest.tests for name in markers_of(test)} - {CTEST}):
            config.addinivalue_line("markers", f"{label}: a label of CTest's")
        if config.args_source is not pytest.Config.ArgsSource.ARGS:
            config.args = [] if self._ctest.alone else config.args
        elif self._ctest.by_default:  # There are paths among pytest's own arguments.
            self._is_wanted = implies_ctests(self._plan.project, config.args)
        self._execution.waiting = lambda: clock.paused(config)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed and self._is_wanted:
            reason = "CTest's tests run real programs, which can't use the stand-in GPU" if self._role.standin else None
            place = {"name": CTEST, "nodeid": CTEST, "path": self._plan.project.root / CTEST}
            report.result.append(
                CTestSuite.from_parent(collector, tests=self._ctest.tests, run=self._run, skip_reason=reason, **place)
            )
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        """``-k``, ``-m`` and ``--deselect`` are applied inside."""
        self._items = {item.test.name: item for item in items if isinstance(item, CTestItem)}
        for name, item in self._items.items() if not self._role.standin else ():
            item.stash[FOLLOWS] = [self._items[each] for each in self._relations.earlier[name] if each in self._items]
            item.stash[ALONE] = bool(item.test.properties.get("RUN_SERIAL"))
        self._is_narrowing = True
        try:
            yield
        finally:
            self._is_narrowing = False
        self._complete(items)
        if dropped := [item for name, item in self._items.items() if name not in self._selected]:
            config.hook.pytest_deselected(items=dropped)

    @pytest.hookimpl(wrapper=True)
    def pytest_deselected(self, items: Sequence[pytest.Item]) -> Generator[None]:
        """Some of ours may come back, so they are reported once that is known."""
        if self._is_narrowing and isinstance(items, list):
            items[:] = [item for item in items if not isinstance(item, CTestItem)]
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None]:
        """``--lf``, ``--ff`` and some plugins narrow or shuffle the tests after all others have."""
        self._complete(session.items)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """The pool needs no lock for this, since it gives a test with RUN_SERIAL a turn of its own."""
        with nullcontext() if self._role.pooled or isinstance(item, CTestItem) else self._execution.beside_others():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo and isinstance(error := call.excinfo.value, CTestError) and error.status in _OUTCOMES:
            setattr(report, OUTCOME, _OUTCOMES[error.status].value)
        return report

    def pytest_sessionfinish(self) -> None:
        for name, result in self._execution.clean_up_again():
            if result.status.is_failure:
                headline = result.message.partition("\n")[0]
                self._journal.note(f"{CTEST}::{name} failed to clean up after a test that ran again: {headline}")

    def _run(self, test: CTest, show: Show) -> Result:
        if self._role.pooled:
            return self._execution.run(test, show)
        return self._execution.run_in_any_order(test, self._selected, show)

    def _complete(self, items: list[pytest.Item]) -> None:
        """Brings back the tests that those in `items` need, and puts ours in their order."""
        kept = [item.test.name for item in items if isinstance(item, CTestItem)]
        needed = self._relations.with_companions(kept)
        names = dict.fromkeys([*kept, *(name for name in self._items if name in needed)])
        self._selected = dict.fromkeys(self._relations.in_order(names))
        ours = [self._items[name] for name in self._selected]
        if len(ours) > len(kept):
            items[:] = [*(item for item in items if not isinstance(item, CTestItem)), *ours]
        else:
            remaining = iter(ours)
            items[:] = [next(remaining) if isinstance(item, CTestItem) else item for item in items]
