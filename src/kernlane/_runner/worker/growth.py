"""How far a worker's own host memory grows in a test. The kernel's high-water mark catches the briefest peak."""

from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage

from kernlane._model.units import MIB
from kernlane._os.footprint import Memory
from kernlane._os.log import log
from kernlane._util.unmocked import os

_WORTH_A_LOOK = 8 * MIB


class Growth:
    """Most tests cost it a few system calls. Its files stay open, since a test may patch how files are opened."""

    def __init__(self) -> None:
        self._status = os.open("/proc/self/status", os.O_RDONLY)
        self._marks: int | None = None
        try:
            os.write(marks := os.open("/proc/self/clear_refs", os.O_WRONLY), b"5")
            self._marks = marks
        except OSError as error:
            log.info("a brief peak of host memory may be missed, as the high-water mark can't be reset: %s", error)
        self._before = self._read()
        self._mark = self._start = 0
        self._largest_child = getrusage(RUSAGE_CHILDREN).ru_maxrss * 1024

    def restart(self) -> int:
        """Call it as a test begins. Returns what the worker holds, to within a few MiB."""
        if self._marks is not None:
            os.write(self._marks, b"5")
        self._mark = self._start = _high_water()
        if abs(self._mark - self._before.resident) > _WORTH_A_LOOK:
            self._before = self._read()
            self._start = self._before.resident
        return self._before.held

    def peak(self, *, compiled: bool) -> int:
        """If the test has `compiled`, its largest child may be a compiler, which the next run will not need."""
        child = self._peak_of_a_child()
        return max(self._own_peak(), 0 if compiled else child)

    def _own_peak(self) -> int:
        """Without the libraries and other files that the test has mapped."""
        peak = mark - self._start if (mark := _high_water()) > self._mark else 0
        if peak > _WORTH_A_LOOK:
            now, before = self._read(), self._before
            peak -= max(0, (now.resident - now.held) - (before.resident - before.held))
        return max(0, peak)

    def _peak_of_a_child(self) -> int:
        """For a child too brief to be surveyed. The kernel tells only of the largest that this worker has ever reaped.

        That figure may include all of the worker's own pages, so those are taken off.
        """
        before, self._largest_child = self._largest_child, getrusage(RUSAGE_CHILDREN).ru_maxrss * 1024
        return max(0, self._largest_child - _high_water()) if self._largest_child > before else 0

    def kept(self) -> int:
        """What the worker holds now beyond what it held before the test."""
        return max(0, self._read().held - self._before.held) if _high_water() - self._start > _WORTH_A_LOOK else 0

    def _read(self) -> Memory:
        return Memory.parse(os.pread(self._status, 8192, 0))


def _high_water() -> int:
    return getrusage(RUSAGE_SELF).ru_maxrss * 1024
