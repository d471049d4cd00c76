"""What a test costs its worker, from which the controller tells whether more workers would help."""

from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from typing import NamedTuple

from kernlane._util.unmocked import time


class Cost(NamedTuple):
    seconds: float
    computing: float
    """CPU seconds, of the worker and of its children, such as compilers.

    The worker's own time in the kernel is left out, since it spins there while it queues for a driver's lock.
    """

    @classmethod
    def so_far(cls) -> "Cost":
        children = getrusage(RUSAGE_CHILDREN)
        return cls(time.monotonic(), getrusage(RUSAGE_SELF).ru_utime + children.ru_utime + children.ru_stime)

    def since(self, earlier: "Cost") -> "Cost":
        return Cost(self.seconds - earlier.seconds, self.computing - earlier.computing)
