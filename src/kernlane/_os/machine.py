"""Errors that mean a broken machine, such as a full disk or a closed stream, and neither a failed test nor a bug."""

import errno
import fcntl
import os
import pwd
import select
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from kernlane._model.errors import Cancelled, KernlaneError, MissingError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NOT_ALLOWED = (errno.EACCES, errno.EPERM, errno.EROFS)
_FAILING = (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.EFBIG)
_NEXT_TO_NOTHING = 64 * 1024


def as_a_broken_machine(error: BaseException) -> KernlaneError | None:
    """If `error` is such an error, one that names the cause and the fix."""
    if not isinstance(error, OSError):
        return None
    path = Path(os.fsdecode(error.filename)) if isinstance(error.filename, str | bytes | Path) else None
    if not path and (broken := _broken_stream(error)):
        return broken
    if error.errno in NO_ROOM:
        place = path or next(iter(full_disks([Path(), temporary_folder()])), "a file")
        return MissingError(f"the disk is full, so {place} can't be written. Free some space on it.")
    if path and error.errno == errno.ENOENT and f"kernlane-{os.geteuid()}" in path.parts:
        return MissingError(f"{path} was deleted during the run")
    if path and error.errno in _NOT_ALLOWED:
        return MissingError(f"{path} can't be used: {error.strerror}.{_whose(path)} Change its owner, or delete it.")
    if path and error.errno in (errno.EISDIR, errno.ENOTDIR, errno.EEXIST):
        return MissingError(f"{path} can't be used: {error.strerror}. Move what is in its way.")
    return (
        MissingError(f"the machine fails with {error}. See to that, and run again.")
        if error.errno in _FAILING
        else None
    )


def as_expected(error: BaseException) -> KernlaneError | None:
    """`error` as it is reported, or ``None`` if it is a bug."""
    return error if isinstance(error, KernlaneError) else as_a_broken_machine(error)


def why_nothing_was_recorded(scratch: Path) -> str:
    """For a process that met such an error, and could not even record which."""
    return f"the run can't write to {scratch.parent}. Free some space there, or set TMPDIR to another folder."


def temporary_folder() -> Path:
    """Unlike ``tempfile.gettempdir``, it has an answer when every candidate is full."""
    return Path(tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp")


def full_disks(places: Iterable[Path]) -> list[Path]:
    """Those of `places` that exist, and have no room."""
    return [place.absolute() for place in places if place.exists() and shutil.disk_usage(place).free < _NEXT_TO_NOTHING]


def open_standard_streams() -> None:
    """One that the caller has closed leads nowhere. Or else the next file to be opened would take its place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
        stream = open(descriptor, "w" if descriptor else "r", closefd=False)  # noqa: SIM115
        setattr(sys, ("stdin", "stdout", "stderr")[descriptor], stream)
    os.close(descriptor)
    for descriptor in (1, 2):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            abandon(descriptor)


def abandon(descriptor: int) -> None:
    """What is written to a broken stream from now on, or is still in its buffer, goes nowhere."""
    os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), descriptor)
    os.close(nowhere)


def _broken_stream(error: OSError) -> KernlaneError | None:
    """A write names no file, so standard output is looked at. If that is what broke, it is abandoned."""
    poll = select.poll()
    poll.register(1, 0)
    if error.errno in (errno.EPIPE, errno.EIO) and poll.poll(0):  # As under `| head`, or when a terminal has gone.
        abandon(1)
        return Cancelled("the run was stopped, since its standard output was closed")
    if error.errno in NO_ROOM and _leads_to_a_full_disk(Path("/proc/self/fd/1")):
        abandon(1)
        return MissingError("standard output goes to a full disk. Free some space, or send the output elsewhere.")
    return None


def _leads_to_a_full_disk(link: Path) -> bool:
    return link.resolve() == Path("/dev/full") or (link.is_file() and bool(full_disks([link])))


def _whose(path: Path) -> str:
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
    if (owner := nearest.lstat().st_uid) == os.geteuid():
        return ""
    return f" {nearest} belongs to {user_name(owner)}."


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # A user of another container.
        return f"user {uid}"
