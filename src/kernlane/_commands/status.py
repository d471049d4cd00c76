"""``kernlane status``: who holds each device, and who waits."""

import os
import time
from collections.abc import Iterator, Sequence

from kernlane._config.settings import Project
from kernlane._devices.claims import EVERY_DEVICE, Claim, State
from kernlane._devices.describe import describe_amount, describe_fix, describe_holder
from kernlane._devices.discovery import find_devices
from kernlane._devices.leasing import VARIABLE
from kernlane._devices.ledger import Ledger
from kernlane._devices.meter import Meter
from kernlane._model.errors import ExitCode
from kernlane._model.units import format_bytes
from kernlane._util.text import printable


def status(project: Project, spec: str) -> int:
    """Shows the devices that `spec` names, and then any other on which the ledger has a claim."""
    ledger = Ledger()
    devices = find_devices(spec, project.settings.devices, ledger, {**os.environ, VARIABLE: ""})
    with ledger.transaction() as claims:
        claims += Meter(devices).unclaimed(claims, waiting=False)
    titles = {device.key: str(device) for device in devices}
    claimed = {key for claim in claims for key in claim.devices}
    titles |= {key: "every device" if key == EVERY_DEVICE else key for key in sorted(claimed - titles.keys())}
    for key, title in titles.items():
        for line in _section(title, [claim for claim in claims if claim.is_on(key)]):
            print(printable(line))
    if fix := describe_fix(claims):
        print(fix)
    print(f"ledger: {ledger.folder}")
    return ExitCode.OK


def _section(title: str, claims: Sequence[Claim]) -> Iterator[str]:
    known = all(claim.state is not State.UNKNOWN for claim in claims)
    held = format_bytes(sum(claim.memory for claim in claims if not claim.queued)) if known else "all"
    yield f"{title}: {f'{held} held' if claims else 'free'}".replace("\n", " ")
    for claim in sorted(claims, key=lambda claim: (claim.queued, claim.since)):
        age = "" if claim.state is State.FOREIGN else f"{max(0.0, time.time() - claim.since):.0f} s"
        yield f"  {claim.state.value:<9}{describe_amount(claim):<12}{age:>8}  {describe_holder(claim)}"
