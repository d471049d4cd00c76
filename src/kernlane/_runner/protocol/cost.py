"""What a test costs its worker, from which the controller tells whether more workers would help."""

from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from typing import NamedTuple

from kernlane._util.unmocked import time

_SECONDS_FOR_A_FAULT = 3e-6  # To map, clear and later free a page, as measured in a virtual machine.


class Cost(NamedTuple):
    seconds: float
    computing: float
    """CPU seconds, of the worker and of its children, such as compilers."""


class Counters(NamedTuple):
    """A worker's totals at one moment."""

    at: float
    computing: float
    system: float
    """The worker's own CPU seconds in the kernel, which `computing` leaves out."""
    faults: int

    @classmethod
    def read(cls) -> "Counters":
        own, children = getrusage(RUSAGE_SELF), getrusage(RUSAGE_CHILDREN)
        return cls(time.monotonic(), own.ru_utime + children.ru_utime + children.ru_stime, own.ru_stime, own.ru_minflt)

    def since(self, earlier: "Counters") -> Cost:
        """Time in the kernel counts as far as page faults explain it. The rest may be spinning on a driver's lock."""
        paging = min(self.system - earlier.system, (self.faults - earlier.faults) * _SECONDS_FOR_A_FAULT)
        return Cost(self.at - earlier.at, self.computing - earlier.computing + paging)
