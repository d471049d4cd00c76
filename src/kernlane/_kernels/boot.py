"""Attaches each JIT's coverage adapter as the JIT is imported. Every process of a run loads this, so it is lean."""

import functools
import json
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kernlane._util.post_import import when_imported

if TYPE_CHECKING:
    from kernlane._kernels.session import Session

VARIABLE = "KERNLANE_KERNELS"
"""Holds the fields of the run's `Setup`, as JSON."""

_setup: dict[str, Any] = {}


def inherit(described: str) -> None:
    _setup.update(json.loads(described))
    if _setup["hub"]:
        session()
    for name in _setup["adapters"]:
        when_imported(name, functools.partial(_attach, name))


@functools.cache
def session() -> "Session":
    from kernlane._kernels.session import Session, Setup

    return Session(Setup(**_setup))


def save() -> None:
    """Read from the devices what has run since the last call, and put that beyond the reach of a crash."""
    if session.cache_info().currsize:
        session().save()


def _attach(name: str, module: ModuleType) -> None:
    from kernlane._kernels.coverage import attach

    attach(name, module, session())
