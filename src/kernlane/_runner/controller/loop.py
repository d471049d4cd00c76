"""Feeds the dispatcher with what happens, and does what it says. Every clock, process and file of the controller."""

import os
import selectors
import time
from contextlib import suppress

from msgspec import structs

from kernlane._devices.leasing import VARIABLE, leased_environment
from kernlane._devices.ledger import POLL_SECONDS
from kernlane._os.signals import CANCEL, OUT_OF_TIME, handling
from kernlane._plan import Plan
from kernlane._runner.controller import events
from kernlane._runner.controller.child import Child, Forks, ForkServer, is_lost
from kernlane._runner.controller.dispatcher import Dispatcher, Phase
from kernlane._runner.controller.leases import Leases
from kernlane._runner.controller.surveys import Surveys
from kernlane._runner.protocol import orders
from kernlane._runner.reporter.progress import SIGN_OF_LIFE_SECONDS
from kernlane._state.journal import Journal
from kernlane._util.exhaustive import assert_never
from kernlane._util.text import format_duration, say

_TICK_SECONDS = 0.02


class Loop:
    def __init__(self, plan: Plan, dispatcher: Dispatcher, server: ForkServer, reporter: Child) -> None:
        self._plan = plan
        self._dispatcher = dispatcher
        self._journal = Journal(plan.journal)
        self._leases = Leases(plan.devices)
        self._surveys = Surveys()
        self._servers: dict[str | None, ForkServer] = {None: server}
        """By capability, whose variables may have to be there when Python starts."""
        self._children: dict[int, Child] = {}
        self._selector = selectors.DefaultSelector()
        self._signals: list[int] = []
        self._began = self._shown_at = self._ticked_at = self._heard_until = time.monotonic()
        self._adopt(reporter)

    def run(self) -> None:
        # A signal is only noted, so that it can't fall between a verdict and its record.
        with handling((*CANCEL, OUT_OF_TIME), lambda number, _frame: self._signals.append(number)):
            try:
                while not self._dispatcher.is_over:
                    self._step()
            finally:
                for child in self._children.values():
                    child.close()
                self._leases.publish({}, ())
                for server in self._servers.values():
                    server.close()

    def _step(self) -> None:
        if self._signals:
            self._listen(0)
            self._handle(events.Interrupted(self._signals.pop(0) == OUT_OF_TIME))
        if self._dispatcher.has_news or time.monotonic() - self._ticked_at > _TICK_SECONDS:
            self._tick()
        is_backed_up = not all([child.channel.flush() for child in self._children.values()])  # noqa: C419
        if survey := self._surveys.take(self._dispatcher.workers):
            self._handle(survey)
        if not self._dispatcher.is_over:
            self._listen(0 if self._dispatcher.has_news else 0.002 if is_backed_up else POLL_SECONDS)

    def _tick(self) -> None:
        dispatcher, leases, self._ticked_at = self._dispatcher, self._leases, time.monotonic()
        with leases.transaction(list(dispatcher.claims().values()), waiting=bool(dispatcher.queue())) as others:
            tick = events.Tick(self._heard_until, time.time(), others, leases.memory, leases.sampled_at)
            actions = dispatcher.handle(tick, time.monotonic())
            leases.publish(dispatcher.claims(), dispatcher.queue())
        self._do(actions)
        leases.sample()
        if dispatcher.phase is Phase.COLLECTING and self._ticked_at - self._shown_at > SIGN_OF_LIFE_SECONDS:
            self._shown_at = self._ticked_at
            if not os.isatty(1):
                say(f"collecting for {format_duration(self._ticked_at - self._began)}")

    def _listen(self, seconds: float) -> None:
        self._heard_until = time.monotonic()  # All that was said by now is heard below, however long that takes.
        ready = self._selector.select(seconds)
        ended = [key.data for key, _ in ready if key.fileobj is key.data.process]
        for child in dict.fromkeys(key.data for key, _ in ready):
            for message in child.arrived():
                self._handle(events.Heard(child.number, message))
            if child.channel.ended:
                self._stop_listening(child)
        for child in list(self._children.values()):
            if child.has_dumped():
                self._handle(events.Dumped(child.number, child.crash_report()))
        for child in ended:
            report = child.crash_report(child.process.status())
            self._stop_listening(child)
            self._selector.unregister(child.process)
            self._children.pop(child.number).close()
            self._handle(events.Exited(child.number, report))

    def _handle(self, event: events.Event) -> None:
        self._do(self._dispatcher.handle(event, time.monotonic()))

    def _do(self, actions: list[events.Action]) -> None:
        for action in actions:
            if isinstance(action, events.OnTheJournal):
                self._write(action)
            elif isinstance(action, events.Spawn):
                self._spawn(action.setup, action.parent)
            else:
                self._act_on(self._children[action.peer], action)

    def _act_on(self, child: Child, action: events.Send | events.Signal | events.Dump | events.HangUp) -> None:
        match action:
            case events.Send(_, order):
                child.channel.hold(order)
            case events.Signal(_, number):
                child.process.signal(number)
            case events.Dump():
                child.dump_stacks()
            case events.HangUp():
                self._stop_listening(child)
                child.hang_up()
            case _:
                assert_never(action)

    def _write(self, action: events.OnTheJournal) -> None:
        match action:
            case events.Select(tests):
                self._journal.selected(tests)
            case events.Begin(test):
                self._journal.started(test)
            case events.Withdraw(test):
                self._journal.withdrawn(test)
            case events.Record(verdict):
                self._journal.verdict(verdict)
            case events.Note(text):
                self._journal.note(text)
            case events.Stop(exit_code, reason):
                self._journal.stopped(exit_code, reason)
            case _:
                assert_never(action)

    def _spawn(self, setup: orders.Setup, parent: int | None) -> None:
        lease = self._leases.by_worker.get(setup.number)
        if lease and isinstance(setup, orders.Worker):
            setup = structs.replace(setup, env={**setup.env, VARIABLE: leased_environment(lease, setup.pin)[VARIABLE]})
        forks = self._server_for(setup) if parent is None else self._children[parent].forks
        self._adopt(Child(self._plan, setup, forks, lease.descriptor if lease else None))
        if parent is not None and is_lost(forks):
            self._handle(events.Lost(parent))

    def _server_for(self, setup: orders.Setup) -> Forks:
        capability = setup.role.capability
        if (server := self._servers.get(capability)) and is_lost(server.forks):
            self._servers.pop(capability).close()
        if capability not in self._servers:
            own = self._plan.project.settings.capabilities[capability].env if capability else {}
            env = {**os.environ, **{str(name): own[name] for name in own}}
            self._servers[capability] = ForkServer.executed(self._plan, env)
        return self._servers[capability].forks

    def _adopt(self, child: Child) -> None:
        self._children[child.number] = child
        self._selector.register(child.channel, selectors.EVENT_READ, child)
        self._selector.register(child.process, selectors.EVENT_READ, child)

    def _stop_listening(self, child: Child) -> None:
        with suppress(KeyError, ValueError):
            self._selector.unregister(child.channel)
