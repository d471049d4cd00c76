"""Lets a tuner compile several configurations at once, but only on cores that no other tuner on the host has."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kernlane._os.host_locks import HostLock

_LOOK_AGAIN_SECONDS = 0.1


class Cores:
    """One thread of a process always goes ahead, with a core or without, since its test would have used one anyway."""

    def __init__(self, locks: str, count: int) -> None:
        self._locks = locks
        self._names = [f"core {number}" for number in sorted(os.sched_getaffinity(0))[:count]]
        self._forget_the_threads()
        os.register_at_fork(after_in_child=self._forget_the_threads)

    def _forget_the_threads(self) -> None:
        self._queue = threading.Lock()
        """Only the thread at its head looks for a core."""
        self._changed = threading.Condition()
        self._working = 0

    @contextmanager
    def one(self) -> Iterator[None]:
        with self._queue, self._changed:
            while not (core := self._take_an_idle_one()) and self._working:
                self._changed.wait(_LOOK_AGAIN_SECONDS)
            self._working += 1
        try:
            yield
        finally:
            with self._changed:
                if core:
                    core.release()
                self._working -= 1
                self._changed.notify()

    def _take_an_idle_one(self) -> HostLock | None:
        return next(filter(HostLock.try_to_take, (HostLock(self._locks, name) for name in self._names)), None)
