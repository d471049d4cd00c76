"""The rules by which every run on the host shares devices. Pure: the ledger stores claims, this judges them."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernlane._devices.device import Device, Need, Pin

EVERY_DEVICE = "*"
"""In place of a device's key, in the claim for a lease whose devices can't be read."""
LEASE_PREFIX = "kernlane-lease-"
"""The start of each lease's name."""


class State(str, enum.Enum):
    BUSY = "busy"
    IDLE = "idle"
    """A worker with no test, which leaves if it is in the way."""
    PARKED = "parked"
    """A worker whose test is off the device for now. It can't leave, and even an exclusive holder puts up with it."""
    FOREIGN = "foreign"
    """Memory that is in use though nobody has claimed it."""
    WAITING = "waiting"
    RESUMING = "resuming"
    """A parked worker's request for the device."""
    UNKNOWN = "unknown"
    """A lease that this release can't understand. It may hold anything, so nothing fits beside it."""


@dataclass(frozen=True)
class Claim:
    """Memory on each of `devices`, held or waited for."""

    devices: tuple[str, ...]
    state: State
    since: float
    """When it was first asked for. The older request has the right of way."""
    resident: int = 0
    """For a process's context and live fixtures."""
    extra: int = 0
    """For the test or the command. A parked claim does not hold this, but will ask for it."""
    exclusive: bool = False
    capability: str | None = None
    parks: bool = False
    label: str = ""
    owner: str = ""
    foreign: tuple[int, ...] = ()
    """What its maker took to be foreign on each device, which a newcomer could not tell from totals."""

    @property
    def memory(self) -> int:
        return self.resident + (0 if self.state is State.PARKED else self.extra)

    @property
    def queued(self) -> bool:
        return self.state in (State.WAITING, State.RESUMING)

    def is_on(self, key: str) -> bool:
        """`EVERY_DEVICE` spares the shares inside leases, since the unknown lease may be waiting for those to end."""
        return key in self.devices or (EVERY_DEVICE in self.devices and f" in {LEASE_PREFIX}" not in key)

    def meets(self, waiter: "Claim") -> bool:
        """Whether this claim is on any of the devices that `waiter` asks for."""
        return any(map(self.is_on, waiter.devices))


def share_key(key: str, lease: str) -> str:
    """The key of the share of a device that the lease named `lease` holds. All releases must agree on it."""
    return f"{key} in {lease}"


def claim_for(pin: Pin, need: Need, since: float, kept: int = 0) -> Claim:
    """What a process on `pin` that keeps `kept` bytes holds when it starts on something with `need`."""
    resident = kept + max((device.context for device in pin), default=0)
    state, exclusive = (State.PARKED, False) if need.deferred else (State.BUSY, need.exclusive)
    keys = tuple(device.key for device in pin)
    return Claim(keys, state, since, resident, need.memory, exclusive, need.capability, need.deferred)


def admits(device: Device, request: Claim, others: Sequence[Claim]) -> bool:
    """Whether `request` may be granted on `device` now.

    It must fit beside what is held. It may overtake an older waiter only if that waiter would fit beside all that
    have overtaken it, so that a waiter is served, at the latest, when the holders older than itself have finished.
    """
    here = [claim for claim in others if claim.is_on(device.key)]
    held = [claim for claim in here if not claim.queued]
    older = [claim for claim in here if claim.queued and claim.since < request.since]
    if request.state is State.RESUMING:
        # An ordinary waiter may itself be waiting for this very worker to finish.
        older = [claim for claim in older if claim.state is State.RESUMING]
        if not older and all(claim.state in (State.PARKED, State.FOREIGN) for claim in held):
            return True
    elif request.parks and not _can_all_resume(device, [request, *held]):
        return False
    return _fit(device, [request, *held]) and all(_leaves_room(device, waiter, request, held) for waiter in older)


def in_the_way(device: Device, ours: Sequence[Claim], others: Sequence[Claim]) -> int:
    """How many of our idle claims, from the first, must leave `device` for the sake of its oldest waiters."""
    here = sorted((claim for claim in others if claim.is_on(device.key)), key=lambda claim: claim.since)
    held = [claim for claim in here if not claim.queued]
    busy = [claim for claim in held if claim.state is State.BUSY]
    leaving = 0
    for state in (State.WAITING, State.RESUMING):
        waiter = next((claim for claim in here if claim.state is state), None)
        if waiter and (waiter.exclusive or _fit(device, [waiter, *busy])):  # Or it has to wait for those anyway.
            counts = (count for count in range(len(ours)) if _fit(device, [waiter, *held, *ours[count:]]))
            leaving = max(leaving, next(counts, len(ours)))
    return leaving


def least_used(devices: Sequence[Device], claims: Sequence[Claim]) -> list[Device]:
    def use(device: Device) -> tuple[bool, int, int]:
        here = [claim for claim in claims if claim.is_on(device.key)]
        return any(claim.exclusive for claim in here), len(here), sum(claim.memory for claim in here)

    return sorted(devices, key=use)


def _leaves_room(device: Device, waiter: Claim, request: Claim, held: Sequence[Claim]) -> bool:
    if waiter.state is State.RESUMING:
        staying = (claim for claim in held if claim.since > waiter.since or claim.state is State.PARKED)
        return _fit(device, [waiter, request, *staying])
    # Parked claims resume without regard to this waiter, so they count as if they had.
    overtaking = [request, *(claim for claim in held if claim.since > waiter.since)]
    resumed = (replace(claim, state=State.BUSY) if claim.state is State.PARKED else claim for claim in overtaking)
    return _fit(device, [waiter, *resumed])


def _can_all_resume(device: Device, claims: Sequence[Claim]) -> bool:
    """Parked workers can't leave, so the largest of their requests must fit beside all of them."""
    parking = [claim for claim in claims if claim.parks]
    needed = sum(claim.resident for claim in parking) + max(claim.extra for claim in parking)
    return len(parking) == 1 or needed <= device.memory


def _fit(device: Device, claims: Sequence[Claim]) -> bool:
    if len(claims) == 1:
        return True  # Runs may disagree about the budget of a CPU device, so a claim on its own always fits.
    ours = [claim for claim in claims if claim.state is not State.FOREIGN]
    present = [claim for claim in ours if claim.state is not State.PARKED]
    return (
        not device.one_process
        and all(claim.state is not State.UNKNOWN for claim in claims)
        and not (len(present) > 1 and any(claim.exclusive for claim in present))
        and len({claim.capability for claim in ours}) <= 1
        and sum(claim.memory for claim in claims) <= device.memory
    )
