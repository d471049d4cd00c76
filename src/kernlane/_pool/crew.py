"""The live workers: carries the scheduler's decisions out, keeps the ledger in step, and listens."""

import os
import selectors
import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from kernlane._devices.claims import Claim
from kernlane._devices.device import Need
from kernlane._devices.ledger import POLL_SECONDS, Lease, Ledger
from kernlane._devices.meter import Meter
from kernlane._os.host import THREAD_VARIABLES
from kernlane._plan import Plan
from kernlane._pool import messages
from kernlane._pool.briefing import Briefing
from kernlane._pool.decisions import Assign, Decision, Grant, Rest, Retire, Start
from kernlane._pool.forkserver import ForkServer
from kernlane._pool.handle import Handle
from kernlane._pool.limits import Limits
from kernlane._pool.sampler import Sampler
from kernlane._pool.scheduler import Scheduler
from kernlane._state.journal import Journal

_TEARDOWN_SECONDS = 2.0
_NAP_SECONDS = 0.003


class Crew:
    def __init__(
        self, plan: Plan, scheduler: Scheduler, ahead: Scheduler | None, server: ForkServer, briefing: Briefing
    ) -> None:
        """`ahead` has the workers that compile ahead, which hold nothing."""
        self._ahead = ahead
        self._plan = plan
        self._scheduler = scheduler
        self._briefing = briefing
        self._limits = Limits.of(plan.request)
        self._servers: dict[tuple[str | None, bool], ForkServer] = {(None, False): server}
        """By capability, and by whether its workers have a stand-in."""
        self._ledger = Ledger()
        self._meter = Meter(plan.devices)
        self._sampler = Sampler(self._meter)
        self._queue_place: Lease | None = None
        self._selector = selectors.DefaultSelector()
        self.handles: dict[int, Handle] = {}
        self.others: list[Claim] = []
        """What everyone else held and waited for at the last dispatch."""

    def can_fork(self, journal: Journal) -> bool:
        return all(server.is_ready(POLL_SECONDS, self._limits.start, journal) for server in self._servers.values())

    def dispatch(self) -> None:
        with self._ledger.transaction() as others:
            ours = self._scheduler.claims().values()
            self.others = others + self._meter.unclaimed([*others, *ours], waiting=bool(self._scheduler.queue()))
            decisions = self._scheduler.plan(self.others, time.time())
            rehearsing = self._ahead.plan((), time.time()) if self._ahead else []
            leases = {
                start.worker: self._ledger.open() for start in (*decisions, *rehearsing) if isinstance(start, Start)
            }
            claims = self._scheduler.claims()
            for worker, claim in claims.items():
                (leases.get(worker) or self.handles[worker].lease).write(self._meter.stamp(claim))
            self._publish_queue()
        for decision in (*decisions, *rehearsing):
            if isinstance(decision, Start):
                self._start(decision, leases[decision.worker], ahead=decision.worker not in claims)
            else:
                self._tell(self.handles[decision.worker], decision)
        self._note_sharing([*others, *claims.values()])
        self._sampler.sample(self.handles.values())

    def _publish_queue(self) -> None:
        if queue := self._scheduler.queue():
            self._queue_place = self._queue_place or self._ledger.open()
            self._queue_place.write(*queue)
        elif self._queue_place:
            self._ledger.close(self._queue_place)
            self._queue_place = None

    def _note_sharing(self, claims: list[Claim]) -> None:
        holders = Counter(key for claim in claims if not claim.queued for key in claim.devices)
        for handle in self.handles.values():
            handle.shared |= any(holders[device.key] > 1 for device in handle.brief.pin)

    def _start(self, start: Start, lease: Lease, *, ahead: bool) -> None:
        brief = self._briefing.brief(start, lease, ahead=ahead)
        handle = Handle(start.worker, brief, self._server_for(start.first.job.need), lease)
        self.handles[start.worker] = handle
        handle.assigned.append(start.first)
        handle.allow(self._limits.start)
        self._selector.register(handle.channel, selectors.EVENT_READ, handle)
        self._selector.register(handle.process, selectors.EVENT_READ, handle)

    def _scheduler_of(self, handle: Handle) -> Scheduler:
        return self._ahead if self._ahead and handle.brief.ahead else self._scheduler

    def _server_for(self, need: Need) -> ForkServer:
        if (kind := (need.capability, bool(need.target))) not in self._servers:
            env = self._plan.project.settings.capabilities[need.capability].env if need.capability else {}
            changes = {str(name): env[name] for name in env}
            self._servers[kind] = self._servers[None, False].sibling(changes, standin=bool(need.target))
        return self._servers[kind]

    def _tell(self, handle: Handle, decision: Decision) -> None:
        match decision:
            case Assign():
                handle.assigned.append(decision)
                self.send_assignment(handle)
            case Grant() if handle.running:
                handle.running.granted()
                handle.answer(messages.Granted())
            case Rest():
                handle.answer(messages.Wait())
            case Retire():
                handle.channel.send(messages.Quit())
                handle.allow(self._limits.exit)

    def send_assignment(self, handle: Handle) -> None:
        order = handle.assigned[-1]
        then, more = order.then.id if order.then else None, tuple(job.id for job in order.more)
        handle.answer(messages.Run(order.job.id, then, more, self._is_crowded()))
        if not handle.running:
            handle.allow(self._limits.start)

    def _is_crowded(self) -> bool:
        """A number of threads that the user has set stands."""
        return bool(self._ahead and self._scheduler.expects_more and os.environ.keys().isdisjoint(THREAD_VARIABLES))

    def send_away(self, handle: Handle) -> None:
        """One that is collecting finishes first: a kill could leave a file that it generates half written."""
        if not handle.spent:
            handle.spent = True
            handle.channel.send(messages.Quit())
            self._scheduler.leaving(handle.id)
            if handle.ready:
                handle.allow(self._limits.exit)

    def expect_exit(self, handle: Handle) -> None:
        self._scheduler_of(handle).leaving(handle.id)
        handle.allow(self._limits.exit)

    def listen(self) -> Iterator[tuple[Handle, object]]:
        """Wait briefly, and give each message with its sender. A worker's exit status, an int, comes after its last."""
        now = time.monotonic()  # All that was said by now is heard below, however long the hearing takes.
        if self.handles and all(handle.is_hurrying for handle in self.handles.values()):
            time.sleep(_NAP_SECONDS)  # Waking for each message would cost more than these tests do.
        ready = self._selector.select(POLL_SECONDS)
        ended = [key.data for key, _ in ready if key.fileobj is key.data.process]
        for handle in dict.fromkeys(key.data for key, _ in ready):
            # Once a worker is condemned, nothing that it says can change the verdict.
            yield from ((handle, message) for message in handle.channel.arrived() if not handle.overdue)
            if handle.channel.ended:
                self._stop_listening(handle)
        for handle in ended:
            yield handle, handle.process.status()
            self._release(handle)
        for handle in self.handles.values():
            handle.enforce_clock(now)

    def _stop_listening(self, handle: Handle) -> None:
        with suppress(KeyError, ValueError):
            self._selector.unregister(handle.channel)

    def _release(self, handle: Handle) -> None:
        self._stop_listening(handle)
        self._selector.unregister(handle.process)
        handle.close()
        self._ledger.close(handle.lease)
        self._scheduler_of(handle).gone(handle.id)
        del self.handles[handle.id]

    def dismiss(self) -> None:
        """End every worker now, giving each a moment to tear its fixtures down as it would after Ctrl-C."""
        for handle in self.handles.values():
            self._stop_listening(handle)
            handle.channel.close()
            if handle.running or not handle.ready:
                handle.process.signal(signal.SIGINT)
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        for handle in self.handles.values():
            if not handle.process.wait(max(0.0, deadline - time.monotonic())):
                handle.process.signal(signal.SIGKILL)
        for handle in list(self.handles.values()):
            handle.process.status()
            self._release(handle)
        if self._queue_place:
            self._ledger.close(self._queue_place)
        self._selector.close()
        for server in self._servers.values():
            server.close()
