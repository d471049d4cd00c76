"""Runs first in every Python process of a run, which has this folder on ``PYTHONPATH``."""

import importlib.machinery
import importlib.util
import os
import sys


def _join_the_run() -> None:
    if importlib.util.find_spec("kernlane") is None:
        return  # Another Python, started by a test. It could not load the build anyway.
    if "KERNLANE_PRELOAD" in os.environ:
        from kernlane._sanitize import preload

        preload.start_with(os.environ["KERNLANE_PRELOAD"])
    if "KERNLANE_COVERAGE" in os.environ:
        from kernlane._coverage import recording

        recording.start(os.environ["KERNLANE_COVERAGE"])
    if "KERNLANE_IMPORTS" in os.environ:
        from kernlane._build import finder

        finder.install(os.environ["KERNLANE_IMPORTS"])
    if "KERNLANE_CONFINED" in os.environ:
        from kernlane._devices import confinement

        confinement.inherit(os.environ["KERNLANE_CONFINED"])
    if "KERNLANE_COMPILERS" in os.environ:
        from kernlane._caching import routing

        routing.inherit(os.environ["KERNLANE_COMPILERS"])
    if "KERNLANE_KERNELS" in os.environ:
        from kernlane._kernels import boot as kernels

        kernels.inherit(os.environ["KERNLANE_KERNELS"])
    if "KERNLANE_TUNING" in os.environ:  # Before the stand-in, whose changes to a JIT can be undone.
        from kernlane._tuning import boot

        boot.inherit(os.environ["KERNLANE_TUNING"])
    if "KERNLANE_STANDIN" in os.environ:
        from kernlane._standin.install import INSTALLATION

        INSTALLATION.inherit(os.environ["KERNLANE_STANDIN"])


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if not folder.endswith("/kernlane/_boot")]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_join_the_run()
_run_the_hidden_sitecustomize()
