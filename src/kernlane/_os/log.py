"""``run.log``: what a command decided and why, for whoever has to find out afterwards."""

import functools
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kernlane._util.text import printable

FILE_NAME = "run.log"

log = logging.Logger("kernlane")
"""It is outside logging's tree, so a suite's own handlers never get its lines. Until `log_to`, they go nowhere."""
log.addHandler(logging.NullHandler())


class _Formatter(logging.Formatter):
    def __init__(self, process: str, mask: Callable[[str], str]) -> None:
        super().__init__(f"%(asctime)s {process}: %(message)s")
        self._mask = mask

    def format(self, record: logging.LogRecord) -> str:
        return printable(self._mask(super().format(record))).replace("\n", "\n    ")


class _Handler(logging.FileHandler):
    """A disk that is full fails the reports too, and is named then."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exc_info()[1], OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


def log_to(file: Path, process: str, mask: Callable[[str], str]) -> None:
    """From now on, append this process's lines to `file`, under the name `process`. Several may share the file."""
    file.parent.mkdir(parents=True, exist_ok=True)  # A test may have deleted it.
    handler = _Handler(file, encoding="utf-8")
    handler.setFormatter(_Formatter(process, mask))
    stop_logging()
    log.handlers = [handler]


@functools.lru_cache(maxsize=4096)
def log_once(message: str) -> None:
    """For a loop that polls, and would otherwise fill the file with one line."""
    log.info("%s", message)


def stop_logging() -> None:
    log_once.cache_clear()
    for handler in log.handlers:
        handler.close()
    log.handlers = [logging.NullHandler()]
