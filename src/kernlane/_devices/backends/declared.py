"""Devices that the project declares under ``[tool.kernlane.devices]``. A device's kind is its pool's name."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernlane._config.settings import DeclaredDevices
from kernlane._devices.backends.backend import Backend, Choice
from kernlane._devices.device import Device, Pin
from kernlane._model.errors import MissingError

_ORDINARY = re.compile(r"/dev/(null|zero|u?random|tty\w*|console|ptmx|pts/.*)")


class DeclaredBackend(Backend):
    def __init__(self, vendors: Sequence[Backend]) -> None:
        self._vendors = {vendor.variable: vendor for vendor in vendors}

    def discover(self, choice: Choice) -> Pin:
        pool, ids = choice.pools[choice.kind], choice.ids()
        vendor = self._vendors.get(pool.env)
        if not (devices := choice.leased(vendor.kind if vendor else choice.kind)):
            shown = _shown(choice.kind, pool, choice.env)
            devices = _limited(vendor, choice, shown) if vendor else _declared(choice.kind, pool, shown)
        return choice.pick(ids, {device.id: device for device in devices})

    def why_unforkable(self) -> str | None:
        """The vendor's library is unknown, but it has to open a device file in order to start."""
        return next((f"opens {name}" for name in _open_character_devices() if not _ORDINARY.fullmatch(name)), None)


def _shown(name: str, pool: DeclaredDevices, env: Mapping[str, str]) -> list[str]:
    entries = [entry.strip() for entry in env[pool.env].split(",")] if pool.env in env else pool.ids
    if not (ids := [entry for entry in dict.fromkeys(entries) if entry in pool.ids]):
        raise MissingError(f"{pool.env}={env[pool.env]!r} hides every device of the pool {name!r}. Unset it.")
    return ids


def _declared(name: str, pool: DeclaredDevices, ids: list[str]) -> Pin:
    """The key names the variable and not the pool, so that projects agree on it whatever they call the pool."""
    return tuple(
        Device(name, entry, f"{pool.env}={entry}", name, pool.memory, pool.context, pool.env, entry, pool.one_process)
        for entry in ids
    )


def _limited(vendor: Backend, choice: Choice, ids: list[str]) -> Pin:
    """A pool of a known vendor's GPUs is those GPUs, with their checks and ledger keys, under the pool's limits."""
    pool = choice.pools[choice.kind]
    if len(gpus := vendor.discover(Choice(vendor.kind, {**choice.env, pool.env: ",".join(ids)}))) != len(ids):
        found = f"{vendor.kind.upper()} finds only {len(gpus)} of them"
        raise MissingError(f"the pool {choice.kind!r} has the GPUs {', '.join(ids)}, but {found}.")
    return tuple(
        replace(
            gpu,
            id=entry,
            memory=min(gpu.memory, pool.memory),
            context=max(gpu.context, pool.context),
            one_process=gpu.one_process or pool.one_process,
        )
        for entry, gpu in zip(ids, gpus, strict=True)
    )


def _open_character_devices() -> Iterator[str]:
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # Closed since it was listed, as the listing's own descriptor always is.
            if (name := str(descriptor.readlink())).startswith("/dev/") and descriptor.is_char_device():
                yield name
