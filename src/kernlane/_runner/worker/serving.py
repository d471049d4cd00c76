"""A worker's main loop: runs single tests as it is told."""

import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from time import monotonic

import pytest

from kernlane import _compat
from kernlane._jits.libraries import worker_guards
from kernlane._model.causes import Cause
from kernlane._model.errors import ExitCode
from kernlane._model.request import DEFAULT_TIMEOUT
from kernlane._model.results import file_of
from kernlane._os.processes import leave
from kernlane._plugin import in_run
from kernlane._plugin.device.usage import ACCOUNTING
from kernlane._plugin.selection.marker import declaration_of
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.link import Link
from kernlane._runner.worker.cleanup import Cleanup
from kernlane._runner.worker.reports import TestReports
from kernlane._runner.worker.setup import MAXFAIL, Ending
from kernlane._runner.worker.threads import limiting_threads
from kernlane._runner.worker.timeouts import Timeouts

__tracebackhide__ = True


class Serving:
    """Create it in the worker's own process, once the tests are collected."""

    def __init__(self, link: Link, session: pytest.Session, ending: Ending, errors: Mapping[str, str]) -> None:
        """`errors` are those of the files that it could not collect."""
        assert isinstance(link.setup, orders.Worker)
        config, journal = session.config, session.config.stash[in_run.JOURNAL]
        self._link, self._session, self._ending, self._errors = link, session, ending, errors
        self._devices = [device.id for device in link.setup.pin]
        self._items = {item.nodeid: item for item in session.items}
        self._reports = TestReports(link, config)
        self._timeouts = Timeouts(link, config)
        self._cleanup = Cleanup(link, link.setup.pin, config.stash[in_run.GUARD], journal)
        self._order = orders.Run("")
        self._answer: object = None
        self._is_warm = False
        self._one_kernel_at_a_time = threading.Lock()
        config.stash[ACCOUNTING].lease = self._lease
        for plugin in (self._reports, self._timeouts, self._cleanup.leftovers, *worker_guards(journal.note), self):
            config.pluginmanager.register(plugin)

    def serve(self) -> None:
        session, order = self._session, self._link.receive()
        while isinstance(order, orders.Run):
            finished = self._run(order)
            reason = session.shouldfail or session.shouldstop
            self._link.send(replace(finished, retiring=True) if reason else finished)
            if reason:
                self._ending.stop(ExitCode.TESTS_FAILED if session.shouldfail else ExitCode.INTERRUPTED, str(reason))
            if reason or finished.retiring:
                break
            order = self._answer if isinstance(self._answer, orders.Run) else self._link.receive()

    def _run(self, order: orders.Run) -> messages.Finished:
        self._order, self._answer = order, None
        if (item := self._items.get(order.test)) is None:
            location = (file := file_of(order.test), None, order.test)
            self._link.send(messages.Started(location, DEFAULT_TIMEOUT))
            self._reports.report_missing(order.test, location, self._errors.get(file))
            return messages.Finished(*self._reports.conclude(order.test, self._devices), retiring=True)
        self._link.clear_stacks()
        self._link.send(messages.Started(item.location, self._timeouts.at_the_start(item)))
        began = monotonic()
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=self._items.get(order.then or ""))
        if not self._link.is_ours():
            leave(0)  # A fork that the test let run on.
        if self._answer is None:  # A plugin has taken the protocol over.
            _compat.tear_down_for(self._session, None)
        finished = messages.Finished(*self._reports.conclude(order.test, self._devices))
        finished = self._cleanup.after(item.nodeid, declaration_of(item).need, finished)
        seconds, self._is_warm = monotonic() - began if self._is_warm else None, True
        return replace(finished, seconds=seconds)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        with limiting_threads(self._order.threads):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, object, object]:
        """Learns the next test only now, and so tears down exactly the shared fixtures that it won't use.

        Their errors, output and time then belong to this test's teardown, as they do under plain pytest.
        """
        clean = False
        try:
            outcome = yield
            clean = True
            return outcome
        finally:
            if self._link.is_ours() and self._answer is None:
                self._answer = self._ask() if clean else orders.Rest()
                following = self._items.get(self._answer.test) if isinstance(self._answer, orders.Run) else None
                _compat.tear_down_for(self._session, following)

    def _ask(self) -> object:
        cause, session, maxfail = self._reports.cause, self._session, self._session.config.stash[MAXFAIL]
        # pytest would repeat a shared fixture's lack of memory for every later test, so the fixtures must go.
        if cause is Cause.OUT_OF_MEMORY or (cause and maxfail):
            return orders.Rest()
        if session.shouldfail or session.shouldstop or session.config.stash[in_run.GUARD].sticky_error():
            return orders.Rest()
        self._link.send(messages.Asking(monotonic()))
        return self._link.receive() or orders.Rest()

    @contextmanager
    def _lease(self) -> Iterator[None]:
        """After an exception, whose traceback may hold tensors, the device stays held until the test ends."""
        with self._one_kernel_at_a_time:
            if self._link.is_ours():
                self._link.send(messages.Acquiring(monotonic()))
                self._link.receive()
            yield
            if not self._session.config.stash[in_run.GUARD].sticky_error():
                self._cleanup.release_memory()
                self._link.send(messages.Released(monotonic()))
