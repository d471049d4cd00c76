"""How requests to stop travel: from Nox or Invoke to the CLI, and from the CLI to pytest."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from kernlane._model.errors import Cancelled, TimeLimitReached

CANCEL = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
MEANT_FOR_A_COMMAND = (*CANCEL, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
OUT_OF_TIME = signal.SIGUSR1
"""What the CLI sends to pytest, in place of SIGINT, when the time limit has run out."""

_PR_SET_PDEATHSIG = 1


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Handle these signals inside the block. A hang-up that ``nohup`` ignores stays ignored."""
    wanted = [n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


class Interruptions:
    """Turns the first signal, or the time limit, into an exception, but only where it is `allowed`.

    Later signals change nothing: Ctrl-C under Nox arrives twice, and the reports must still be written.
    """

    def __init__(self, time_limit: float | None = None) -> None:
        self._time_limit = time_limit
        self._cause: Cancelled | TimeLimitReached | None = None
        self._allowed = False
        self.deadline = time.monotonic() + time_limit if time_limit else None

    @contextmanager
    def watching(self) -> Iterator["Interruptions"]:
        with handling((*CANCEL, signal.SIGALRM), self._interrupt):
            signal.setitimer(signal.ITIMER_REAL, self._time_limit or 0)
            try:
                yield self
            finally:
                self.stop_clock()

    @contextmanager
    def allowed(self) -> Iterator[None]:
        self._allowed = True
        try:
            self._raise_cause()
            yield
        finally:
            self._allowed = False

    @property
    def cancelled(self) -> bool:
        """Whether a signal has asked the command to stop."""
        return isinstance(self._cause, Cancelled)

    def stop_clock(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        if isinstance(self._cause, TimeLimitReached):
            self._cause = None

    def _interrupt(self, number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGALRM:
            self._cause = self._cause or TimeLimitReached(f"the time limit of {self._time_limit:g} s ran out")
        else:
            self._cause = self._cause or Cancelled(f"cancelled by {signal.Signals(number).name}")
        self._raise_cause()

    def _raise_cause(self) -> None:
        if self._cause and self._allowed:
            self._allowed = False
            raise self._cause


def die_with_parent(number: int, parent: int) -> None:
    """Have the kernel send this process a signal when `parent` dies, even by SIGKILL."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, *map(ctypes.c_ulong, (number, 0, 0, 0)))
    if os.getppid() != parent:
        os.kill(os.getpid(), number)


def call(command: Sequence[str], cwd: Path | None = None, env: Mapping[str, str] | None = None) -> int:
    """Run `command` in the foreground, pass on any request to stop, and wait while it winds down.

    Raises KeyboardInterrupt afterwards if there was such a request.
    """
    parent = os.getpid()
    child = subprocess.Popen(command, cwd=cwd, env=env, preexec_fn=lambda: die_with_parent(signal.SIGTERM, parent))
    received = []

    def pass_on(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        child.send_signal(number)

    with handling(CANCEL, pass_on):
        code = child.wait()
    if received:
        raise KeyboardInterrupt
    return code if code >= 0 else 128 - code
