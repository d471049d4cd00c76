"""A worker's main loop: runs single tests as it is told."""

import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager

import pytest
from msgspec import structs

from kernlane import _compat
from kernlane._coverage import recording
from kernlane._model.causes import Cause
from kernlane._model.errors import ExitCode
from kernlane._model.request import DEFAULT_TIMEOUT
from kernlane._model.results import Verdict, file_of
from kernlane._os.processes import leave
from kernlane._plugin import clock, in_run
from kernlane._plugin.device.usage import ACCOUNTING
from kernlane._plugin.selection.groups import CHAIN
from kernlane._plugin.selection.marker import declaration_of
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.cost import Counters
from kernlane._runner.protocol.link import Link
from kernlane._runner.worker.cleanup import Cleanup
from kernlane._runner.worker.growth import Growth
from kernlane._runner.worker.oom import OomKills
from kernlane._runner.worker.reports import TestReports
from kernlane._runner.worker.setup import MAXFAIL, Ending
from kernlane._runner.worker.threads import limiting_threads
from kernlane._runner.worker.timeouts import Timeouts
from kernlane._util.unmocked import time

__tracebackhide__ = True


class Serving:
    """Create it in the worker's own process, once the tests are collected."""

    takes_errors_over = True

    def __init__(self, link: Link, session: pytest.Session, ending: Ending, errors: Mapping[str, str]) -> None:
        """`errors` are those of the files that it could not collect."""
        assert isinstance(link.setup, orders.Worker)
        config = session.config
        self._link, self._session, self._ending, self._errors = link, session, ending, errors
        self._devices = [device.id for device in link.setup.pin]
        self._items = {item.nodeid: item for item in session.items}
        self._reports = TestReports(link, config)
        self._timeouts = Timeouts(link, config)
        self._guard, self._teardowns = config.stash[in_run.GUARD], config.stash[in_run.TEARDOWNS]
        self._cleanup = Cleanup(link, link.setup.pin, config)
        self._growth, self._oom_kills = Growth(), OomKills()
        self._item: pytest.Item | None = None
        self._is_torn_down = False
        """Whether the running test's own fixtures have been, with no error."""
        self._is_saved = False
        """Whether its coverage has been saved ahead of the shared fixtures' teardown."""
        self._must_retire = False
        self._order = orders.Run("")
        self._answer: object = None
        self._one_kernel_at_a_time = threading.Lock()
        config.stash[ACCOUNTING].lease = self._lease
        config.stash[clock.PAUSE] = lambda: self._timeouts.paused(self._item)
        self._teardowns.listener = self
        _compat.take_teardowns_over(session, self._tear_down)
        for plugin in (self._reports, self._timeouts, self._cleanup.leftovers, self):
            config.pluginmanager.register(plugin)

    def serve(self) -> None:
        session, order = self._session, self._link.receive()
        while isinstance(order, orders.Run):
            finished = self._run(order)
            if reason := session.shouldfail or session.shouldstop:
                self._link.send(structs.replace(finished, retiring=True))
                self._ending.stop(ExitCode.TESTS_FAILED if session.shouldfail else ExitCode.INTERRUPTED, str(reason))
                break
            goes_on = self._following and not finished.retiring  # Then it goes with the next `Started`.
            (self._link.hold if goes_on else self._link.send)(finished)
            if finished.retiring:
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
        self._link.send(messages.Started(item.location, self._timeouts.at_the_start(item), self._growth.restart()))
        self._item, began = item, Counters.read()
        self._is_torn_down = self._is_saved = False
        item.stash[CHAIN] = order.chain
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=self._items.get(order.then or ""))
        finally:
            self._item = None
        if not self._link.is_ours():
            leave(0)  # A fork that the test let run on.
        self._teardowns.tear_down_for(self._following)  # A plugin may have taken the protocol over.
        verdict, cause = self._reports.conclude(order.test, self._devices)
        peak, kept = self._growth.peak(compiled=bool(verdict.compile_seconds)), self._growth.kept()
        lost = self._oom_kills.explain(verdict)
        finished = messages.Finished(verdict, cause, peak_on_host=peak, kept_on_host=kept, lost_a_child=lost)
        finished = self._cleanup.after(item.nodeid, declaration_of(item).need, finished)
        return structs.replace(finished, cost=Counters.read().since(began), retiring=self._retires(item, finished))

    def _retires(self, item: pytest.Item, finished: messages.Finished) -> bool:
        """Tests that keep an order need one process, so it goes on with them for as long as it can."""
        self._must_retire |= finished.retiring
        if self._order.chain and isinstance(self._answer, orders.Run) and self._answer.chain == self._order.chain:
            return self._must_retire and finished.is_ruined
        leaves_the_file = not (following := self._following) or following.path != item.path
        return self._must_retire or (leaves_the_file and self._session.config.stash[in_run.LEAKS].are_beyond_undoing())

    @property
    def _following(self) -> pytest.Item | None:
        return self._items.get(self._answer.test) if isinstance(self._answer, orders.Run) else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        with limiting_threads(self._order.threads):
            return (yield)

    def pytest_enter_pdb(self, config: pytest.Config) -> None:
        if capture := config.pluginmanager.get_plugin("capturemanager"):
            capture.resume()  # pytest has just suspended it for the debugger.
        pytest.fail(
            "A worker has no terminal for the debugger. Run this test with --pdb, or with --workers 0.", pytrace=False
        )

    def _tear_down(self, guess: pytest.Item | None) -> None:
        """Learns the next test only now, and so tears down exactly the shared fixtures that it won't use."""
        if not (self._item and self._link.is_ours()):
            return _compat.tear_down_for(self._session, guess)
        try:
            _compat.tear_down_for(self._session, self._item.parent)
            self._is_torn_down = True
        finally:
            # A plugin that is about to run the test again has taken the shared fixtures out of reach.
            if _compat.nodes_set_up(self._session):
                goes_on = self._is_torn_down or self._order.chain
                self._answer = self._answer or (self._ask() if goes_on else orders.Rest())
                self._teardowns.tear_down_for(self._following)

    def tearing_down(self, fixture: Verdict | None) -> None:
        is_decided = fixture and self._is_torn_down and not self._guard.pending
        verdict = self._reports.so_far(self._devices) if is_decided else None
        if verdict and not self._is_saved:  # The verdict will outlive a crash from now on, and so must its lines.
            recording.go_on_to(f"the teardown after {verdict.id}")
            self._is_saved = True
        self._link.send(messages.TearingDown(fixture, verdict, self._reports.cause))

    def failed(self, fixture: Verdict) -> None:
        is_too_soon = self._answer is None and bool(self._guard.sticky_error())
        self._link.send(messages.FixtureFailed(fixture, is_too_soon))

    def _ask(self) -> object:
        cause, session, maxfail = self._reports.cause, self._session, self._session.config.stash[MAXFAIL]
        # pytest would repeat a shared fixture's lack of memory for every later test, so the fixtures must go.
        if cause is Cause.OUT_OF_MEMORY or (cause and maxfail):
            return orders.Rest()
        if session.shouldfail or session.shouldstop or self._guard.sticky_error():
            return orders.Rest()
        self._link.send(messages.Asking(time.monotonic(), self._growth.kept()))
        return self._link.receive() or orders.Rest()

    @contextmanager
    def _lease(self) -> Iterator[None]:
        """After an exception, whose traceback may hold tensors, the device stays held until the test ends."""
        with self._one_kernel_at_a_time:
            if self._link.is_ours():
                self._link.send(messages.Acquiring(time.monotonic()))
                self._link.receive()
            yield
            if not self._guard.sticky_error():
                self._cleanup.release_memory()
                self._link.send(messages.Released(time.monotonic()))
