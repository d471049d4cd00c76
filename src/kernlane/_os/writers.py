"""The files that anything in this process has open for buffered writing."""

import gc
import io
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any


def open_writers() -> list[IO[Any]]:
    kinds = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
    return [each for each in gc.get_objects() if type(each) in kinds]


def flush(writers: Iterable[IO[Any]]) -> None:
    for writer in writers:
        with suppress(ValueError):  # It is closed, or has been detached.
            writer.flush()


def flush_files() -> None:
    """Pipes are left alone, since their readers may have gone."""
    for writer in open_writers():
        with suppress(ValueError):
            if writer.seekable():
                writer.flush()
