"""Keeps a process on the devices that it has leased, whatever the suite writes to the variable that chooses them.

Suites that are ready for xdist spread their workers with ``CUDA_VISIBLE_DEVICES = worker % count``. A driver reads the
C library's environment, so that gets the leased devices, while ``os.environ`` gives back what the suite has written.
Every Python process of a run may load this, so it imports nothing of Kernlane.
"""

import os
from collections.abc import Sequence
from os import fsdecode, fsencode, putenv, unsetenv

VARIABLE = "KERNLANE_CONFINED"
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
    )
    return ",".join(dict.fromkeys(chosen))


def confine_to(variable: str, selectors: Sequence[str]) -> None:
    """From now on, and in place of any earlier call's devices. With none, the variable is the suite's to play with."""
    name = fsencode(variable)

    def put(key: bytes, value: bytes) -> None:
        putenv(key, confined(fsdecode(value), selectors) if fsencode(key) == name else value)

    def unset(key: bytes) -> None:
        if fsencode(key) == name:
            putenv(key, ",".join(selectors))
        else:
            unsetenv(key)

    os.putenv, os.unsetenv = (put, unset) if selectors else (putenv, unsetenv)  # type: ignore[assignment]


def hand_down(variable: str, selectors: Sequence[str]) -> None:
    """Have the Python processes that this one starts `inherit` these devices."""
    os.environ[VARIABLE] = f"{variable}={','.join(selectors)}"


def inherit(handed_down: str) -> None:
    variable, _, selectors = handed_down.partition("=")
    confine_to(variable, selectors.split(","))
    os.putenv(variable, os.environ.get(variable, selectors))
