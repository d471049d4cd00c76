"""The stretches of time in which any thread of a process does one kind of work."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

Stretch = tuple[float, float]


class Stopwatch:
    """Nested and parallel blocks count once, so `spans` are in order and never overlap."""

    def __init__(self) -> None:
        self.spans: list[Stretch] = []
        self._lock = threading.RLock()
        self._depth = 0
        self._since = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        self._step(1)
        try:
            yield
        finally:
            self._step(-1)

    def _step(self, change: int) -> None:
        with self._lock:
            now = monotonic()
            self._since = self._since if self._depth else now
            self._depth += change
            if not self._depth:
                self.spans.append((self._since, now))


def total(spans: Iterable[Stretch]) -> float:
    return sum(end - start for start, end in spans)


def overlap(some: Iterable[Stretch], others: Sequence[Stretch]) -> float:
    return sum(max(0.0, min(end, until) - max(start, since)) for start, end in some for since, until in others)
