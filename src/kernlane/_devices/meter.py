"""What is really in use on the GPUs, as opposed to what has been claimed."""

import math
import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kernlane._devices.backends import backend_of
from kernlane._devices.claims import Claim, State
from kernlane._devices.device import Device
from kernlane._model.units import MIB
from kernlane._os.log import log_once

PATIENCE_SECONDS = 60.0
"""How long a request waits on an otherwise free GPU for foreign processes, which may never leave, before it tries."""

_NEGLIGIBLE = 128 * MIB


class Meter:
    def __init__(self, devices: Sequence[Device]) -> None:
        self._gauges = {device: gauge for device in devices if (gauge := backend_of(device).gauge(device))}
        self._foreign: dict[str, int] = {}
        self._blocked_since: dict[Device, float] = {}

    def unclaimed(self, claims: Sequence[Claim], *, waiting: bool) -> list[Claim]:
        """Claims that stand for the memory which no lease accounts for. `claims` are all, ours included.

        Inside a container NVML's pids may not be ours, so this goes by totals. What was in use when nothing was
        claimed is foreign for as long as that much stays in use, and so is whatever exceeds the claims.
        """
        found = []
        for device, gauge in self._gauges.items():
            if device.key != device.selector:
                continue  # Inside a lease, whose holder has counted them.
            held = [claim for claim in claims if device.key in claim.devices and not claim.queued]
            used = gauge.used()
            excess = used - sum(claim.memory for claim in held)
            known = self._foreign.get(device.key, _last_published(device, held))
            self._foreign[device.key] = min(known, used) if held else used
            foreign = max(self._foreign[device.key], excess)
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

    def by_session(self) -> dict[int, int]:
        """The most that each session of processes holds on any one GPU. A worker and its children are one session."""
        peaks: Counter[int] = Counter()
        for gauge in self._gauges.values():
            sessions: Counter[int] = Counter()
            for pid, memory in gauge.by_process().items():
                try:
                    sessions[os.getsid(pid)] += memory
                except (ProcessLookupError, PermissionError):
                    log_once(f"no test is charged for GPU process {pid}, which has ended or is in another container")
            peaks |= sessions
        return peaks


def _last_published(device: Device, held: Sequence[Claim]) -> int:
    newest = max(held, key=lambda claim: claim.since, default=None)
    return dict(zip(newest.devices, newest.foreign, strict=False)).get(device.key, 0) if newest else 0
