"""Gives a test one thread while precompiling workers fill the cores.

OpenMP's threads spin at every barrier until the last has had its turn on a core. On a full host that has made a
reference fifteen times slower, all of it under the lease.
"""

import os
import sys
from contextlib import AbstractContextManager, nullcontext

from kernlane._util.threads import cap_threads

OUR_CHOICE = "KERNLANE_THREADS"
"""The number of threads that Kernlane has given each worker. It is unset where the user has chosen one."""


def limiting_threads(limit: int | None) -> AbstractContextManager[None]:
    """A number of threads that the user or the suite has chosen stands."""
    torch = limit and sys.modules.get("torch")
    if limit and torch and str(torch.get_num_threads()) == os.environ.get(OUR_CHOICE):
        return cap_threads(limit)
    return nullcontext()
