"""A command's ``run.log``: its first lines, its last lines, and any exception that ends the command."""

import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kernlane import __version__
from kernlane._model.errors import KernlaneError
from kernlane._os.log import FILE_NAME, log, log_to, stop_logging
from kernlane._reports.folder import prepare_folder
from kernlane._reports.secrets import masker


@contextmanager
def command_log(out: Path, command: str, arguments: object) -> Iterator[None]:
    """Inside the block, this process logs to a fresh file in `out`."""
    prepare_folder(out, [FILE_NAME], coverage=False)
    log_to(out / FILE_NAME, "command", masker(os.environ))
    log.info("kernlane %s %s, on Python %s, pid %d", __version__, command, platform.python_version(), os.getpid())
    log.info("arguments, from %s: %s", Path.cwd(), arguments)
    try:
        yield
    except KernlaneError as error:
        log_outcome(error.exit_code, str(error))
        raise
    except BaseException:
        log.exception("the command was ended by an exception")
        raise
    finally:
        stop_logging()


def log_outcome(exit_code: int, reason: str, notes: Iterable[str] = ()) -> None:
    for note in notes:
        log.info("note: %s", note)
    log.info("exit code %d: %s", exit_code, reason)
