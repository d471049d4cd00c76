"""Reads the lanes of a project's ``noxfile.py``."""

import runpy
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from kernlane._cli.nox_internals import registered_sessions
from kernlane._config.lanes import ATTRIBUTE, Lane
from kernlane._model.errors import MissingError, UsageError


def read_lanes(root: Path) -> list[Lane]:
    """This executes the noxfile, as Nox does."""
    if not (noxfile := root / "noxfile.py").is_file():
        raise UsageError(f"there are no lanes: {root} has no noxfile.py.")
    if not find_spec("nox"):
        raise MissingError("reading the lanes needs Nox. Install kernlane[lanes].")
    sys.path.insert(0, str(root))
    with redirect_stdout(sys.stderr):
        runpy.run_path(str(noxfile))
    return [
        replace(lane, tags=each.tags)
        for each in registered_sessions()
        for lane in getattr(each.function, ATTRIBUTE, [Lane(each.name)])
    ]
