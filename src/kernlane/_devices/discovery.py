"""From ``--devices`` to the devices that it names."""

from collections.abc import Mapping
from functools import partial

from kernlane._config.settings import DEVICE_KINDS, DeclaredDevices
from kernlane._devices.backends import CPU, VENDORS, backend_named
from kernlane._devices.backends.backend import AbsentError, Choice
from kernlane._devices.device import Pin
from kernlane._devices.leasing import enclosing_devices
from kernlane._devices.ledger import Ledger
from kernlane._model.errors import UsageError
from kernlane._os.log import log
from kernlane._util.text import suggest


def find_devices(spec: str, pools: Mapping[str, DeclaredDevices], ledger: Ledger, env: Mapping[str, str]) -> Pin:
    """Inside a lease, the lease's devices take the place of all others of their kind."""
    kind, colon, detail = spec.strip().partition(":")
    kind = kind if kind in pools else kind.lower()
    if kind not in (*DEVICE_KINDS, *pools) or (colon and kind in ("auto", "none")):
        raise UsageError(f"--devices: {spec!r} is not a choice of devices. {suggest(kind, [*DEVICE_KINDS, *pools])}")
    if kind == "none":
        return ()
    leased = partial(enclosing_devices, ledger=ledger, env=env)
    if kind == "auto":
        return leased(None) or _first_present(env)
    return backend_named(kind).discover(Choice(kind, env, detail if colon else None, pools, leased))


def _first_present(env: Mapping[str, str]) -> Pin:
    for vendor in VENDORS:
        try:
            return vendor.discover(Choice(vendor.kind, env))
        except AbsentError as absence:
            log.info("--devices auto passes over %s: %s", vendor.kind, absence)
    return CPU.discover(Choice(CPU.kind, env))
