"""Attaches each JIT's tuning adapter as the JIT is imported. Every process of a run loads this, so it is lean."""

import functools
import json
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kernlane._util.post_import import when_imported

if TYPE_CHECKING:
    from kernlane._tuning.session import Session

VARIABLE = "KERNLANE_TUNING"
"""Holds the fields of the run's `Setup`, as JSON."""

_setup: dict[str, Any] = {}


def inherit(described: str) -> None:
    _setup.update(json.loads(described))
    for name in _setup["adapters"]:
        when_imported(name, functools.partial(_attach, name))


@functools.cache
def session() -> "Session | None":
    """This process's, unless it belongs to no run, or to ``kernlane bench``."""
    from kernlane._tuning.session import Session, Setup

    return Session(Setup(**_setup)) if _setup else None


def _attach(name: str, module: ModuleType) -> None:
    from kernlane._tuning.tuning import attach

    if current := session():
        attach(name, module, current)
