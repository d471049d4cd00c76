"""Claims in words, for ``kernlane status`` and for a run that waits."""

from collections.abc import Sequence

from kernlane._devices.claims import Claim, State
from kernlane._devices.device import Device
from kernlane._model.units import format_bytes

_MOST_NAMED = 3
_FIX_FOR_UNKNOWN = (
    "A lease that can't be understood counts as held. Upgrade Kernlane if a newer release wrote it. "
    "Otherwise wait for its owner's command to end, or have its owner delete the file."
)


def describe_amount(claim: Claim) -> str:
    capability = f" with {claim.capability}" if claim.capability else ""
    return ("sole use" if claim.exclusive else format_bytes(claim.memory) if claim.memory else "a place") + capability


def describe_holder(claim: Claim) -> str:
    if claim.state is State.FOREIGN:
        return "processes with no lease"
    return f"{claim.label or 'a worker'} ({claim.owner or 'this run'})".replace("\n", " ")


def describe_wait(waiter: Claim, devices: Sequence[Device], others: Sequence[Claim]) -> str:
    names = ", ".join(f"{device.kind}:{device.id}" for device in devices if device.key in waiter.devices)
    there = (claim for claim in others if claim.meets(waiter))
    ahead = [claim for claim in there if not claim.queued or claim.since < waiter.since]
    ahead.sort(key=lambda claim: (claim.state is State.UNKNOWN, claim.exclusive, claim.memory), reverse=True)
    named = [f"{describe_amount(claim)} for {describe_holder(claim)}" for claim in ahead[:_MOST_NAMED]]
    more = [f"{len(ahead) - _MOST_NAMED} more"] if len(ahead) > _MOST_NAMED else []
    wait = f"waiting for {describe_amount(waiter)} on {names}, behind {'; '.join(named + more)}"
    return f"{wait}. {fix}" if (fix := describe_fix(ahead)) else wait


def describe_fix(claims: Sequence[Claim]) -> str | None:
    """What the user can do, if any of `claims` stands for a lease that can't be understood."""
    return _FIX_FOR_UNKNOWN if any(claim.state is State.UNKNOWN for claim in claims) else None
