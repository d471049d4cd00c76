"""Named locks that keep this user's processes, of any run, from doing the same work at once.

They guard nothing but time. So a holder that hangs, or has been stopped, is waited for only so long.
The compilers' wrapper imports this module at each compile, so it imports little itself.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from hashlib import sha256
from os import close, fstat, getpid, stat, unlink, utime  # Bound now, since a test may patch os and time.
from os import open as open_file
from time import monotonic, sleep, time

_SHORTEST_NAP, _LONGEST_NAP = 0.002, 0.05


class HostLock:
    """A file that exists while it is held. The kernel frees the lock of a holder that is killed."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder = folder
        self._path = f"{folder}/{sha256(name.encode(errors='backslashreplace')).hexdigest()[:32]}"
        self._descriptor: int | None = None
        self._holder = 0
        self._held_for = 0.0

    def try_to_take(self) -> bool:
        try:
            descriptor = open_file(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        except FileNotFoundError:
            os.makedirs(self._folder, exist_ok=True)  # noqa: PTH103
            return self.try_to_take()
        try:
            flock(descriptor, LOCK_EX | LOCK_NB)
            if stat(self._path).st_ino == fstat(descriptor).st_ino:  # noqa: PTH116
                utime(descriptor)
                self._descriptor, self._holder = descriptor, getpid()
                return True
        except BlockingIOError:
            self._held_for = time() - fstat(descriptor).st_mtime
        except FileNotFoundError:  # Its last holder has just left.
            self._held_for = 0.0
        close(descriptor)
        return False

    def release(self) -> None:
        """Does nothing unless this process holds the lock. Closing alone would leave it to any fork made meanwhile."""
        if self._descriptor is not None and self._holder == getpid():
            try:
                unlink(self._path)  # noqa: PTH108
            except FileNotFoundError:  # The temporary folder has been emptied.
                pass
            finally:
                flock(self._descriptor, LOCK_UN)
                close(self._descriptor)
                self._descriptor = None

    @contextmanager
    def held(self, patience: float, longest_wait: float = float("inf")) -> Iterator[bool]:
        """Gives whether another had it first.

        The block runs without the lock once one holder has kept it for `patience` seconds, or after `longest_wait`.
        """
        began, is_contended = monotonic(), False
        while not self.try_to_take():
            is_contended, waited = True, monotonic() - began
            if self._held_for > patience or waited > longest_wait:
                break
            sleep(min(_SHORTEST_NAP + self._held_for / 20, _LONGEST_NAP))
        try:
            yield is_contended
        finally:
            self.release()


@contextmanager
def in_turn(folder: str, name: str, patience: float, longest_wait: float) -> Iterator[bool]:
    """As `HostLock.held`, but a holder that comes straight back has to let a waiter go first.

    Waiters only look now and then, so it would otherwise keep the lock, and never learn that they are there.
    """
    began = monotonic()
    with ExitStack() as turn:
        with HostLock(folder, f"next for {name}").held(patience, longest_wait) as has_queued:
            has_waited = turn.enter_context(HostLock(folder, name).held(patience, longest_wait - (monotonic() - began)))
        yield has_queued or has_waited
