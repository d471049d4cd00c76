"""Claims in words, for ``kernlane status`` and for a run that waits."""

from collections.abc import Sequence

from kernlane._devices.claims import Claim, State
from kernlane._devices.device import Device
from kernlane._model.units import format_size

_MOST_NAMED = 3


def describe_amount(claim: Claim) -> str:
    capability = f" with {claim.capability}" if claim.capability else ""
    return ("sole use" if claim.exclusive else format_size(claim.memory) if claim.memory else "a place") + capability


def describe_holder(claim: Claim) -> str:
    if claim.state is State.FOREIGN:
        return "processes with no lease"
    return f"{claim.label or 'a worker'} ({claim.owner or 'this run'})".replace("\n", " ")


def describe_wait(waiter: Claim, devices: Sequence[Device], others: Sequence[Claim]) -> str:
    names = ", ".join(f"{device.kind}:{device.id}" for device in devices if device.key in waiter.devices)
    there = (claim for claim in others if set(claim.devices) & set(waiter.devices))
    ahead = [claim for claim in there if not claim.queued or claim.since < waiter.since]
    ahead.sort(key=lambda claim: (claim.exclusive, claim.memory), reverse=True)
    named = [f"{describe_amount(claim)} for {describe_holder(claim)}" for claim in ahead[:_MOST_NAMED]]
    more = [f"{len(ahead) - _MOST_NAMED} more"] if len(ahead) > _MOST_NAMED else []
    return f"waiting for {describe_amount(waiter)} on {names}, behind {'; '.join(named + more)}"
