"""What is really in use on the GPUs, as opposed to what has been claimed."""

import math
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernlane._devices.backends import backend_of
from kernlane._devices.claims import Claim, State
from kernlane._devices.device import Device
from kernlane._model.units import MIB
from kernlane._os.log import log_once

PATIENCE_SECONDS = 60.0
"""How long a request waits on an otherwise free GPU for foreign processes, which may never leave, before it tries."""

_NEGLIGIBLE = 128 * MIB


class Sample(NamedTuple):
    at: float = 0.0
    """When the reading began, by ``time.monotonic``."""
    by_session: Mapping[int, int] = {}
    """The most that each session of processes held on any one GPU. A worker and its children are one session."""
    used: Mapping[Device, int] = {}


_NO_SAMPLE = Sample()


class Meter:
    def __init__(self, devices: Sequence[Device]) -> None:
        self._gauges = {device: gauge for device in devices if (gauge := backend_of(device).gauge(device))}
        self._unleased = {device: gauge for device, gauge in self._gauges.items() if device.key == device.selector}
        """Inside a lease, its holder has counted what is foreign."""
        self._foreign: dict[str, int] = {}
        self._blocked_since: dict[Device, float] = {}

    def unclaimed(self, claims: Sequence[Claim], *, waiting: bool, recent: Sample = _NO_SAMPLE) -> list[Claim]:
        """Claims that stand for the memory which no lease accounts for. `claims` are all, ours included.

        Inside a container NVML's pids may not be ours, so this goes by totals. What was in use when nothing was
        claimed is foreign for as long as that much stays in use, and so is whatever exceeds the claims.

        A `recent` sample spares a reading if it shows nothing new. Any excess in it may have been freed since.
        """
        found = []
        for device, gauge in self._unleased.items():
            held = [claim for claim in claims if device.key in claim.devices and not claim.queued]
            claimed = sum(claim.memory for claim in held)
            known = self._foreign.get(device.key, _last_published(device, held))
            used = recent.used.get(device)
            if used is None or not known <= used <= known + claimed:
                used = gauge.used()
            self._foreign[device.key] = min(known, used) if held else used
            foreign = max(self._foreign[device.key], used - claimed)
            if foreign > _NEGLIGIBLE and (held or not self._out_of_patience(device, waiting)):
                found.append(Claim((device.key,), State.FOREIGN, math.inf, resident=foreign))
            if held and time.monotonic() - self._blocked_since.get(device, -math.inf) <= PATIENCE_SECONDS:
                del self._blocked_since[device]
        return found

    def stamp(self, claim: Claim) -> Claim:
        """`claim` as it is published."""
        return replace(claim, foreign=tuple(self._foreign.get(key, 0) for key in claim.devices))

    def _out_of_patience(self, device: Device, waiting: bool) -> bool:
        """Once it has run out, later requests don't wait again."""
        if waiting:
            self._blocked_since.setdefault(device, time.monotonic())
        return time.monotonic() - self._blocked_since.get(device, math.inf) > PATIENCE_SECONDS

    @property
    def has_gauges(self) -> bool:
        return bool(self._gauges)

    def sample(self) -> Sample:
        """Any thread may call this."""
        began, peaks = time.monotonic(), Counter[int]()
        for gauge in self._gauges.values():
            sessions: Counter[int] = Counter()
            for pid, memory in gauge.by_process().items():
                try:
                    sessions[os.getsid(pid)] += memory
                except (ProcessLookupError, PermissionError):
                    log_once(f"no test is charged for GPU process {pid}, which has ended or is in another container")
            peaks |= sessions
        return Sample(began, peaks, {device: gauge.used() for device, gauge in self._unleased.items()})


def _last_published(device: Device, held: Sequence[Claim]) -> int:
    newest = max(held, key=lambda claim: claim.since, default=None)
    return dict(zip(newest.devices, newest.foreign, strict=False)).get(device.key, 0) if newest else 0
