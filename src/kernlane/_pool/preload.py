"""Which modules the fork server imports for its workers, and whether it can still be forked afterwards."""

import ctypes
import functools
import importlib
import importlib.util
import itertools
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernlane._build.imports import mapped_files
from kernlane._config.settings import Project
from kernlane._devices.backends import VENDORS
from kernlane._jits.libraries import PRELOADABLE, read_at_import

HEAVY = PRELOADABLE
_IMPORT = re.compile(rf"^[ \t]*(?:import|from)[ \t]+(?:[\w. ]+, *)*({'|'.join(HEAVY)})\b".encode(), re.MULTILINE)
_TRITONS_VARIABLES = "TRITON_"
_MOST_FILES_SEARCHED = 2000
_OMP_PAUSE_HARD = 2


def modules_to_preload(project: Project, paths: Iterable[object]) -> Sequence[str]:
    """`paths` are pytest's arguments."""
    if project.settings.preload is not None:
        return project.settings.preload
    return _default_preload([*(Path(str(argument).partition("::")[0]) for argument in paths), project.root])


def before_the_build(modules: Sequence[str]) -> list[str]:
    """The first of `modules`, for as long as they are known libraries."""
    return list(itertools.takewhile(lambda name: name.partition(".")[0] in HEAVY, modules))


def settings_read_at_import(before: Mapping[str, str], now: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables set since the environment was `before` that a preloaded module would have missed."""
    return {name: value for name, value in now.items() - before.items() if read_at_import("", name)}


def _default_preload(roots: Iterable[Path]) -> list[str]:
    """The heavy modules that are installed and that the Python files under `roots` import.

    Triton is left out if the files may set one of its variables, which a test module can do before importing it.
    """
    installed = [name for name in HEAVY if importlib.util.find_spec(name)]
    files = list(itertools.islice(python_files(roots), _MOST_FILES_SEARCHED if installed else 0))
    found = set[str]().union(*map(_heavy_names_in, files))
    if _TRITONS_VARIABLES in found or len(files) == _MOST_FILES_SEARCHED:
        found.discard("triton")
    return [name for name in installed if name in found]


@functools.cache
def _heavy_names_in(file: Path) -> set[str]:
    source = file.read_bytes()
    names = {name.decode() for name in _IMPORT.findall(source)}
    return names | {_TRITONS_VARIABLES} if _TRITONS_VARIABLES.encode() in source else names


def python_files(roots: Iterable[Path]) -> Iterator[Path]:
    for root in roots:
        files = [root] if root.is_file() else _walk(root)
        yield from (file for file in files if file.suffix == ".py" and os.access(file, os.R_OK))


def _walk(root: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "site-packages"]
        yield from (Path(parent, name) for name in names)


def import_early(modules: Sequence[str]) -> None:
    """Triton hashes its own files for half a second at a process's first launch. That is done meanwhile, for all."""
    if "triton" in modules:
        importlib.import_module("triton")
    homes = (sys.modules.get(f"triton.{name}") for name in ("runtime.cache", "compiler.compiler"))
    with ThreadPoolExecutor(1) as thread:
        hashing = [thread.submit(key) for home in homes if (key := getattr(home, "triton_key", None))]
        for name in modules:
            importlib.import_module(name)
    for future in hashing:
        future.result()


def preload(name: str) -> str | None:
    """Import a module, and say why this process must not be forked now, if it must not.

    Raises LookupError if there is no such module.
    """
    try:
        importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise LookupError(name) from error
        return f"importing it raised {error!r}"
    for vendor in VENDORS:
        if deed := vendor.why_unforkable():
            return f"importing it {deed}, which a fork can't use"
    if threading.active_count() > 1:
        return "importing it starts a thread, which a fork would lose"
    if not _release_openmp():
        return "importing it leaves OpenMP threads, on which a fork would hang"
    return None


def _loaded(library: str) -> list[str]:
    return [file for file in mapped_files() if Path(file).name.startswith(library)]


def _release_openmp() -> bool:
    """Shut GNU OpenMP's thread pools down. LLVM's and Intel's runtimes restart theirs after a fork."""
    for path in _loaded("libgomp"):
        library = ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
        if hasattr(library, "omp_pause_resource_all"):
            if library.omp_pause_resource_all(_OMP_PAUSE_HARD):
                return False
        elif len(list(Path("/proc/self/task").iterdir())) > 1:  # Too old to ask, so any thread may be its.
            return False
    return True
