"""``kernlane status``: who holds each device, and who waits."""

import os
import time
from collections.abc import Iterator, Sequence

from kernlane._config.settings import Project
from kernlane._devices.claims import Claim, State
from kernlane._devices.describe import describe_amount, describe_holder
from kernlane._devices.discovery import find_devices
from kernlane._devices.leasing import VARIABLE
from kernlane._devices.ledger import Ledger
from kernlane._devices.meter import Meter
from kernlane._model.errors import ExitCode
from kernlane._model.units import format_size
from kernlane._util.text import printable


def status(project: Project, spec: str) -> int:
    """Shows the devices that `spec` names, and then any other on which the ledger has a claim."""
    ledger = Ledger()
    devices = find_devices(spec, project.settings.devices, ledger, {**os.environ, VARIABLE: ""})
    with ledger.transaction() as claims:
        claims += Meter(devices).unclaimed(claims, waiting=False)
    titles = {device.key: str(device) for device in devices}
    titles |= {key: key for key in sorted({key for claim in claims for key in claim.devices}) if key not in titles}
    for key, title in titles.items():
        for line in _section(title, [claim for claim in claims if key in claim.devices]):
            print(printable(line))
    print(f"ledger: {ledger.folder}")
    return ExitCode.OK


def _section(title: str, claims: Sequence[Claim]) -> Iterator[str]:
    held = sum(claim.memory for claim in claims if not claim.queued)
    yield f"{title}: {f'{format_size(held)} held' if claims else 'free'}".replace("\n", " ")
    for claim in sorted(claims, key=lambda claim: (claim.queued, claim.since)):
        age = "" if claim.state is State.FOREIGN else f"{max(0.0, time.time() - claim.since):.0f} s"
        yield f"  {claim.state.value:<9}{describe_amount(claim):<12}{age:>8}  {describe_holder(claim)}"
