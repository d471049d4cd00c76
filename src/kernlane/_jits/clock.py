"""Measures the time that a process spends compiling kernels, and counts them."""

import functools
import subprocess
from collections.abc import Callable
from os.path import basename
from types import ModuleType
from typing import Any

from kernlane._jits.libraries import COMPILERS, JITS, KERNEL_COMPILERS
from kernlane._util.post_import import follow, when_imported
from kernlane._util.stopwatch import Stopwatch

__tracebackhide__ = True

# A process that waits for one of these programs is compiling, whichever library started it.
_PROGRAMS = COMPILERS.union(*(jit.build_tools for jit in JITS))
_QUESTIONS = ("--version", "-V", "--dryrun")


class CompileClock:
    """Runs while any thread compiles, so nested and parallel compiles count once."""

    def __init__(self) -> None:
        self.stopwatch = Stopwatch()
        self.kernels: set[int] = set()
        """The process of each run of a kernel compiler."""

    def install(self) -> None:
        for method in ("communicate", "wait"):
            setattr(subprocess.Popen, method, self._timed(getattr(subprocess.Popen, method), self._runs_a_compiler))
        for jit in JITS:
            for module, path in jit.compile_functions.items():
                when_imported(module, functools.partial(self._time_function, path))

    def _time_function(self, path: str, module: ModuleType) -> None:
        """A release that lacks the function still has its compiler's process timed."""
        owner_path, _, name = path.rpartition(".")
        owner = follow(module, owner_path)
        if function := getattr(owner, name, None):
            setattr(owner, name, self._timed(function, lambda _first: True))

    def _timed(self, function: Callable[..., Any], counts: Callable[[Any], bool]) -> Callable[..., Any]:
        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            if not counts(args[0] if args else None):
                return function(*args, **kwargs)
            with self.stopwatch.running():
                return function(*args, **kwargs)

        return timed

    def _runs_a_compiler(self, process: "subprocess.Popen[Any]") -> bool:
        args = getattr(process, "args", None)
        first, *rest = args if isinstance(args, list | tuple) and args else str(args).split(" ")
        program = basename(str(first))  # noqa: PTH119
        if program in KERNEL_COMPILERS and not any(word in _QUESTIONS for word in rest):
            self.kernels.add(process.pid)
        return program in _PROGRAMS
