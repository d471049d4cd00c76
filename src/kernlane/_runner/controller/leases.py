"""Keeps the host's ledger in step with what the dispatcher has decided."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from kernlane._devices.claims import Claim
from kernlane._devices.describe import describe_amount
from kernlane._devices.device import Device
from kernlane._devices.ledger import Lease, Ledger
from kernlane._devices.meter import Meter
from kernlane._os.log import log

_SAMPLE_SECONDS = 0.02


class Leases:
    def __init__(self, devices: Sequence[Device]) -> None:
        self._ledger = Ledger()
        self._meter = Meter(devices)
        self._queue_place: Lease | None = None
        self._logged: dict[int, tuple[int, bool]] = {}
        self.by_worker: dict[int, Lease] = {}
        self.memory: Mapping[int, int] = {}
        """What each session of processes used on its device at `sampled_at`."""
        self.sampled_at = 0.0

    @contextmanager
    def transaction(self, ours: Sequence[Claim], *, waiting: bool) -> Iterator[list[Claim]]:
        """Lock the ledger, and give everyone else's claims, with the memory that nobody has claimed."""
        with self._ledger.transaction() as others:
            yield others + self._meter.unclaimed([*others, *ours], waiting=waiting)

    def publish(self, claims: Mapping[int, Claim], queue: Sequence[Claim]) -> None:
        for worker in self.by_worker.keys() - claims.keys():
            self._ledger.close(self.by_worker.pop(worker))
            log.info("the lease of process %d has ended", worker)
        for worker, claim in claims.items():
            if worker not in self.by_worker:
                self.by_worker[worker] = self._ledger.open()
            self.by_worker[worker].write(self._meter.stamp(claim))
            if claim.devices and self._logged.get(worker) != (held := (claim.memory, claim.exclusive)):
                self._logged[worker] = held
                where = ", ".join(claim.devices)
                log.info(
                    "process %d leases %s on %s, for %s", worker, describe_amount(claim), where, claim.label or "-"
                )
        if queue:
            self._queue_place = self._queue_place or self._ledger.open()
            self._queue_place.write(*queue)
        elif self._queue_place:
            self._ledger.close(self._queue_place)
            self._queue_place = None

    def sample(self) -> None:
        """For what torch's own figures leave out: other allocators, and a test's child processes."""
        if (now := time.monotonic()) - self.sampled_at > _SAMPLE_SECONDS:
            self.memory, self.sampled_at = self._meter.by_session(), now
