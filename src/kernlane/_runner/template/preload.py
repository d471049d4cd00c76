"""Imports that are made for workers before they are forked."""

import importlib
import os
import sys
from collections.abc import Iterable, Mapping

from kernlane._jits.libraries import PRELOADABLE, read_at_import
from kernlane._model.errors import UsageError


def preload(name: str) -> str | None:
    """Import a module of ``tool.kernlane.preload``, and say what went wrong, if anything did."""
    try:
        importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            problem = f"tool.kernlane.preload: there is no module {name!r}. Correct the name, or install it."
            raise UsageError(problem) from error
        return f"importing it raised {error!r}"
    return None


def settings_missed_by(modules: Iterable[str], before: Mapping[str, str]) -> dict[str, str]:
    """The variables set since the environment was `before` that one of `modules` reads as it is imported."""
    changed = dict(os.environ.items() - before.items())
    return {name: changed[name] for module in modules for name in changed if read_at_import(module, name)}


def preloadable(before: Mapping[str, str]) -> tuple[str, ...]:
    """The heavy libraries that the suite has imported, and that would behave the same if they came before it."""
    return tuple(name for name in PRELOADABLE if name in sys.modules and not settings_missed_by([name], before))
