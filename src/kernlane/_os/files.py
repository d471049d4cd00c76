"""Files that stay whole under kills, and folders that several runs share."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kernlane._model.errors import MissingError
from kernlane._os.log import log
from kernlane._util.text import say

_BRIEF_SECONDS = 20.0


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error
    finally:
        draft.unlink(missing_ok=True)


def text_of(path: Path) -> str:
    """Empty if there is no such file."""
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def remove(path: Path) -> None:
    """Delete a file, a link or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, *, shared: bool = False, waiting: str = "", brief: bool = False) -> Iterator[None]:
    """Hold a lock on `folder`, saying `waiting` if that takes a wait. The lock dies with its holder.

    A `brief` lock is one that everyone holds only for a moment, so a long wait means that its holder has been stopped.
    """
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    descriptor, give_up_at = os.open(folder, os.O_RDONLY), time.monotonic() + _BRIEF_SECONDS
    try:
        if waiting and not try_lock(descriptor, mode):
            say(waiting)
            log.info("%s", waiting)
        while brief and not try_lock(descriptor, mode):
            if time.monotonic() > give_up_at:
                raise MissingError(f"{folder} stays locked by a process that may be stopped. Resume it, or end it.")
            time.sleep(0.01)
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def in_use(folder: Path) -> bool:
    """Whether a live process holds `folder` through `locked`."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return not try_lock(descriptor, fcntl.LOCK_EX)
    finally:
        os.close(descriptor)


def remove_unused(parent: Path) -> None:
    """Delete the folders in `parent` that nobody holds. The caller keeps others from taking one meanwhile."""
    for folder in parent.iterdir():
        with suppress(FileNotFoundError):  # Its holder has just deleted it.
            if not in_use(folder):
                remove(folder)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A folder of this process's own. Those that killed runs left behind are cleared on the way."""
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as holding:
        with locked(parent, brief=True):
            remove_unused(parent)
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
            holding.enter_context(locked(folder, shared=True))
        try:
            yield folder
        finally:
            remove(folder)


def locks_folder() -> Path:
    """For each `HostLock`."""
    return private_temporary_folder() / "locks"


def private_temporary_folder() -> Path:
    """This user's. Anyone can take a name in the temporary folder, so one that is another's is refused."""
    try:
        folder = Path(tempfile.gettempdir()).resolve() / f"kernlane-{os.geteuid()}"
    except FileNotFoundError as error:
        raise MissingError(f"{error.strerror}. Free some space in one, or set TMPDIR to another folder.") from error
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
        raise MissingError(f"{folder} belongs to another user. Have it deleted, or set TMPDIR to another folder.")
    return folder
