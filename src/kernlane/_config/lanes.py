"""The sessions of ``noxfile.py``, as CI needs to know them."""

import runpy
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from kernlane._model.errors import MissingError, UsageError

ATTRIBUTE = "kernlane_lane"
"""Where a session's function keeps its `Lane`."""
DEFAULT_RUNNER = ("ubuntu-latest",)


@dataclass(frozen=True)
class Lane:
    name: str
    args: tuple[str, ...] | None = None
    """Those of ``kernlane run``, or ``None`` for an ordinary session."""
    runs_on: tuple[str, ...] = DEFAULT_RUNNER
    shards: int = 1
    tags: tuple[str, ...] = ()


def folder_name(name: str, shard: tuple[int, int] | None) -> str:
    """Of a run's reports, so that shards that run in one checkout keep theirs apart."""
    return "{}-{}of{}".format(name, *shard) if shard else name


def read_lanes(root: Path) -> list[Lane]:
    """This executes the noxfile, as Nox does."""
    if not (noxfile := root / "noxfile.py").is_file():
        raise UsageError(f"there are no lanes: {root} has no noxfile.py.")
    try:
        from nox import registry
    except ImportError as error:
        raise MissingError("reading the lanes needs Nox. Install kernlane[lanes].") from error
    sys.path.insert(0, str(root))
    with redirect_stdout(sys.stderr):
        runpy.run_path(str(noxfile))
    sessions = registry.get().items()
    return [replace(getattr(session, ATTRIBUTE, Lane(name)), tags=tuple(session.tags)) for name, session in sessions]
