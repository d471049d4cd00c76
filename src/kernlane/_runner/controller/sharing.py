"""What each look at the devices or the host tells: who shares, who uses how much, and whom the run waits for."""

import functools
import math
from collections.abc import Collection, Iterable, Sequence

from kernlane._devices.claims import Claim
from kernlane._devices.describe import describe_wait
from kernlane._devices.device import Device
from kernlane._runner.controller.events import Surveyed, Tick
from kernlane._runner.controller.passes import Pass
from kernlane._runner.controller.worker import Worker

_ANNOUNCE_AFTER = 1.0
_ANNOUNCE_EVERY = 60.0


def note_use(workers: Iterable[Worker], tick: Tick, ours: Collection[Claim]) -> None:
    """A sample of memory counts only for a test that was running both before it and after."""
    held = [claim for claim in (*tick.others, *ours) if not claim.queued]
    is_shared = functools.cache(lambda key: sum(claim.is_on(key) for claim in held) > 1)
    for worker in workers:
        worker.shares = any(is_shared(device.key) for device in worker.pin)
        worker.has_shared |= worker.shares
        attempt, used = worker.attempt, worker.ready and tick.memory.get(worker.ready.session)
        if attempt and used and attempt.began < tick.sampled_at:
            attempt.sampled_memory = max(attempt.sampled_memory or 0, used - worker.pin[0].context)


def note_survey(
    workers: Collection[Worker], passes: Iterable[Pass], survey: Surveyed, threads: int, now: float
) -> None:
    """`threads` is how many each process is allowed."""
    for worker in workers:
        if worker.ready and worker.attempt and (processes := survey.processes.get(worker.number)):
            worker.attempt.host.surveyed(processes, worker.processes, worker.ready.pid, threads, now)
            worker.processes = processes
    for each in passes:
        growth = {own.number: own.attempt.host.growth for own in workers if own.attempt and own.owner is each}
        each.scheduler.packing.room.surveyed(survey.available, growth, now)


class WaitNotices:
    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices = devices
        self._announced_at = -math.inf

    def due(self, queue: Iterable[Claim], tick: Tick, ours: Collection[Claim]) -> str | None:
        """A line for the terminal, now and then. Waiting for this run's own tests is routine, and goes unsaid."""
        for waiter in queue if tick.wall_time - self._announced_at > _ANNOUNCE_EVERY else ():
            rivals = [claim for claim in tick.others if claim.meets(waiter)]
            if rivals and tick.wall_time - waiter.since > _ANNOUNCE_AFTER:
                self._announced_at = tick.wall_time
                return describe_wait(waiter, self._devices, [*rivals, *ours])
        return None
