"""The sessions of ``noxfile.py``, as CI needs to know them."""

from dataclasses import dataclass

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
