"""The controller's loop: turns what workers say and suffer into verdicts, and into events for the scheduler."""

import itertools
import math
import signal
import time

import pytest

from kernlane._devices.backends import backend_of
from kernlane._devices.describe import describe_wait
from kernlane._model.errors import ExitCode
from kernlane._os.signals import CANCEL, OUT_OF_TIME, handling
from kernlane._plan import Plan
from kernlane._pool import messages
from kernlane._pool.ahead import Ahead
from kernlane._pool.backlog import Job
from kernlane._pool.briefing import Briefing
from kernlane._pool.crew import Crew
from kernlane._pool.decisions import Assign
from kernlane._pool.forkserver import ForkServer
from kernlane._pool.handle import Handle, Running
from kernlane._pool.jobs import listing_jobs
from kernlane._pool.limits import Limits
from kernlane._pool.pacing import Pacing
from kernlane._pool.replay import Replay
from kernlane._pool.rulings import Rulings
from kernlane._pool.scheduler import Scheduler
from kernlane._pool.spares import Spares
from kernlane._pool.startup import StartUp
from kernlane._state.journal import Journal
from kernlane._util.text import printable

_DISPATCH_EVERY = 0.02
_CATCH_UP_SECONDS = 1.0
_ANNOUNCE_AFTER = 1.0
_ANNOUNCE_EVERY = 60.0


