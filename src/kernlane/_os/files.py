"""Files that stay whole under kills, and folders that several runs share."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from kernlane._model.errors import MissingError
from kernlane._os.log import log
from kernlane._util.text import say

LOCK_NAME = ".kernlane-lock"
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
    NFS keeps a folder's lock to one host, so a file in the folder is locked too. Release 0.1.0 locks only the folder.
    """
    with ExitStack() as holding:
        holding.enter_context(locked_on_this_host(folder, shared=shared, waiting=waiting, brief=brief))
        if os.access(folder, os.W_OK):  # Otherwise this process can disturb nobody there.
            descriptor = os.open(folder / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o666)
            holding.enter_context(_holding(descriptor, folder, shared, waiting, brief))
        yield


def locked_on_this_host(
    folder: Path, *, shared: bool = False, waiting: str = "", brief: bool = False
) -> AbstractContextManager[None]:
    """As `locked`, and puts no file in `folder`."""
    return _holding(os.open(folder, os.O_RDONLY), folder, shared, waiting, brief)


@contextmanager
def _holding(descriptor: int, folder: Path, shared: bool, waiting: str, brief: bool) -> Iterator[None]:
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    give_up_at = time.monotonic() + _BRIEF_SECONDS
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
    return _is_locked(folder, os.O_RDONLY) or ((file := folder / LOCK_NAME).is_file() and _is_locked(file, os.O_RDWR))


def _is_locked(path: Path, access: int) -> bool:
    descriptor = os.open(path, access)
    try:
        return not try_lock(descriptor, fcntl.LOCK_EX)
    finally:
        os.close(descriptor)


def remove_unused(parent: Path) -> None:
    """Delete the folders in `parent` that nobody holds. The caller keeps others from taking one meanwhile."""
    for folder in parent.iterdir():
        with suppress(FileNotFoundError):  # Its holder has just deleted it.
            if folder.name != LOCK_NAME and not in_use(folder):
                remove(folder)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A folder of this process's own. Those that killed runs left behind are cleared on the way."""
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as holding:
        with locked_on_this_host(parent, brief=True), locked(parent.parent, brief=True):  # `parent` has only runs.
            remove_unused(parent)
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
            holding.enter_context(locked(folder, shared=True))
        try:
            yield folder
        finally:
            for entry in folder.iterdir() if folder.is_dir() else ():
                if entry.name != LOCK_NAME:
                    remove(entry)
            holding.close()  # NFS can't delete a folder in which a file is open.
            shutil.rmtree(folder, ignore_errors=True)  # Another run may be at it too. The next clears what is left.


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
