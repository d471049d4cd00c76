"""Which devices have room for a need, beside this run's workers and other runs, and what the run queues for. Pure."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter

from kernlane._devices.claims import Claim, State, admits, claim_for, in_the_way, least_used
from kernlane._devices.device import Device, Need, Pin
from kernlane._runner.scheduler.backlog import Job
from kernlane._runner.scheduler.worker_state import Phase, WorkerState

_kind_of = attrgetter(*(each.name for each in fields(Need) if each.name != "memory"))


@dataclass(frozen=True)
class Waiter:
    """The need that this run queues for, so that smaller ones, its own or another run's, can't starve it."""

    need: Need
    claim: Claim


class Placement:
    """`workers` are the scheduler's own."""

    def __init__(self, devices: Sequence[Device], workers: Mapping[int, WorkerState]) -> None:
        self.devices = list(devices)
        self.foreign: Sequence[Claim] = ()
        """What other runs hold and wait for."""
        self.waiter: Waiter | None = None
        self._workers = workers

    def remove(self, device: Device) -> None:
        self.devices = [other for other in self.devices if other != device]
        self.waiter = None

    def queue_for(self, job: Job, since: float) -> None:
        """One that parks queues for all that it will need, since that is what decides whether it may start."""
        devices = self._least_used(job.need, self._claims_with(self._workers.values()))
        claim = claim_for(self._pin_of(devices, job.need), job.need, since)
        self.waiter = Waiter(job.need, replace(claim, state=State.WAITING, label=job.id))

    def queue(self) -> list[Claim]:
        requests = [request for worker in self._workers.values() if (request := worker.request())]
        return sorted([*requests, *([self.waiter.claim] if self.waiter else [])], key=lambda claim: claim.since)

    def is_in_service(self, worker: WorkerState) -> bool:
        return all(device in self.devices for device in worker.pin)

    def admitted(self, worker: WorkerState, needs: Collection[Need]) -> set[Need]:
        """Those for which its devices have room."""
        others = self._claims_with(other for other in self._workers.values() if other is not worker) if needs else []
        return self._those(needs, lambda need: self._has_room(worker.pin, need, others, worker.kept))

    def placeable(self, needs: Collection[Need]) -> set[Need]:
        """Those that have a `free_pin`."""
        return self._those(needs, lambda need: self.free_pin(need) is not None)

    def _those(self, needs: Collection[Need], has_room: Callable[[Need], bool]) -> set[Need]:
        """A suite has up to a hundred that differ only in memory, and workers wait meanwhile. So few are tried."""
        kinds: dict[object, list[Need]] = defaultdict(list)
        awaited = self.waiter.need if self.waiter else None  # It has the right of way, which a smaller one lacks.
        for need in sorted(needs, key=lambda need: need.memory):
            kinds[need == awaited or _kind_of(need)].append(need)
        fitting = (each[: bisect(each, False, key=lambda need: not has_room(need))] for each in kinds.values())
        return set[Need]().union(*fitting)

    def grants(self, worker: WorkerState, request: Claim) -> bool:
        """Whether a parked worker may have its devices."""
        others = self._claims_with(self._workers.values())
        return all(admits(device, request, others) for device in worker.pin)

    def free_pin(self, need: Need) -> Pin | None:
        """The devices for a new worker, if any have room."""
        if need.target:
            return ()
        claims = self._claims_with(self._workers.values())
        free = [device for device in self._least_used(need, claims) if self._has_room((device,), need, claims)]
        return self._pin_of(free, need) if len(free) >= need.count or not self.devices else None

    def in_the_way(self, device: Device) -> list[WorkerState]:
        """The idle workers that must leave `device` for the sake of its oldest waiters."""
        idle = [worker for worker in self._workers.values() if worker.phase is Phase.IDLE and device in worker.pin]
        if not idle:
            return []
        idle.sort(key=lambda worker: -worker.kept)
        staying = (w for w in self._workers.values() if w.phase is not Phase.LEAVING and w not in idle)
        return idle[: in_the_way(device, [worker.claim() for worker in idle], self._claims_with(staying))]

    def _has_room(self, pin: Pin, need: Need, others: Sequence[Claim], kept: int = 0) -> bool:
        since = self.waiter.claim.since if self.waiter and self.waiter.need == need else math.inf
        request = claim_for(pin, need, since, kept)
        return all(admits(device, request, others) for device in pin)

    def _claims_with(self, workers: Iterable[WorkerState]) -> list[Claim]:
        return [*self.foreign, *self.queue(), *(worker.claim() for worker in workers)]

    def _pin_of(self, devices: list[Device], need: Need) -> Pin:
        return tuple(device for device in self.devices if device in devices[: need.count])

    def _least_used(self, need: Need, claims: Sequence[Claim]) -> list[Device]:
        return least_used(list(filter(need.fits, self.devices)), claims)
