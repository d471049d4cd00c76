"""Imports that are made for workers before they are forked."""

import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import ModuleType

from kernlane._jits.description import WarmUp
from kernlane._jits.libraries import JITS, PRELOADABLE, read_at_import, warm_ups
from kernlane._model.errors import UsageError
from kernlane._os.log import log
from kernlane._util.post_import import when_imported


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


class WarmUps:
    """Does in threads, beside the rest of the imports, what a JIT would do at each worker's first launch."""

    def __init__(self) -> None:
        self.threads: list[threading.Thread] = []
        self._is_over = False
        for name, work in warm_ups():
            when_imported(name, partial(self._start, work))

    def finish(self) -> None:
        self._is_over = True
        for name in (name for jit in JITS if jit.name in sys.modules for name in jit.launch_imports):
            _try(name, partial(importlib.import_module, name))
        for thread in self.threads:
            thread.join()

    def _start(self, work: WarmUp, module: ModuleType) -> None:
        if not self._is_over:
            self.threads.append(threading.Thread(target=_try, args=(module.__name__, partial(work, module))))
            self.threads[-1].start()


def _try(name: str, work: Callable[[], object]) -> None:
    try:
        work()
    except Exception as error:  # A test that needs it will meet the error again.
        log.info("warming %s up raised %r", name, error)
