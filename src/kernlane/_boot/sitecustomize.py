"""Runs first in every Python process of a run, which has this folder on ``PYTHONPATH``."""

import importlib.machinery
import importlib.util
import operator
import os
import sys

# Each variable that is set is given to its function, in this order.
_PARTS = {
    "KERNLANE_PRELOAD": "kernlane._sanitize.preload:start_with",
    "KERNLANE_COVERAGE": "kernlane._coverage.recording:start",
    "KERNLANE_IMPORTS": "kernlane._build.finder:install",
    "KERNLANE_CONFINED": "kernlane._devices.confinement:inherit",
    "KERNLANE_ALLOCATOR": "kernlane._sanitize.allocator.boot:INSTALLATION.inherit",
    "KERNLANE_COMPILERS": "kernlane._caching.routing:inherit",
    "KERNLANE_KERNELS": "kernlane._kernels.boot:inherit",
    "KERNLANE_TUNING": "kernlane._tuning.boot:inherit",  # Before the stand-in, whose changes to a JIT can be undone.
    "KERNLANE_STANDIN": "kernlane._standin.install:INSTALLATION.inherit",
}


def _join_the_run() -> None:
    if importlib.util.find_spec("kernlane") is None:
        return  # Another Python, started by a test. It could not load the build anyway.
    for variable, function in _PARTS.items():
        if variable in os.environ:
            module, _, name = function.partition(":")
            operator.attrgetter(name)(importlib.import_module(module))(os.environ[variable])


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if not folder.endswith("/kernlane/_boot")]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_join_the_run()
_run_the_hidden_sitecustomize()
