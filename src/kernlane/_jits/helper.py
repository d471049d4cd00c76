"""A helper, such as the query helper, is a fork that answers its parent's requests, one at a time."""

import fcntl
import os
import signal
import stat
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import psutil

from kernlane._os.log import log
from kernlane._os.processes import fork

__tracebackhide__ = True

_SECONDS_TO_LEAVE = 5.0
_POLL_SECONDS = 0.002


class HelperDied(Exception):
    """It is no RuntimeError, since libraries take that to mean that there is no GPU."""


class Helper:
    """The helper calls `prepare` once, and then `answer` with each request.

    The helper is forked twice over, so it is no child of this process, and a suite's ``os.wait`` never meets it.
    """

    def __init__(self, prepare: Callable[[], None], answer: Callable[[Any], object]) -> None:
        self._line, line = Pipe()
        lifeline, self._lifeline = os.pipe()
        with line, open(lifeline, "rb"), warnings.catch_warnings():  # noqa: PTH123
            warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of any fork beside a thread.
            go_between = fork(lambda: fork(lambda: _serve(line, lifeline, prepare, answer)))
        with suppress(ChildProcessError):  # The suite ignores SIGCHLD, or has reaped the child itself.
            os.waitpid(go_between, 0)
        try:
            self.pid: int = self._line.recv()
            self._process = psutil.Process(self.pid)
        except (EOFError, psutil.NoSuchProcess):
            self.disown()
            raise HelperDied(_death("starting")) from None

    def ask(self, request: object, about: str) -> Any:
        try:
            self._line.send(request)
            return self._line.recv()
        except (EOFError, ConnectionError):
            raise HelperDied(_death(f"answering {about}")) from None

    def close(self) -> None:
        """End the helper, and wait until it has let go of the GPU."""
        self._line.close()
        if not self._ends_in_time():
            log.info("query helper %d did not leave when asked, and is killed", self.pid)
            with suppress(psutil.NoSuchProcess):
                self._process.kill()
            self._ends_in_time()
        os.close(self._lifeline)

    def disown(self) -> None:
        """In the parent, this kills the helper. Other forks must call it, or their pipes keep the helper alive."""
        self._line.close()
        os.close(self._lifeline)

    def _ends_in_time(self) -> bool:
        deadline = time.monotonic() + _SECONDS_TO_LEAVE
        with suppress(psutil.NoSuchProcess):
            while self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return False
                time.sleep(_POLL_SECONDS)
        return True


def _death(activity: str) -> str:
    return (
        f"the process that answers questions about the GPU during collection died while {activity}. "
        "Ask the same in a plain Python, to see whether the driver or the library crashes."
    )


def _serve(line: Connection, lifeline: int, prepare: Callable[[], None], answer: Callable[[Any], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent acts on it.
    _die_when_closed(lifeline)
    _release_descriptors(keep={0, 1, 2, line.fileno(), lifeline})
    with suppress(EOFError, ConnectionError):  # The parent has no more requests.
        line.send(os.getpid())
        prepare()
        while True:
            line.send(answer(line.recv()))


def _die_when_closed(pipe: int) -> None:
    """Have the kernel kill this process, even inside a call that hangs, when the other end of `pipe` closes."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _release_descriptors(keep: set[int]) -> None:
    """Let go of the parent's sockets, pipes and locked folders, whose closing other processes wait for.

    Each number stays taken, since an inherited object may still close it.
    """
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - keep:  # noqa: PTH208
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            if stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFSOCK, stat.S_IFIFO, stat.S_IFDIR):
                os.dup2(null, descriptor, inheritable=False)
    os.close(null)
