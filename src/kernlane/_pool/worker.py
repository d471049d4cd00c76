"""A worker: a pytest process that collects, and then runs single tests as it is told."""

import atexit
import faulthandler
import gc
import os
import signal
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import monotonic

import pytest

from kernlane._coverage import recording
from kernlane._jits.libraries import worker_guards
from kernlane._model.errors import ExitCode
from kernlane._os.processes import leave
from kernlane._plan import Plan
from kernlane._plugin import in_run
from kernlane._plugin.device.usage import ACCOUNTING
from kernlane._plugin.selection.marker import declaration_of
from kernlane._plugin.verdicts import ran_out_of_memory
from kernlane._pool import messages
from kernlane._pool.aftercare import Aftercare
from kernlane._pool.benchmarking import Benchmarking
from kernlane._pool.capabilities import CapabilitySetup
from kernlane._pool.channel import Channel
from kernlane._pool.collecting import Collection
from kernlane._pool.configuring import WorkerSetup
from kernlane._pool.crowding import Crowding
from kernlane._pool.forwarding import Forwarder
from kernlane._pool.rehearsal import Rehearsal
from kernlane._pool.timeouts import Timeouts
from kernlane._state.journal import Journal

__tracebackhide__ = True

_QUICK_SECONDS = 0.01


def serve(plan: Plan, brief: messages.Brief, channel: Channel) -> None:
    """The life of a freshly forked worker."""
    os.environ.update(brief.env)
    recording.serve(brief.only_file)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with brief.stacks.open("a") as stacks:
        faulthandler.enable(stacks)
        faulthandler.register(messages.DUMP_STACKS, stacks)
        sys.argv = ["pytest", *plan.pytest_args]
        forwarder = Forwarder(channel)
        timeouts = Timeouts(plan, forwarder)
        worker = _Worker(plan, brief, channel, forwarder, timeouts)
        plugins = [WorkerSetup(brief, stacks), forwarder, Collection(brief, forwarder), timeouts, worker]
        if plan.ahead:
            plugins.append(Rehearsal(plan, forwarder))
        elif plan.compiles_ahead:
            plugins.append(Crowding(worker.is_crowded))
        if plan.side:
            plugins.append(Benchmarking(forwarder, is_base=plan.side == "base"))
        if brief.capability and not plan.standin:  # The hook is there to set a real device up.
            plugins.append(CapabilitySetup(brief.capability, plan.project.settings.capabilities[brief.capability]))
        code = pytest.main(plan.pytest_args, plugins=plugins)
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        leave(0 if worker.dismissed else code)


