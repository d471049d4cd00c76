"""Keeps a process on the devices that it has leased, whatever the suite writes to the variable that chooses them.

Suites that are ready for xdist spread their workers with ``CUDA_VISIBLE_DEVICES = worker % count``. A driver reads the
C library's environment, so that gets the leased devices, while ``os.environ`` gives back what the suite has written.
"""

import os
from collections.abc import Sequence
from os import fsdecode, fsencode, putenv, unsetenv

from kernlane._devices.device import Device, pinned_environment

_HIDING = ("", "-1", "none", "nodevfiles", "void")


def hides_on_purpose(setting: str) -> bool:
    """Whether it is one of the usual ways to ask for no device at all."""
    return setting.strip().lower() in _HIDING


def confined(setting: str, selectors: Sequence[str]) -> str:
    """Each entry that is none of `selectors` counts as an index among them."""
    if hides_on_purpose(setting):
        return setting
    chosen = (
        entry if entry in selectors else selectors[(int(entry) if entry.isdecimal() else 0) % len(selectors)]
        for entry in map(str.strip, setting.split(","))
        if selectors
    )
    return ",".join(dict.fromkeys(chosen))


def confine_to(devices: Sequence[Device]) -> None:
    """From now on, and in place of any earlier call's devices."""
    variable = devices[0].variable if devices else Device.variable
    selectors, name = [device.selector for device in devices if device.selector], fsencode(variable)

    def put(key: bytes, value: bytes) -> None:
        putenv(key, confined(fsdecode(value), selectors) if fsencode(key) == name else value)

    def unset(key: bytes) -> None:
        if fsencode(key) == name:
            putenv(key, ",".join(selectors))
        else:
            unsetenv(key)

    os.putenv, os.unsetenv = put, unset  # type: ignore[assignment]


def correct_the_variable(devices: Sequence[Device]) -> str | None:
    """For what the conftests have written: a subprocess may be given a copy of ``os.environ``. Says what it changed."""
    if not (selectors := [device.selector for device in devices if device.selector]):
        return None
    variable = devices[0].variable
    written = os.environ.get(variable)
    right = pinned_environment(devices)[variable] if written is None else confined(written, selectors)
    os.environ[variable] = right
    return None if written == right else f"the suite changes {variable}, so it was kept to the leased devices"
