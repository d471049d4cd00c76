"""Keeps the host's ledger in step with what the dispatcher has decided."""

import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from kernlane._devices.claims import Claim
from kernlane._devices.describe import describe_amount
from kernlane._devices.device import Device
from kernlane._devices.ledger import Lease, Ledger
from kernlane._devices.meter import Meter, Sample
from kernlane._os.log import log

_SAMPLE_SECONDS = 0.02


class Leases:
    def __init__(self, devices: Sequence[Device]) -> None:
        self._ledger = Ledger()
        self._meter = Meter(devices)
        self._queue_place: Lease | None = None
        self._logged: dict[int, tuple[int, bool]] = {}
        self.by_worker: dict[int, Lease] = {}
        self.sample = Sample()
        """For what torch's own figures leave out: other allocators, and a test's child processes."""
        self._sampler = ThreadPoolExecutor(1, initializer=_leave_signals_to_the_main_thread)
        self._sampling: Future[Sample] | None = None

    @contextmanager
    def transaction(self, ours: Sequence[Claim], *, waiting: bool) -> Iterator[list[Claim]]:
        """Lock the ledger, and give everyone else's claims, with the memory that nobody has claimed."""
        with self._ledger.transaction() as others:
            yield others + self._meter.unclaimed([*others, *ours], waiting=waiting, recent=self.sample)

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

    def order_a_sample(self) -> None:
        """A thread takes it, since NVML queues for the driver's lock behind the workers."""
        if self._meter.has_gauges and not self._sampling and time.monotonic() - self.sample.at > _SAMPLE_SECONDS:
            self._sampling = self._sampler.submit(self._meter.sample)

    def take_the_sample(self) -> bool:
        """Returns whether there is a new one."""
        if not (self._sampling and self._sampling.done()):
            return False
        self.sample, self._sampling = self._sampling.result(), None
        return True


def _leave_signals_to_the_main_thread() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
