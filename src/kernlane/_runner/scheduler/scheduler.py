"""Decides which worker runs what, and where. Pure: events come in as calls, and `plan` gives the decisions."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from kernlane._devices.claims import Claim
from kernlane._devices.device import Device, Need, why_never
from kernlane._runner.protocol.cost import Cost
from kernlane._runner.scheduler.autoscale import Autoscale
from kernlane._runner.scheduler.backlog import Backlog, Collect, Fits, Job
from kernlane._runner.scheduler.decisions import Assign, Decision, Grant, Rest, Retire, Start
from kernlane._runner.scheduler.packing import Packing
from kernlane._runner.scheduler.placement import Placement
from kernlane._runner.scheduler.room import Room
from kernlane._runner.scheduler.worker_state import Phase, WorkerState


class Scheduler:
    """With `isolate`, a worker serves one group and no more. With no devices, only the number of workers limits."""

    def __init__(
        self,
        devices: Sequence[Device],
        workers: int,
        numbers: Iterator[int] | None = None,
        *,
        isolate: bool = False,
        keep_order: bool = False,
        room: Room | None = None,
    ) -> None:
        """Schedulers that share `numbers` give their workers different ones."""
        self.expects_more = False
        """While set, a worker with nothing to do stays, unless it is in the way."""
        self.autoscale: Autoscale | None = None
        """Without it, every worker that may start does."""
        self._most_workers = workers
        self._isolate = isolate
        room = room or Room()
        self._backlog = Backlog(workers, keep_order, room.is_large)
        self._workers: dict[int, WorkerState] = {}
        self._placement = Placement(devices, self._workers)
        self.packing = Packing(room, self._workers, self._backlog)
        self._numbers = numbers or itertools.count()
        self._clock = 0.0

    # Events

    def add(self, jobs: Iterable[Job]) -> None:
        self._backlog.add(jobs)

    def put_back(self, *jobs: Job) -> None:
        for job in reversed(jobs):
            self._backlog.put_back(job)

    def asked(self, worker: int) -> None:
        self._workers[worker].ask()

    def finished(self, worker: int, kept: int = 0) -> None:
        self._workers[worker].finish(kept)

    def measured(self, worker: int, job: Job, cost: Cost | None, now: float) -> None:
        if self.autoscale:
            self.autoscale.finished(worker, job, cost, len(self._awake()), now)

    def acquiring(self, worker: int, now: float) -> None:
        self._clock = max(self._clock, now)
        self._workers[worker].resuming_since = self._tick()

    def released(self, worker: int) -> None:
        if (slot := self._workers[worker]).job and slot.job.need.deferred:
            slot.holding = None

    def leaving(self, worker: int) -> None:
        """It keeps its claim until it is gone, since only then is its memory free."""
        self._workers[worker].phase = Phase.LEAVING

    def gone(self, worker: int) -> None:
        del self._workers[worker]

    def drop_backlog(self) -> None:
        self._take_back(self._backlog.jobs)

    def set_aside(self) -> list[Job]:
        """Take back the jobs that have not been handed out, but for the rest of any group that has begun."""
        begun = {worker.job.group for worker in self._workers.values() if worker.job} - {None}
        return self._take_back([job for job in self._backlog.jobs if job.group not in begun])

    def remove_device(self, device: Device) -> None:
        self._placement.remove(device)

    def drop_impossible(self) -> list[Job]:
        """Give up the jobs that the devices still in the run can't serve."""
        devices, on_devices = self._placement.devices, (job for job in self._backlog.jobs if not job.need.target)
        return self._take_back([job for job in on_devices if not devices or why_never(job.need, devices)])

    def _take_back(self, jobs: list[Job]) -> list[Job]:
        for job in jobs:
            self._backlog.take(job)
        return jobs

    # State

    @property
    def done(self) -> bool:
        return not self._backlog and not self._workers

    @property
    def has_jobs(self) -> bool:
        return bool(self._backlog) or self.expects_more

    def is_leaving(self, worker: int) -> bool:
        return self._workers[worker].phase is Phase.LEAVING

    def claims(self) -> dict[int, Claim]:
        return {worker.id: worker.claim() for worker in self._workers.values()}

    def queue(self) -> list[Claim]:
        """What this run waits for."""
        return self._placement.queue()

    # Decisions

    def plan(self, foreign: Sequence[Claim], now: float) -> list[Decision]:
        """`foreign` is what other runs hold and wait for. Publish `claims` and `queue` before it changes."""
        self._placement.foreign = foreign
        self._clock = max(self._clock, now)
        decisions: list[Decision] = list(self._grants())
        for worker in [*self._in(Phase.ASKING), *self._in(Phase.IDLE)]:
            self._update_waiter()
            decisions += self._feed(worker)
        while self._has_room() and (started := self._start_worker()):
            decisions += started
        self._update_waiter()
        if self._most_workers > 1:
            self.packing.review(self._current_needs(), self._clock)
        for worker in self._surplus():
            worker.phase = Phase.LEAVING
            decisions.append(Retire(worker.id))
        return decisions

    def renew(self, number: int) -> Assign | None:
        """The answer for a worker that has asked, if its next job needs just the lease that it holds.

        No room changes hands then, so the ledger need not be read first. Otherwise the answer waits for `plan`.
        """
        worker = self._workers[number]
        if self.queue() or any(claim.queued for claim in self._placement.foreign):
            return None
        if not (job := self._rest_of_group(worker)) and not self._is_unwanted(worker):
            needs = self._servable(worker)
            job = self._choose(needs, worker) if needs == self._current_needs() else None
        if not job or job.need != worker.holding or job.need.deferred:
            return None
        return self._assign(worker, job) if self._placement.admitted(worker, [job.need]) else None

    def _grants(self) -> Iterator[Grant]:
        resuming = [worker for worker in self._workers.values() if worker.resuming_since is not None]
        for worker in sorted(resuming, key=lambda worker: worker.resuming_since or 0.0):
            request = worker.request()
            if request and worker.job and (worker.holding or self._placement.grants(worker, request)):
                worker.since = worker.since if worker.holding else request.since
                worker.holding, worker.resuming_since = worker.holding or worker.job.need, None
                yield Grant(worker.id)

    def _feed(self, worker: WorkerState) -> list[Decision]:
        asking = worker.phase is Phase.ASKING
        if job := self._rest_of_group(worker):
            # A group keeps its lease from test to test.
            job = job if asking or self._may_resume(worker, job) else None
        elif not self._is_unwanted(worker):
            needs = self._worth_a_worker(self._servable(worker), worker)
            job = self._choose(self._placement.admitted(worker, needs), worker)
        if job:
            return [self._assign(worker, job)]
        if asking:
            worker.phase = Phase.BUSY
            return [Rest(worker.id)]
        return []

    def _may_resume(self, worker: WorkerState, job: Job) -> bool:
        return bool(self._placement.admitted(worker, [job.need])) and self.packing.admits(worker)(job.demand)

    def _start_worker(self) -> list[Decision]:
        self._update_waiter()
        if not (job := self._job_for_new_worker()):
            return []
        pin = self._placement.free_pin(job.need)
        assert pin is not None
        worker = WorkerState(next(self._numbers), pin, job.need.capability, job.need.target)
        self._workers[worker.id] = worker
        return [Start(worker.id, pin, self._assign(worker, job))]

    def _job_for_new_worker(self) -> Job | None:
        return self._choose(self._placement.placeable(self._worth_a_worker(self._current_needs(), None)), None)

    def _assign(self, worker: WorkerState, job: Job) -> Assign:
        self._backlog.take(job)
        asking = worker.phase is Phase.ASKING
        waited = 0.0
        if (waiter := self._placement.waiter) and waiter.need == job.need:
            worker.since, self._placement.waiter = waiter.claim.since, None
            waited = self._clock - worker.since
        elif not (asking and job.group and worker.job and worker.job.group == job.group):
            worker.since = self._tick()
        if self.autoscale and not worker.tests:
            self.autoscale.woke(job, self._clock)
        worker.take(job)
        then = self._backlog.next_in(job.batch) if self._isolate else self._backlog.likely_after(job)
        return Assign(worker.id, job, then, waited, self.packing.assigned(job, self._clock))

    def _awake(self) -> list[WorkerState]:
        staying = (worker for worker in self._workers.values() if worker.phase is not Phase.LEAVING)
        return [worker for worker in staying if worker.tests and not worker.unwanted]

    def _worth_a_worker(self, needs: set[Need], worker: WorkerState | None) -> set[Need]:
        """Of `needs`, those for which a new worker, or one that has run no test, should be put to work."""
        if not self.autoscale or (worker and worker.tests) or self._backlog.has_fresh or not (awake := self._awake()):
            return needs
        if self.autoscale.wants_another(len(awake), self._backlog, self._clock, collected=bool(worker)):
            return needs
        for other in awake:
            if not (needs := needs - self._servable(other)):
                break
        return needs

    def _is_unwanted(self, worker: WorkerState) -> bool:
        if self.autoscale and not self.expects_more and worker in (awake := self._awake()):
            others = [other for other in awake if other is not worker]
            is_surplus = self.autoscale.has_one_too_many((other.since for other in others), self._backlog, self._clock)
            worker.unwanted = is_surplus and self._backlog.needs in map(self._servable, others)
        return worker.unwanted

    def _current_needs(self) -> set[Need]:
        """Tests with a capability come after all others have finished, one capability at a time."""
        needs = self._backlog.needs
        active = {
            worker.capability for worker in self._workers.values() if worker.phase not in (Phase.IDLE, Phase.LEAVING)
        }
        turn = min(active or {need.capability for need in needs}, key=lambda name: name or "", default=None)
        return {need for need in needs if need.capability == turn}

    def _choose(self, needs: set[Need], worker: WorkerState | None, fits: Fits | None = None) -> Job | None:
        """By default, among the jobs that the host has room for now."""
        if not needs:
            return None
        fits = fits or self.packing.admits(worker)
        taken = {other.job.batch for other in self._workers.values() if other.job and other is not worker}
        last = worker.job if worker else None
        awaited = needs & {waiter.need} if (waiter := self._placement.waiter) else set()
        return self._backlog.choose(awaited, last, taken, fits) or self._backlog.choose(needs, last, taken, fits)

    def _rest_of_group(self, worker: WorkerState) -> Job | None:
        in_group = worker.job and worker.job.group and self._placement.is_in_service(worker)
        return self._backlog.next_in(worker.job.batch) if worker.job and in_group else None

    def _servable(self, worker: WorkerState) -> set[Need]:
        """The needs that `worker` could meet if its devices were free."""
        if self._isolate or worker.unwanted or not self._placement.is_in_service(worker):
            return set()
        kind = (worker.capability, worker.target)
        needs = (need for need in self._current_needs() if (need.capability, need.target) == kind)
        return {need for need in needs if len(worker.pin) in (0, need.count) and all(map(need.fits, worker.pin))}

    def _update_waiter(self) -> None:
        """Queue for the most pressing job if a worker could take it but for want of room."""
        placement, could_start = self._placement, self.packing.could_start
        if placement.waiter and not self._choose({placement.waiter.need} & self._current_needs(), None, could_start):
            placement.waiter = None
        free = [*self._in(Phase.ASKING), *self._in(Phase.IDLE)]
        if placement.waiter or not (free or self._has_room()):
            return
        needs = {need for need in self._current_needs() if not need.target}
        unserved = set(needs)
        for worker in free:
            unserved -= placement.admitted(worker, unserved & self._servable(worker))
            if not unserved:
                return
        job = self._choose(needs, None, could_start)
        if not job or (isinstance(job, Collect) and job.early) or job.need not in unserved:
            return
        if placement.free_pin(job.need) is None:
            placement.queue_for(job, self._tick())

    def _surplus(self) -> Iterator[WorkerState]:
        """The idle workers to retire. Each counts as leaving by the time the next is judged."""
        for worker in self._in(Phase.IDLE):
            awaited = self.expects_more and not self._isolate and self._placement.is_in_service(worker)
            if awaited or self._rest_of_group(worker):
                continue
            if not self._choose(self._servable(worker), worker, self.packing.is_worth_staying_for()):
                yield worker
        for device in self._placement.devices:
            yield from self._placement.in_the_way(device)
        # An idle worker gives its place to one that could run on other devices.
        if (idle := self._in(Phase.IDLE)) and not self._in(Phase.LEAVING) and self._job_for_new_worker():
            yield idle[0]

    def _has_room(self) -> bool:
        return sum(not worker.is_listing for worker in self._workers.values()) < self._most_workers

    def _in(self, phase: Phase) -> list[WorkerState]:
        return [worker for worker in self._workers.values() if worker.phase is phase]

    def _tick(self) -> float:
        """Now, but later than any time given out before."""
        self._clock = math.nextafter(self._clock, math.inf)
        return self._clock