class Pool:
    def __init__(self, session: pytest.Session, plan: Plan, server: ForkServer, workers: int) -> None:
        self._session = session
        self._plan = plan
        self._limits = Limits.of(plan.request)
        self._journal = Journal(plan.journal)
        self._replay = Replay(session, self._journal)
        ordered = any(getattr(session.config.option, name, False) for name in ("failedfirst", "newfirst", "stepwise"))
        isolate, numbers = plan.isolate != "none", itertools.count()
        self._scheduler = Scheduler(plan.devices, workers, isolate=isolate, keep_order=ordered, numbers=numbers)
        self._ahead = Ahead(plan, self._scheduler, numbers, self._journal) if plan.compiles_ahead else None
        self._rulings = Rulings(self._scheduler, self._replay, self._journal, plan.request.retries)
        if self._ahead:
            self._rulings.on_verdict = self._ahead.learn
        briefing = Briefing(session.config, plan, workers)
        self._crew = Crew(plan, self._scheduler, self._ahead.scheduler if self._ahead else None, server, briefing)
        self._spares = Spares(plan, session.config, workers, self._scheduler, self._crew, self._journal)
        self._start_up = StartUp(plan, briefing, self._rulings, self._replay, self._journal)
        self._signal: int | None = None
        self._announced_at = -math.inf
        self._wait_to_collect = 0.0
        """It is charged to the first test."""
        self._has_news = True
        self._dispatched_at = 0.0

    def run(self) -> None:
        self._scheduler.add([*listing_jobs(self._plan), *self._spares.jobs])
        self._scheduler.expects_more = True
        # A signal only sets a flag, so that it can't fall between a verdict and its record.
        with handling((*CANCEL, OUT_OF_TIME), lambda number, _frame: setattr(self, "_signal", number)):
            try:
                while not self._is_done() and not self._signal:
                    self._step()
                if self._signal:
                    self._catch_up()
                if self._signal == OUT_OF_TIME:
                    self._rulings.out_of_time(self._crew.handles.values())
            finally:
                self._crew.dismiss()
                if self._ahead:
                    self._ahead.close()
        if self._signal:
            raise self._session.Interrupted("the time limit ran out" if self._signal == OUT_OF_TIME else "cancelled")

    def _is_done(self) -> bool:
        """Whatever still compiles ahead by then has no test waiting for it."""
        return self._scheduler.done and not self._scheduler.expects_more

    def _step(self) -> None:
        if not self._crew.can_fork(self._journal):
            return
        self._spares.tend()
        if self._rulings.stopping or self._session.shouldfail or self._session.shouldstop:
            self._rulings.stopping = True
            self._scheduler.expects_more = False
            self._scheduler.drop_backlog()
            if self._ahead:
                self._ahead.scheduler.drop_backlog()
        self._rulings.drop_impossible()
        if self._has_news or time.monotonic() - self._dispatched_at > _DISPATCH_EVERY:
            self._has_news, self._dispatched_at = False, time.monotonic()
            self._crew.dispatch()
            self._announce_wait()
        if not self._is_done():
            self._listen()

    def _listen(self) -> None:
        now = time.monotonic()
        for handle, message in self._crew.listen():
            self._has_news |= not _is_routine(message)
            if self._ahead and handle.brief.ahead:
                self._ahead.hear(handle, message, self._crew)
            else:
                self._hear(handle, message)
        for handle in self._crew.handles.values():
            if handle.running and not handle.overdue and handle.running.has_forfeited_more(now):
                self._take_back(handle.running)

    def _catch_up(self) -> None:
        """Workers with quick tests are ahead of what has been heard. Each stops after a test, or is in a slow one."""
        self._rulings.stopping = True
        hurrying = [handle for handle in self._crew.handles.values() if handle.is_hurrying]
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while time.monotonic() < deadline and any(handle.running or handle.assigned for handle in hurrying):
            self._step()

    def _announce_wait(self) -> None:
        """Waiting for this run's own tests is routine, and goes unsaid."""
        now = time.time()
        for waiter in self._scheduler.queue() if now - self._announced_at > _ANNOUNCE_EVERY else ():
            rivals = [claim for claim in self._crew.others if claim.meets(waiter)]
            if rivals and now - waiter.since > _ANNOUNCE_AFTER:
                self._announced_at = now
                ahead = [*rivals, *self._scheduler.claims().values()]
                self._replay.say(printable(describe_wait(waiter, self._plan.devices, ahead)))
                return

    def _hear(self, handle: Handle, message: object) -> None:
        match message:
            case messages.Reported() | messages.Warned():
                handle.events.append(message)
            case messages.Started():
                handle.events.clear()
                self._journal.started(handle.start_test(message, self._wait_to_collect).job.key)
                self._wait_to_collect = 0.0
            case messages.Finished():
                self._on_finished(handle, message)
            case messages.Collecting(node):
                handle.collecting = node
                handle.capture_files += handle.channel.take_descriptors()
                handle.allow(
                    self._limits.first_import if node and not handle.assigned[0].job.is_a_test else self._limits.start
                )
            case messages.Ready():
                self._on_ready(handle, message)
            case messages.Stopping(code, reason):
                self._on_stopping(handle, code, reason)
            case int(status):
                self._on_gone(handle, status)
            case _:
                self._hear_mid_test(handle, message)

    def _hear_mid_test(self, handle: Handle, message: object) -> None:
        match message:
            case messages.Allow(seconds):
                handle.allow(seconds)
            case messages.Asking(at, quick):
                handle.pause_clock(at)
                self._take_back(handle.running)
                self._scheduler.asked(handle.id, quick=quick)
            case messages.Deciding() if handle.running:
                handle.running.deciding = True
            case messages.Acquiring(at) if handle.running:
                handle.pause_clock(at)
                handle.running.acquiring(at)
                self._scheduler.acquiring(handle.id, time.time())
            case messages.Released(at) if handle.running:
                handle.running.released(at)
                self._scheduler.released(handle.id)

    def _on_ready(self, handle: Handle, ready: messages.Ready) -> None:
        handle.ready, handle.session, handle.checksum = True, ready.session, ready.checksum
        self._spares.vet(handle)
        if handle.spent:
            handle.assigned.clear()
            self._crew.expect_exit(handle)
            return
        if handle.brief.lists_tests:
            self._wait_to_collect = handle.assigned[0].waited
        if (jobs := self._start_up.ready(handle, ready)) is not None:
            self._begin(jobs)
        if not handle.assigned[0].job.is_a_test or self._rulings.stopping:
            handle.assigned.clear()
            handle.allow(0)
            self._scheduler.finished(handle.id)
        else:
            self._crew.send_assignment(handle)

    def _begin(self, jobs: list[Job]) -> None:
        self._scheduler.expects_more = False
        self._scheduler.drop_backlog()  # Spares that found no room.
        has_contexts = any(backend_of(device).sees_contexts for device in self._plan.devices)
        self._scheduler.pacing = Pacing(self._start_up.seconds, has_contexts)
        (self._ahead or self._scheduler).add(jobs)

    def _on_finished(self, handle: Handle, finished: messages.Finished) -> None:
        running, handle.running = handle.running, None
        assert running
        if pacing := self._scheduler.pacing:
            pacing.finished(running.job, finished.seconds, time.time())
        if finished.goes_on:
            handle.assigned.append(Assign(handle.id, running.more[0], None, 0.0, running.more[1:]))
            self._scheduler.went_on(handle.id, running.more[0])
        else:
            self._take_back(running)
        self._rulings.finished(handle, running, finished.broken_device)
        handle.shared &= finished.goes_on  # Sharing is noted only at each dispatch.
        if finished.spent:
            handle.spent = True
            self._crew.expect_exit(handle)
        elif finished.goes_on:
            handle.allow(self._limits.start)
        else:
            handle.allow(self._limits.start if handle.assigned else 0)
            self._scheduler.finished(handle.id, finished.kept)

    def _take_back(self, running: Running | None) -> None:
        if running:
            self._scheduler.put_back(*running.more)
            running.more = ()

    def _on_stopping(self, handle: Handle, code: int, reason: str) -> None:
        self._rulings.stopping = True
        self._journal.stopped(code, reason)
        if handle.brief.lists_tests and not handle.ready:
            self._replay.collection(handle.events, handle.assigned[0].job.key.target)
        handle.ready = True
        handle.running = None
        self._crew.expect_exit(handle)

    def _on_gone(self, handle: Handle, status: int) -> None:
        if handle.running:
            self._take_back(handle.running)
            self._rulings.died(handle, handle.running, handle.remains(status))
        elif not handle.ready:
            self._start_up.died(handle, handle.remains(status))
            if handle.brief.lists_tests and self._spares.start_over():
                return
        elif status:
            self._on_death_at_exit(handle, status)
        for unstarted in handle.assigned:
            if not unstarted.job.spare:
                self._scheduler.put_back(unstarted.job, *unstarted.more)

    def _on_death_at_exit(self, handle: Handle, status: int) -> None:
        """No test is blamed, but what would have failed plain pytest fails the run."""
        problem = handle.remains(status).explain(f"after its last test, worker {handle.brief.name}")
        if status == -signal.SIGKILL or handle.spent:
            self._journal.note(problem)
        else:
            self._journal.stopped(ExitCode.TESTS_FAILED, problem)


def _is_routine(message: object) -> bool:
    """Whether it leaves the scheduler with nothing new to decide."""
    if isinstance(message, messages.Finished):
        return message.goes_on
    return isinstance(
        message, (messages.Reported, messages.Started, messages.Allow, messages.Deciding, messages.Warned)
    )
