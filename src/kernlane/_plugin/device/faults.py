"""Fails the test that broke the device, even if it never looked, so that the next one isn't blamed."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import pytest

from kernlane._devices.backends import backend_of
from kernlane._devices.backends.backend import Driver
from kernlane._os.processes import leave
from kernlane._plan import Plan, Role
from kernlane._plugin.device.driver_log import DriverLog
from kernlane._plugin.device.sanitizers import Sanitizer
from kernlane._plugin.selection.marker import declaration_of
from kernlane._state.journal import Journal

__tracebackhide__ = True

_IF_INTENDED = "If the test means to do this, mark it with @pytest.mark.kernlane(allow_faults=True)."


class DeviceGuard:
    def __init__(self, plan: Plan, role: Role, journal: Journal, sanitizer: Sanitizer | None = None) -> None:
        self._plan = plan
        self._sanitizer = sanitizer
        self._journal = journal
        self._log = DriverLog()
        self._backend = backend_of(plan.devices[0]) if plan.devices else None
        self._driver: Driver | None = None
        self._has_run_a_test = False
        self._sticky: str | None = None
        self._judged = False
        self.pending: str | None = None
        """A fault of the running test that was found before a shared fixture's teardown."""
        self._pooled = role.pooled
        """A pool's worker has itself replaced after a fault."""

    def sticky_error(self) -> str | None:
        """Wait for the device, and name the error that has ruined this process's context, if one has."""
        if self._driver and not self._sticky:
            self._sticky = self._driver.sticky_error()
        return self._sticky

    @property
    def is_spent(self) -> bool:
        """Whether only a fresh process could judge another test."""
        return bool(self._sanitizer and self._sanitizer.is_spent)

    def has_context(self) -> bool:
        return bool(self._driver and self._driver.has_context())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """A file that breaks the device as it is imported would fail every test, so it counts as a crash."""
        report = yield
        driver = self._backend.driver(only_if_loaded=True) if self._pooled and self._backend else None
        if driver and (error := driver.sticky_error()):
            print(f"The import left the device with {error}")
            leave(1)
        if (
            driver
            and self._sanitizer
            and isinstance(collector, pytest.File)
            and (found := self._sanitizer.inspect(None))
        ):
            report.outcome, report.longrepr, report.result = "failed", found, []
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        with self._failing(item, lambda: self._fault_of_the_test(item)):
            return (yield)

    pytest_runtest_teardown = pytest_runtest_call

    def settle(self, item: pytest.Item) -> None:
        """Put what has happened so far down to `item`."""
        self.pending = self._fault_of_the_test(item)
        self._log.start()

    @contextmanager
    def apart(self, scope: pytest.Collector) -> Iterator[None]:
        """Raises for a fault in the block, which tears down a fixture of `scope`. Call `settle` first."""
        try:
            with self._failing(scope, lambda: self._fault(scope)):
                yield
        finally:
            self._log.start()

    @contextmanager
    def _failing(self, node: pytest.Item | pytest.Collector, find: Callable[[], str | None]) -> Iterator[None]:
        self._log.start()
        try:
            yield
        except (KeyboardInterrupt, pytest.exit.Exception):
            raise
        except BaseException as error:
            if fault := find():
                own = node.repr_failure(pytest.ExceptionInfo.from_exception(error))
                raise pytest.fail.Exception(
                    f"{fault}\n\nThe {_noun(node)}'s own outcome:\n{own}", pytrace=False
                ) from None
            raise
        if fault := find():
            pytest.fail(fault, pytrace=False)

    def _fault_of_the_test(self, item: pytest.Item) -> str | None:
        earlier, self.pending, latest = self.pending, None, self._fault(item)
        return earlier or latest

    def _fault(self, node: pytest.Item | pytest.Collector) -> str | None:
        findings = self._log.stop()
        if not self._driver or self._judged:
            return None
        error = self.sticky_error()
        sanitized = self._sanitizer.inspect(error) if self._sanitizer else ""
        self._judged = bool(error)
        if declaration_of(node).allow_faults or (error and findings.sticky_error_asserted):
            return None
        if self._sanitizer and sanitized:
            self._sanitizer.convict()
            return sanitized
        if error:
            lasting = f"The {_noun(node)} left the device with this error, which no later work survives."
            return f"{error}\n{lasting}\n{_IF_INTENDED}"
        if findings.ignored_launches:
            launches = "\n".join(findings.ignored_launches)
            unnoticed = "The driver refused this launch, so the kernel never ran, and no exception said so."
            return f"{launches}\n{unnoticed}\n{_IF_INTENDED}"
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Outside the pool, keeps later tests away from a ruined context."""
        if not self._has_run_a_test:
            self._has_run_a_test = True
            self._load_driver()
        self._log.start()
        ran = yield
        if self._sticky and not self._pooled:
            if hasattr(item.config, "workerinput"):
                leave(1)  # xdist starts another worker.
            item.session.shouldfail = f"{item.nodeid} left the device unusable for this process"
        return ran

    def _load_driver(self) -> None:
        """Not before the first test, because the process that collected may only be there to be forked."""
        if not self._backend:
            return
        self._driver = self._backend.driver()
        if self._driver and self._plan.project.settings.check_launches and not self._driver.listen(self._log.hear):
            self._journal.note(f"this {self._backend.vendor} driver has no error log, so refused launches go unseen")


def _noun(node: pytest.Item | pytest.Collector) -> str:
    return "test" if isinstance(node, pytest.Item) else "teardown"
