"""What a process has come to hold that its forks could not use, or would have to share."""

import ctypes
import fcntl
import os
import socket
import stat
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from kernlane._build.imports import mapped_files
from kernlane._devices.backends.backend import Backend
from kernlane._os.processes import children_of, fork, is_multiprocessings_own

_OMP_PAUSE_HARD = 2
# These only tidy up in the background or serve the main process, and a fork does without them.
_HARMLESS_PACKAGES = ("tqdm", "pytest_rerunfailures")
_HARMLESS_NATIVE_THREADS = ("jemalloc_bg_thd",)

_Holding = tuple[str, int]


class Inheritance:
    """Anything that the process holds when this is created is taken to be Kernlane's own."""

    def __init__(self, backends: Iterable[Backend]) -> None:
        self._backends = set(backends)
        self._origins: dict[_Holding, str | None] = dict.fromkeys(_holdings())
        self._device: str | None = None

    def look(self, deed: str) -> str | None:
        """Put what is new down to `deed`, such as "importing a.py". Says so if no fork could use the device."""
        for holding in _holdings():
            self._origins.setdefault(holding, deed)
        if not self._device and (use := next(filter(None, (each.why_unforkable() for each in self._backends)), None)):
            self._device = f"{deed} {use}, which a fork can't use"
        return self._device

    def why_unforkable(self, deed: str) -> str | None:
        if device := self.look(deed):
            return device
        pause_openmp()
        threads = {thread.native_id: thread for thread in threading.enumerate()}
        for (kind, number), origin in self._new():
            if kind == "thread" and (thread := threads.get(number)):
                if _package_of(thread) not in _HARMLESS_PACKAGES:
                    return f"{origin} starts the thread {thread.name}, which a fork would lose"
            elif kind == "process" and (command := _command_of(number)):
                return f"{origin} starts the process `{command}`, which all forks would share"
            elif kind in ("connection", "pipe"):
                return f"{origin} opens a {kind}, which all forks would share"
        return self._native_threads(threads.keys())

    def _new(self) -> Iterator[tuple[_Holding, str]]:
        return ((holding, origin) for holding in _holdings() if (origin := self._origins.get(holding)))

    def _native_threads(self, pythons: Collection[int | None]) -> str | None:
        """Some libraries, such as OpenBLAS, end their threads at a fork. A trial fork leaves only the others."""

        def strangers() -> list[tuple[str, str]]:
            names = (
                (origin, _name_of(n)) for (kind, n), origin in self._new() if kind == "thread" and n not in pythons
            )
            return [(origin, name) for origin, name in names if name and name not in _HARMLESS_NATIVE_THREADS]

        if strangers():
            os.waitpid(fork(lambda: None), 0)
        return next(
            (f"{origin} starts a native thread ({name}), which a fork would lose" for origin, name in strangers()), None
        )


def pause_openmp() -> None:
    """End GNU OpenMP's threads, on which a fork's next parallel operation would hang. They start again when needed."""
    for path in mapped_files():
        if Path(path).name.startswith("libgomp"):
            with suppress(AttributeError):  # Too old to ask, so its threads count like any others.
                ctypes.CDLL(path, mode=os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_HARD)


def open_files() -> Iterator[tuple[int, os.stat_result]]:
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            yield descriptor, os.fstat(descriptor)


def access_of(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _holdings() -> list[_Holding]:
    """A pipe counts if both its ends are here, as in a queue. With one end, it leads to a process that counts."""
    files = list(open_files())
    sockets = (status.st_ino for fd, status in files if stat.S_ISSOCK(status.st_mode) and not _listens(fd))
    ends = {(status.st_ino, access_of(fd)) for fd, status in files if stat.S_ISFIFO(status.st_mode)}
    return [
        *(("thread", int(number)) for number in os.listdir("/proc/self/task")),  # noqa: PTH208
        *(("process", pid) for pid in children_of(os.getpid())),
        *(("connection", inode) for inode in sockets),
        *(("pipe", inode) for inode, access in ends if access == os.O_RDONLY and (inode, os.O_WRONLY) in ends),
    ]


def _listens(descriptor: int) -> bool:
    """Forks may share such a socket. The call is C's, since a Python socket would change the descriptor's mode."""
    value, size = ctypes.c_int(), ctypes.c_uint(4)
    option = (socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    return not ctypes.CDLL(None).getsockopt(descriptor, *option, ctypes.byref(value), ctypes.byref(size)) and bool(
        value
    )


def _package_of(thread: threading.Thread) -> str:
    code = getattr(thread, "_target", None) or type(thread)
    return str(getattr(code, "__module__", "")).partition(".")[0]


def _command_of(pid: int) -> str:
    with suppress(psutil.Error):
        command = " ".join(psutil.Process(pid).cmdline())
        return "" if is_multiprocessings_own(command) else command[:100]
    return ""


def _name_of(thread: int) -> str:
    """Empty for a thread that is ending."""
    with suppress(OSError):
        return Path(f"/proc/self/task/{thread}/comm").read_text().strip()
    return ""
