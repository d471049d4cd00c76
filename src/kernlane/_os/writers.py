"""Flushes the files that anything in this process has left open, as it must before a fork or a quick exit."""

import gc
import io
from contextlib import suppress
from typing import IO, Any
from weakref import WeakSet

_KINDS = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
_found: WeakSet[IO[Any]] = WeakSet()


def freeze() -> None:
    """``gc.freeze`` alone would hide files from `flush_files`. Thawing a suite's objects to look takes 0.2 s."""
    _find()
    gc.freeze()


def flush_files() -> None:
    _find()
    for writer in list(_found):
        with suppress(ValueError, ConnectionError):  # It is closed or detached, or its reader has gone.
            writer.flush()


def _find() -> None:
    _found.update([each for each in gc.get_objects() if type(each) in _KINDS])
