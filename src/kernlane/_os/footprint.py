"""What processes use of the host's cores and memory, from ``/proc``.

psutil has neither a thread's state nor a process's anonymous memory and high-water mark, and finds children by reading
every process on the host.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kernlane._os.log import log_once
from kernlane._os.processes import children_of

_SIZE = re.compile(rb"^(Vm(?:RSS|HWM)|Rss(?:Anon|Shmem)|Private_Dirty|Pss_Shmem):\s+(\d+) kB", re.MULTILINE)
_FORKED_WITHOUT_EXEC = 0x40
_LOWEST_PRIORITY = 19
# Until it execs, a child of vfork shows all of its parent's memory as its own. It makes few faults meanwhile.
_FAULTS_BEFORE_EXEC = 64
_LITTLE_SHARED = 16 * 2**20


class Memory(NamedTuple):
    resident: int
    high_water: int
    anonymous: int
    shared: int
    """Shared memory, as in ``/dev/shm``."""

    @classmethod
    def parse(cls, status: bytes) -> "Memory":
        """A zombie has no sizes, and some sandboxes give only the resident set."""
        sizes = _sizes(status)
        resident = sizes.get(b"VmRSS", 0)
        return cls(resident, sizes.get(b"VmHWM", 0), sizes.get(b"RssAnon", resident), sizes.get(b"RssShmem", 0))

    @property
    def held(self) -> int:
        """All but the pages of files, which the kernel can drop."""
        return self.anonymous + self.shared


class Footprint(NamedTuple):
    """One process at one moment."""

    runnable: int
    """Its threads that are on a core or queue for one. Unlike CPU time, this does not shrink on a crowded host."""
    memory: int
    """Without the pages of files, and without those that a fork still shares with its parent."""
    high_water: int = 0
    fallen: int = 0
    """How far its resident set is below `high_water`."""


class _Stat(NamedTuple):
    name: str
    is_runnable: bool
    is_a_fork: bool
    faults: int
    yields: bool
    """Whether it has the lowest priority, and so takes only what nothing else wants."""

    @classmethod
    def of(cls, folder: str) -> "_Stat":
        start, _, rest = _read(f"{folder}/stat").rpartition(b") ")
        name, fields = start.partition(b"(")[2].decode(errors="replace"), rest.split()
        yields = int(fields[16]) == _LOWEST_PRIORITY or int(fields[38]) == os.SCHED_IDLE
        return cls(name, fields[0] == b"R", bool(int(fields[6]) & _FORKED_WITHOUT_EXEC), int(fields[7]), yields)


def footprints(keeper: int, worker: int, passes_over: Callable[[str, bytes], bool]) -> dict[int, Footprint]:
    """By pid, of `worker` and all else below its `keeper`, which has adopted the orphans and daemons.

    Threads and processes that have the lowest priority are left out, unless the keeper has it too. So is a process
    whose name and command line `passes_over` accepts, with its descendants. The worker is not treated as a fork.
    """
    found = {}
    with _unless_gone():
        all_yield, pending = _Stat.of(f"/proc/{keeper}").yields, _children(keeper, [keeper])
        while pending:
            with _unless_gone():
                stat = _Stat.of(folder := f"/proc/{(pid := pending.pop())}")
                if pid != worker and (stat.yields > all_yield or passes_over(stat.name, _read(f"{folder}/cmdline"))):
                    continue
                threads = _threads(pid)
                pending += (children := _children(pid, list(threads)))
                runnable = sum(each.is_runnable and each.yields <= all_yield for each in threads.values())
                memory = Memory.parse(_read(f"{folder}/status"))
                stat = stat._replace(is_a_fork=False) if pid == worker else stat
                own = memory.held if pid == worker and not children else _own_memory(folder, stat, memory)
                found[pid] = Footprint(runnable, own, memory.high_water, max(0, memory.high_water - memory.resident))
    return found


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ProcessLookupError):
        pass  # It has ended since it was listed, and so uses nothing.
    except PermissionError:
        log_once("no test is charged for the cores and memory of a process that /proc hides")


def _threads(pid: int) -> dict[int, _Stat]:
    threads = {}
    for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
        with _unless_gone():
            threads[int(thread)] = _Stat.of(f"/proc/{pid}/task/{thread}")
    return threads


def _children(pid: int, threads: list[int]) -> list[int]:
    try:
        return [int(child) for thread in threads for child in _read(f"/proc/{pid}/task/{thread}/children").split()]
    except FileNotFoundError:  # A thread has ended, or the kernel lists no children.
        return children_of(pid)


def _own_memory(folder: str, stat: _Stat, memory: Memory) -> int:
    """Telling shared pages from private ones takes a walk through the page tables, so it is done only where needed."""
    if stat.is_a_fork and stat.faults < _FAULTS_BEFORE_EXEC:
        return 0
    if not stat.is_a_fork and memory.shared < _LITTLE_SHARED:
        return memory.held
    try:
        sizes = _sizes(_read(f"{folder}/smaps_rollup"))
    except (PermissionError, FileNotFoundError) as error:
        log_once(f"pages that a test's processes share may be counted more than once: {error.strerror}")
        return memory.held
    anonymous = min(memory.anonymous, sizes.get(b"Private_Dirty", 0)) if stat.is_a_fork else memory.anonymous
    return anonymous + sizes.get(b"Pss_Shmem", memory.shared)


def _sizes(text: bytes) -> dict[bytes, int]:
    return {name: int(size) * 1024 for name, size in _SIZE.findall(text)}


def _read(path: str) -> bytes:
    """In half the system calls of ``open``. A survey reads hundreds of these small files."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 32768)
    finally:
        os.close(descriptor)