class _Worker:
    def __init__(
        self, plan: Plan, brief: messages.Brief, channel: Channel, forwarder: Forwarder, timeouts: Timeouts
    ) -> None:
        self._channel = channel
        self._forwarder = forwarder
        self._timeouts = timeouts
        self._journal = Journal(plan.journal)
        self._aftercare = Aftercare(self._journal, brief.pin, forwarder)
        self._items: dict[str, pytest.Item] = {}
        self._order = messages.Run("", None)
        self._answer: object = None
        self._goes_on = False
        self._warm = False
        self._ordered_at = 0.0
        self._ran_since = 0
        self._ahead = plan.ahead
        self._maxfail = 0
        self._one_kernel_at_a_time = threading.Lock()
        self.dismissed = False

    def is_crowded(self) -> bool:
        return self._order.crowded

    def pytest_configure(self, config: pytest.Config) -> None:
        self._maxfail, config.option.maxfail = config.option.maxfail, 0
        config.pluginmanager.register(self._aftercare.leftovers)
        config.stash[ACCOUNTING].lease = partial(self._lease, config)

    @contextmanager
    def _lease(self, config: pytest.Config) -> Iterator[None]:
        """After an exception, whose traceback may hold tensors, the device stays held until the test ends."""
        with self._one_kernel_at_a_time:
            if self._forwarder.in_worker():
                self._forwarder.send(messages.Acquiring(monotonic()))
                self._channel.receive()
            yield
            if not config.stash[in_run.GUARD].sticky_error():
                self._aftercare.release_memory()
                self._forwarder.send(messages.Released(monotonic()))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._items = {item.nodeid: item for item in session.items}
        for guard in worker_guards(self._journal.note):
            session.config.pluginmanager.register(guard)
        order = self._receive()
        while isinstance(order, messages.Run):
            finished = self._run(session, order)
            reason = session.shouldfail or session.shouldstop
            self._forwarder.send(replace(finished, spent=True, goes_on=False) if reason else finished)
            if reason:
                self._stop(ExitCode.TESTS_FAILED if session.shouldfail else ExitCode.INTERRUPTED, str(reason))
            if reason or finished.spent:
                break
            order = self._answer if isinstance(self._answer, messages.Run) else self._receive()
        self.dismissed = True
        return True

    def _run(self, session: pytest.Session, order: messages.Run) -> messages.Finished:
        self._order, self._answer, self._goes_on = order, None, False
        self._ran_since += 1
        self._forwarder.failure = None
        if (item := self._items.get(order.test)) is None:
            self._forwarder.report_missing(order.test)
            return messages.Finished(spent=not self._ahead)
        self._forwarder.send(messages.Started(item.location, self._timeouts.at_the_start(item)))
        began, following = monotonic(), self._items.get(next(iter(order.more), order.then or ""))
        session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if not self._forwarder.in_worker():
            leave(0)  # A fork that the test let run on.
        if self._answer is None:  # A plugin has taken the protocol over.
            session._setupstate.teardown_exact(None)
        finished = self._aftercare.inspect(item, declaration_of(item).need, self._forwarder.failure)
        seconds, self._warm = monotonic() - began if self._warm else None, True
        return replace(finished, goes_on=self._goes_on and not finished.spent, seconds=seconds)

    def _receive(self) -> object:
        order = self._channel.receive()
        self._ordered_at, self._ran_since = monotonic(), 0
        return order

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        """Learns the next test only now, and so tears down exactly the shared fixtures that it won't use.

        Their errors, output and time then belong to this test's teardown, as they do under plain pytest.
        """
        clean = False
        try:
            outcome = yield
            clean = True
            return outcome
        finally:
            if self._forwarder.in_worker() and self._answer is None:
                self._answer = self._ask(item) if clean else messages.Wait()
                following = self._items.get(self._answer.test) if isinstance(self._answer, messages.Run) else None
                item.session._setupstate.teardown_exact(following)

    def _ask(self, item: pytest.Item) -> object:
        failure, session = self._forwarder.failure, item.session
        # pytest would repeat a shared fixture's lack of memory for every later test, so the fixtures must go.
        if failure is not None and (self._maxfail or ran_out_of_memory(failure)):
            return messages.Wait()
        if session.shouldfail or session.shouldstop or item.config.stash[in_run.GUARD].sticky_error():
            return messages.Wait()
        if (order := self._order).more and failure is None:
            self._forwarder.send(messages.Deciding())  # Before the clock is read: see `Running.has_forfeited_more`.
            if monotonic() - self._ordered_at < messages.SECONDS_WITHOUT_ASKING:
                self._goes_on = True
                return messages.Run(order.more[0], order.then, order.more[1:], order.crowded)
        now = monotonic()
        self._forwarder.send(messages.Asking(now, quick=now - self._ordered_at < self._ran_since * _QUICK_SECONDS))
        return self._receive() or messages.Wait()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None, object, object]:
        outcome = yield
        gc.collect()
        gc.freeze()  # pytest would look through all that is left five times more.
        if session.exitstatus not in (exitstatus, ExitCode.OK, ExitCode.NOTHING_RAN):
            self._stop(
                ExitCode.TESTS_FAILED, f"a pytest_sessionfinish hook set the exit status to {session.exitstatus:d}"
            )
        return outcome

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        code = getattr(excinfo.value, "returncode", None)
        self._stop(ExitCode.INTERRUPTED if code is None else code, excinfo.exconly())

    def pytest_internalerror(self, excrepr: object) -> bool:
        self._stop(ExitCode.INTERNAL_ERROR, f"pytest failed inside a worker:\n{excrepr}")
        return True

    def _stop(self, code: int, reason: str) -> None:
        self._forwarder.send(messages.Stopping(code, reason))
        self.dismissed = True
