"""One lease for one command, and the runs that are started inside a lease."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernlane._devices.claims import Claim, State, admits, claim_for, least_used, share_key
from kernlane._devices.describe import describe_amount, describe_holder, describe_wait
from kernlane._devices.device import Device, Need, Pin, pinned_environment
from kernlane._devices.ledger import POLL_SECONDS, Lease, Ledger
from kernlane._devices.meter import Meter
from kernlane._model.errors import UsageError
from kernlane._os.log import log
from kernlane._util.text import say_aside

VARIABLE = "KERNLANE_LEASE"

# What `VARIABLE` tells of a device. Release 0.1 refuses any other field, and may run inside this release's lease.
_FIELDS = (
    *("kind", "id", "key", "model", "memory", "context", "variable", "selector"),
    *("one_process", "borrowed", "arch", "multiprocessors"),
)


@contextmanager
def holding(ledger: Ledger, devices: Sequence[Device], need: Need, label: str) -> Iterator[tuple[Lease, Pin]]:
    """Queue for `need` on any of `devices`, and hold it inside the block. Nothing is held until all of it is."""
    able = devices if need.count == len(devices) else [device for device in devices if need.fits(device)]
    since, meter, announced = time.time(), Meter(devices), False
    with ledger.transaction():
        lease = ledger.open()
    try:
        while True:
            with ledger.transaction() as others:
                others += meter.unclaimed(others, waiting=True)
                pin, claim = _place(able, need, since, others)
                lease.write(meter.stamp(replace(claim, label=label)))
            if not claim.queued:
                break
            if not announced:
                say_aside(wait := describe_wait(claim, devices, others))
                log.info("%s is %s", label, wait)
                announced = True
            time.sleep(POLL_SECONDS)
        held = f"{describe_amount(claim)} on {', '.join(map(str, pin)) or 'no device'}"
        log.info("%s holds %s in %s, after a wait of %.1f s", label, held, lease.path.name, time.time() - since)
        yield lease, pin
    finally:
        log.info("%s lets go of %s", label, lease.path.name)
        ledger.close(lease)


def _place(devices: Sequence[Device], need: Need, since: float, others: Sequence[Claim]) -> tuple[Pin, Claim]:
    ranked = least_used(devices, others)
    free = [device for device in ranked if admits(device, claim_for((device,), need, since), others)]
    granted = len(free) >= need.count
    pin = tuple(device for device in devices if device in (free if granted else ranked)[: need.count])
    return pin, replace(claim_for(pin, need, since), state=State.BUSY if granted else State.WAITING)


def leased_environment(lease: Lease, pin: Pin) -> dict[str, str]:
    """The variables of a process that runs under `lease`."""
    leases = [*_enclosing_leases(os.environ), (lease.path, pin)]
    described = [[str(path), [_shared_fields(vars(device)) for device in devices]] for path, devices in leases]
    return {**pinned_environment(pin), VARIABLE: json.dumps(described)}


def enclosing_devices(kind: str | None, ledger: Ledger, env: Mapping[str, str]) -> Pin:
    """The share of devices of `kind`, or of any, in the nearest live lease of `ledger` that this process runs under.

    They get keys of their own, so that what runs inside the lease shares it out, and never waits for the lease itself.
    """
    for path, devices in reversed(_enclosing_leases(env)):
        if devices and kind in (None, devices[0].kind) and (claims := ledger.claims_of(path)):
            if claims[0].state is State.UNKNOWN:  # Its share is unknown, and a wait for it would never end.
                raise UsageError(
                    f"this command runs inside {describe_holder(claims[0])}. "
                    "Use one release of Kernlane for both the lease and the command."
                )
            log.info("this command runs inside the lease %s, and shares its devices out", path)
            inside = (replace(device, key=share_key(device.key, path.name)) for device in devices)
            return tuple(
                d if claims[0].exclusive else replace(d, memory=claims[0].memory, borrowed=True) for d in inside
            )
    return ()


def _enclosing_leases(env: Mapping[str, str]) -> list[tuple[Path, Pin]]:
    try:
        described = json.loads(env.get(VARIABLE) or "[]")
        return [(Path(path), tuple(Device(**_shared_fields(each)) for each in pin)) for path, pin in described]
    except (ValueError, TypeError) as error:
        raise UsageError(f"{VARIABLE} was not set by this release of Kernlane ({error!r}). Unset it.") from error


def _shared_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: fields[name] for name in _FIELDS if name in fields}
