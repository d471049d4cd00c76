"""What this process may use of the host: CPUs, memory and programs."""

import functools
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"


def cpu_count(system: Path = Path("/")) -> int:
    """The CPUs that both the affinity mask and every enclosing cgroup's quota allow."""
    limits = [len(os.sched_getaffinity(0))]
    for folder in _cgroups("cpu", system):
        quota = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            limits.append(int(quota[0]) // int(quota[1]))
    return max(1, min(limits))


def total_memory(system: Path = Path("/")) -> int:
    """The bytes that both the host and every enclosing cgroup allow."""
    return min([_physical_memory(), *_memory_limits(system).values()])


def memory_available(system: Path = Path("/")) -> int:
    """The bytes that could still be taken, on the host and in every enclosing cgroup. Cached files count as free."""
    left = [int(psutil.virtual_memory().available)]
    for folder, limit in _memory_limits(system).items():
        used = _words(folder / "memory.current") or _words(folder / "memory.usage_in_bytes") or ["0"]
        words = _words(folder / "memory.stat")
        stat = dict(zip(words[::2], words[1::2], strict=False))
        # In version 1, only the totals include the cgroups below.
        cached = (stat.get(f"total_{name}") or stat.get(name, 0) for name in ("active_file", "inactive_file"))
        left.append(limit - max(0, int(used[0]) - sum(map(int, cached))))
    return max(0, min(left))


def default_workers(cpus: int, env: Mapping[str, str]) -> int:
    """One worker for each CPU, or fewer where the user gives each several threads."""
    return max(1, cpus // threads_allowed(env))


def threads_allowed(env: Mapping[str, str]) -> int:
    """What the variables give each process's numerical libraries, or one where they say nothing."""
    settings = (env.get(name, "").split(",")[0].strip() for name in THREAD_VARIABLES)
    return max([1, *(int(setting) for setting in settings if setting.isdigit())])


def thread_environment(cpus: int, workers: int, env: Mapping[str, str]) -> dict[str, str]:
    """The setting that shares the CPUs out among workers.

    MKL and OpenBLAS fall back on OpenMP's variable. Setting theirs too would override a user who set only that one.
    """
    return {"OMP_NUM_THREADS": env.get("OMP_NUM_THREADS") or str(max(1, cpus // workers))}


def huge_page_environment(env: Mapping[str, str], system: Path = Path("/")) -> dict[str, str]:
    """Has torch ask for huge pages for its large CPU tensors, as NumPy does by itself, where they are given on request.

    Most of a simple reference's time otherwise goes on page faults. Where Linux has no such pages, torch would warn.
    """
    on_request = "[madvise]" in _words(system / "sys/kernel/mm/transparent_hugepage/enabled")
    return {_HUGE_PAGES: "1"} if on_request and _HUGE_PAGES not in env else {}


def search_path() -> str:
    """``PATH`` as if this Python's environment were activated, so that a CMake or Ninja from pip is found."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    own = str(Path(sys.executable).parent)
    return os.pathsep.join(folders if own in folders else [own, *folders])


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@functools.cache
def _memory_limits(system: Path) -> Mapping[Path, int]:
    """Of the enclosing cgroups that allow less than the host has."""
    return {
        folder: int(word)
        for folder in _cgroups("memory", system)
        for word in _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        if word.isdigit() and int(word) < _physical_memory()
    }


def _cgroups(controller: str, system: Path) -> Iterator[Path]:
    """This process's cgroup and those above it, in version 1 or 2. A container sees its own at the top."""
    listing = system / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = system / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(name.lstrip("/"))
            yield from (mount / folder for folder in (group, *group.parents))


def _words(path: Path) -> list[str]:
    return path.read_text().split() if os.access(path, os.R_OK) else []
