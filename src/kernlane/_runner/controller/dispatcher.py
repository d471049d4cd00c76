"""Owns the state of a run. Events come in and actions go out: it has no clock, process or file of its own."""

import enum
import itertools
import math
import signal
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from kernlane._devices.claims import Claim
from kernlane._jits.warm_cache import WarmCache
from kernlane._model.errors import ExitCode
from kernlane._os.log import log
from kernlane._plan import Plan
from kernlane._runner.controller import events
from kernlane._runner.controller.events import Action, Dump, HangUp, Note, Send, Signal, Stop
from kernlane._runner.controller.listing import Listing
from kernlane._runner.controller.passes import Pass
from kernlane._runner.controller.precompile import PrecompilePass
from kernlane._runner.controller.sharing import WaitNotices, note_survey, note_use
from kernlane._runner.controller.templates import Template, Templates
from kernlane._runner.controller.testing import TestPass
from kernlane._runner.controller.worker import Worker
from kernlane._runner.controller.workers import Workers
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.crash import OUT_OF_TIME, CrashReport
from kernlane._runner.protocol.limits import Limits
from kernlane._runner.scheduler.backlog import Collect
from kernlane._runner.scheduler.room import Room
from kernlane._runner.scheduler.scheduler import Scheduler
from kernlane._state.collection import LastCollection
from kernlane._util.exhaustive import assert_never

HEEDING_SECONDS = 1.0
"""Once the run is cut short, a process has this long to notice. If it does, it gets `TEARDOWN_SECONDS` more."""
TEARDOWN_SECONDS = 3.0


class Phase(enum.IntEnum):
    COLLECTING = enum.auto()
    TESTING = enum.auto()
    DISMISSING = enum.auto()
    """The workers are leaving, and nothing that they say counts."""
    CLOSING = enum.auto()
    """The reporter prints its summary, and the templates leave."""


@dataclass(frozen=True)
class Resources:
    """What has been found out about the host and about earlier runs."""

    env: Mapping[str, str] = field(default_factory=dict)
    """The variables of every process that imports the suite."""
    last_collection: LastCollection = field(default_factory=LastCollection)
    early_workers: Callable[[], int] = lambda: 0
    precompiling: tuple[int, WarmCache] | None = None
    """How many workers, if the run compiles ahead, and what is compiled already."""
    cores: float = math.inf
    memory: float = math.inf
    """What is available on the host as the run begins."""
    memory_for_a_worker: int = 0
    threads: int = 1
    """How many each process is allowed."""

    def room_for(self, workers: int) -> Room:
        return Room(self.cores, self.memory, workers, self.memory_for_a_worker)


