"""Files that stay whole under kills, and folders that several runs share."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kernlane._os.log import log
from kernlane._util.text import say


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Delete a file, a link or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, *, shared: bool = False, waiting: str = "") -> Iterator[None]:
    """Hold a lock on `folder`, saying `waiting` if that takes a wait. The lock dies with its holder."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if not try_lock(descriptor, mode):
            if waiting:
                say(waiting)
                log.info("%s", waiting)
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
        if not in_use(folder):
            remove(folder)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A folder of this process's own. Those that killed runs left behind are cleared on the way."""
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as holding:
        with locked(parent):
            remove_unused(parent)
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
            holding.enter_context(locked(folder, shared=True))
        try:
            yield folder
        finally:
            with locked(parent):
                remove(folder)