class Dispatcher:
    def __init__(self, plan: Plan, opened: messages.Opened, resources: Resources, now: float) -> None:
        """The first reporter is running, and has said `opened`."""
        self.phase = Phase.COLLECTING
        self.has_news = True
        """Whether there is something to decide at the next `Tick`."""
        self._resources, self._limits, self._now, self._wall_time = resources, Limits.of(plan.request), now, 0.0
        self._actions: list[Action] = []
        self._do = do = self._actions.append
        numbers, isolate = itertools.count(orders.FIRST_REPORTER + 1), plan.isolate != "none"
        self.templates = Templates(plan, opened, resources.env, resources.last_collection, numbers, do)
        self._workers = Workers(self._limits, do, self.templates.tell_the_reporter)
        room = resources.room_for(most := opened.workers or 1)
        scheduler = Scheduler(plan.devices, most, numbers, isolate=isolate, keep_order=opened.keep_order, room=room)
        self._tests = TestPass(plan, opened, scheduler, do, self.templates.tell_the_reporter)
        self._passes: list[Pass] = [self._tests]
        if resources.precompiling:
            most, cache = resources.precompiling
            own = Scheduler((), most, numbers, isolate=isolate, room=resources.room_for(most))
            self._passes.insert(0, PrecompilePass(plan, own, self._tests, cache, do))
        self._listing = Listing(plan, self._tests, self.templates, self._workers, do)
        self._notices = WaitNotices(plan.devices)
        self._interruption: str | None = None
        self._began = now
        self.templates.open(now)

    @property
    def is_over(self) -> bool:
        return self.phase is Phase.CLOSING and not self._peers()

    @property
    def workers(self) -> Collection[Worker]:
        return self._workers.values()

    def claims(self) -> dict[int, Claim]:
        """What each worker holds. Publish these and `queue` before the ledger is unlocked."""
        return self._tests.scheduler.claims()

    def queue(self) -> list[Claim]:
        return self._tests.scheduler.queue() if self._is_under_way else []

    def handle(self, event: events.Event, now: float) -> list[Action]:
        self._now = now
        match event:
            case events.Heard(number, message):
                self._heard(self._peer(number), message)
            case events.Tick():
                self._tick(event)
            case events.Surveyed():
                note_survey(self.workers, self._passes, event, self._resources.threads, now)
            case events.Dumped(number, report):
                self._dumped(self._peer(number), report)
            case events.Exited(number, report):
                self._exited(self._peer(number), report)
            case events.Lost(number):
                self.templates.withdraw(number)
            case events.Interrupted(out_of_time):
                self._interrupt(out_of_time)
            case _:
                assert_never(event)
        actions, self._actions[:] = self._actions[:], []
        return actions

    @property
    def _is_under_way(self) -> bool:
        return self.phase < Phase.DISMISSING

    def _peer(self, number: int) -> Worker | Template:
        return self._workers.get(number) or self.templates.peers[number]

    def _peers(self) -> list[Worker | Template]:
        return [*(each for each in self._workers.values() if each.index is not None), *self.templates.peers.values()]

    def _owner_of(self, peer: Worker | Template) -> Pass:
        return self._passes[0] if peer.view and peer.view.role.precompiles else self._tests

    # Deciding

    def _tick(self, tick: events.Tick) -> None:
        self.has_news, self._wall_time = False, tick.wall_time
        for peer in self._peers():
            if peer.time_out(tick.heard_until):
                self._do(Dump(peer.number) if self._is_under_way else Signal(peer.number, signal.SIGKILL))
                peer.excused |= not self._is_under_way
        if self._is_under_way:
            self._schedule(tick)
            self._end_the_pass()
        if self.phase is Phase.DISMISSING and all(each.has_left for each in self._workers.values()):
            self._close()

    def _end_the_pass(self) -> None:
        """What runs alone waits until the workers are gone. The summary need not wait for their contexts."""
        tests, workers = self._tests, (each for each in self._workers.values() if each.owner is self._tests)
        if tests.scheduler.has_jobs or not all(each.has_left for each in workers):
            return
        if tests.scheduler.done or not tests.has_had_failures:
            self.has_news = tests.add_what_runs_alone(self._now - self._began)
            if not self.has_news:
                self._dismiss()  # Whatever still precompiles has no test waiting for it.

    def _schedule(self, tick: events.Tick) -> None:
        if self._tests.is_stopping:
            self._drop_work()
        elif self.phase is Phase.COLLECTING:
            self._listing.start_early_workers(self._resources.early_workers)
        self._tests.drop_impossible()
        for each in () if self._tests.failures_to_replay else self._passes:  # pytest may want to stop at a failure.
            for decision in each.scheduler.plan(tick.others if each is self._tests else (), tick.wall_time):
                self._workers.carry_out(each, decision, self._now)
        for worker in self._workers.pending():
            if not self._listing.holds_back(worker):
                self.templates.launch(worker, self._now)
                self._workers.introduce(worker)
        ours = self.claims().values()
        note_use(self._workers.values(), tick, ours)
        if notice := self._notices.due(self.queue(), tick, ours):
            log.info("%s", notice)
            self.templates.tell_the_reporter(orders.Say(notice))

    def _drop_work(self) -> None:
        for worker in self._workers.pending():
            self._workers.forget(worker)
        for each in self._passes:
            each.scheduler.expects_more = False
            each.scheduler.drop_backlog()

    # Hearing

    def _heard(self, peer: Worker | Template, message: messages.Message) -> None:
        if not self._is_under_way:
            self._hear_while_ending(peer, message)
        elif isinstance(peer, Template) and peer.excused:
            return  # It has given up collecting, which it reports as an interruption.
        elif request := peer.hear(message, self._now):
            if isinstance(request, messages.FromATest):
                self._hear_of_a_test(self._workers[peer.number], request)
                return
            self.has_news = True
            if isinstance(request, messages.FromTheReporter):
                self._hear_the_reporter(peer, request)
            else:
                self._hear_of_collecting(peer, request)

    def _hear_of_a_test(self, worker: Worker, request: messages.FromATest) -> None:
        """A worker that goes from test to test under one lease is no news, and so costs no look at the ledger."""
        goes_on = isinstance(request, messages.Finished) and worker.assigned and not request.retiring
        self._workers.hear(worker, request, self._now, self._wall_time)
        may_go_on = isinstance(request, messages.Asking) and not (
            self._tests.is_stopping or self._tests.failures_to_replay
        )
        if may_go_on and (renewal := worker.owner.scheduler.renew(worker.number)):
            self._workers.carry_out(worker.owner, renewal, self._now)
        elif not goes_on and not isinstance(request, messages.Started):
            self.has_news = True

    def _hear_while_ending(self, peer: Worker | Template, message: messages.Message) -> None:
        if isinstance(message, messages.Leaving):
            peer.excused = self.has_news = True
            peer.overdue = "has left" if isinstance(peer, Worker) else peer.overdue
            peer.clock.allow(0, self._now)
        elif isinstance(message, messages.Stopping):
            peer.clock.allow(TEARDOWN_SECONDS, self._now)
        elif peer.is_reporter and not self._interruption:
            peer.hear(message, self._now)  # It may still be collecting.

    def _hear_the_reporter(self, reporter: Worker | Template, request: messages.FromTheReporter) -> None:
        match request:
            case messages.Configured():
                self._workers.configure(request)
            case messages.Introduced():
                self._workers.introduced(request)
            case messages.Replayed():
                self._tests.failures_to_replay -= 1
            case messages.Enough():
                log.info("pytest wants no more tests")
                self._tests.is_stopping = True
            case messages.Leaving() if isinstance(reporter, Worker):
                self._workers.has_left(reporter)
            case messages.Leaving():
                self._stop(reporter, None)
                reporter.clock.allow(0, self._now)
                self._dismiss()
            case _:
                assert_never(request)

    def _hear_of_collecting(self, peer: Worker | Template, request: messages.FromCollecting) -> None:
        match request:
            case messages.Unforkable():
                if refusal := self.templates.unforkable(self.templates.peers[peer.number], request):
                    self._tests.stopping(None, refusal, self._now)
            case messages.PreloadedTooSoon():
                self.templates.preloaded_too_soon(request)
                peer.excused = True
            case messages.Ready():
                self._ready(peer, request)
            case messages.Stopping():
                self._stop(peer, request)
            case _:
                assert_never(request)

    def _ready(self, peer: Worker | Template, ready: messages.Ready) -> None:
        self.templates.ready(ready)
        if peer.lists and not self._tests.is_stopping and (jobs := self._listing.ready(peer, self._now)) is not None:
            self.phase = Phase.TESTING
            self._passes[0].add(jobs)
        if isinstance(peer, Template):
            return
        if peer.owner.scheduler.is_leaving(peer.number):
            peer.clock.allow(self._limits.exit, self._now)
        elif isinstance(peer.first, Collect) or self._tests.is_stopping:
            peer.assigned.clear()
            peer.owner.scheduler.finished(peer.number)
        else:
            self._workers.send_test(peer, self._now)

    def _stop(self, peer: Worker | Template, stopping: messages.Stopping | None) -> None:
        worker = self._workers.get(peer.number)
        peer.excused = bool(peer.ready) or self._owner_of(peer) is self._tests  # Or else it is a failed start.
        if peer.lists and not peer.ready:
            self._listing.record_errors(peer)
        if stopping:
            self._owner_of(peer).stopping(worker, stopping, self._now)
        if worker:
            worker.attempt = None
            self._workers.retire(worker, self._now)

    # Deaths

    def _dumped(self, peer: Worker | Template, report: CrashReport) -> None:
        peer.last_report = peer.explained(report)
        if self._is_under_way:
            self._do(Signal(peer.number, signal.SIGKILL))
            return
        if isinstance(peer, Worker) and (attempt := peer.attempt):
            peer.owner.died(peer, peer.last_report, self._now)
            peer.owner.started(attempt)  # It has a verdict, and still runs.
        elif not peer.ready:
            self._do(Note(peer.last_report.explain(f"the import of {peer.collecting or 'the conftests'}")))
        self._send_off(peer)

    def _exited(self, peer: Worker | Template, report: CrashReport) -> None:
        self.has_news = True
        report = replace(peer.last_report, status=report.status) if peer.last_report else peer.explained(report)
        log.info("process %d %s", peer.number, report.cause)
        self.templates.gone(peer.number)
        if isinstance(peer, Worker):
            self._workers.exited(peer, report)
        if peer.is_reporter:
            self._reporter_exited(peer, report)
        elif self._is_under_way and not peer.ready:
            self._died_starting(peer, report)
        elif self._is_under_way and isinstance(peer, Worker):
            peer.owner.died(peer, report, self._now)

    def _died_starting(self, peer: Worker | Template, report: CrashReport) -> None:
        """Whatever is amiss in an early worker, the lister meets it too, or the worker that takes its place."""
        is_a_template, owner = isinstance(peer, Template), self._owner_of(peer)
        if peer.excused or (isinstance(peer, Worker) and peer.is_early):
            return
        if (is_a_template or peer.lists) and self.templates.died_collecting(peer, report):
            return
        for worker in self._workers.pending():
            if is_a_template and worker.view == peer.view:
                self._workers.forget(worker)
        problem = report.explain(f"a worker that was starting{f' ({peer.collecting})' if peer.collecting else ''}")
        owner.failed_to_start(problem, hopeless=bool(report.overdue) and (peer.lists or owner is not self._tests))

    def _reporter_exited(self, reporter: Worker | Template, report: CrashReport) -> None:
        if self._is_under_way and (reporter.excused or self.templates.died_collecting(reporter, report)):
            self._workers.configure(None)
            return  # Another is started for the listing that is still wanted.
        if not self._interruption and not reporter.excused:
            early = replace(report, overdue=f"{report.cause} before it had finished")
            self._do(Stop(ExitCode.INTERNAL_ERROR, early.explain("pytest")))
        elif not self._interruption and report.status:
            self._do(Stop(ExitCode.TESTS_FAILED, report.explain("as it exited, pytest")))
        if self._is_under_way:
            self._dismiss()

    # Ending

    def _interrupt(self, out_of_time: bool) -> None:
        """When time is up, each running test first gets a verdict that shows where it was."""
        if not self._is_under_way:
            return
        self._interruption = "the time limit ran out" if out_of_time else "cancelled"
        log.info("%s", self._interruption)
        for peer in self._peers() if out_of_time else ():
            is_listing = not peer.ready and (peer.lists or peer.is_reporter)
            if is_listing or (peer.attempt and self._owner_of(peer) is self._tests):
                peer.overdue, peer.teardown = OUT_OF_TIME, None
                self._do(Dump(peer.number))
        self._dismiss()

    def _dismiss(self) -> None:
        self.phase, self._tests.is_stopping, self.has_news = Phase.DISMISSING, True, True
        self._drop_work()
        for peer in self._peers():
            is_importing = not peer.ready and (bool(self._interruption) or not peer.is_reporter)
            if not peer.overdue and (isinstance(peer, Worker) or is_importing):
                self._send_off(peer)

    def _send_off(self, peer: Worker | Template) -> None:
        """It is interrupted as by Ctrl-C, and so tears its fixtures down."""
        is_busy = bool(peer.attempt or peer.overdue or not (peer.ready or peer.has_stopped))
        self._do(Signal(peer.number, signal.SIGINT) if is_busy else Send(peer.number, orders.Retire()))
        peer.overdue = ""
        peer.clock.allow(HEEDING_SECONDS if is_busy else TEARDOWN_SECONDS, self._now)

    def _close(self) -> None:
        self.phase = Phase.CLOSING
        self._tests.settle()
        self.templates.tell_the_reporter(orders.Finish(self._interruption))
        for template in self.templates.peers.values():
            if template.ready and not template.is_reporter:
                self._do(HangUp(template.number))
                template.clock.allow(TEARDOWN_SECONDS if self._interruption else self._limits.exit, self._now)
