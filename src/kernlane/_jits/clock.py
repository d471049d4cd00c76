"""Measures the time that a process spends compiling kernels, and counts them."""

import functools
import subprocess
import threading
from collections.abc import Callable
from os.path import basename
from time import monotonic
from types import ModuleType
from typing import Any

from kernlane._util.post_import import when_imported

__tracebackhide__ = True

# Whichever library starts one of these and waits for it is compiling.
_KERNEL_COMPILERS = ("nvcc", "ptxas", "ptxas-blackwell", "hipcc", "bisheng", "ccec")
_PROGRAMS = frozenset({*_KERNEL_COMPILERS, "ninja", "cc", "c++", "gcc", "g++", "clang", "clang++"})
_QUESTIONS = ("--version", "-V", "--dryrun")
# These do much of their work in the process itself.
_FUNCTIONS = {"triton.compiler": ("compile",), "tilelang.jit.kernel": ("JITKernel", "_compile_and_create_adapter")}


class CompileClock:
    """Runs while any thread compiles, so nested and parallel compiles count once."""

    def __init__(self) -> None:
        self.spans: list[tuple[float, float]] = []
        self.kernels: set[int] = set()
        """The process of each run of a kernel compiler."""
        self._lock = threading.RLock()
        self._depth = 0
        self._since = 0.0

    def install(self) -> None:
        for method in ("communicate", "wait"):
            setattr(subprocess.Popen, method, self._timed(getattr(subprocess.Popen, method), self._runs_a_compiler))
        for module, path in _FUNCTIONS.items():
            when_imported(module, functools.partial(self._time_function, path))

    def _time_function(self, path: tuple[str, ...], module: ModuleType) -> None:
        """A release that lacks the function still has its compiler's process timed."""
        *owners, name = path
        owner = functools.reduce(lambda holder, attribute: getattr(holder, attribute, None), owners, module)  # type: ignore[arg-type, return-value]
        if function := getattr(owner, name, None):
            setattr(owner, name, self._timed(function, lambda _first: True))

    def _timed(self, function: Callable[..., Any], counts: Callable[[Any], bool]) -> Callable[..., Any]:
        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            if not counts(args[0] if args else None):
                return function(*args, **kwargs)
            self._step(1)
            try:
                return function(*args, **kwargs)
            finally:
                self._step(-1)

        return timed

    def _step(self, change: int) -> None:
        with self._lock:
            now = monotonic()
            self._since = self._since if self._depth else now
            self._depth += change
            if not self._depth:
                self.spans.append((self._since, now))

    def _runs_a_compiler(self, process: "subprocess.Popen[Any]") -> bool:
        args = getattr(process, "args", None)
        first, *rest = args if isinstance(args, list | tuple) and args else str(args).split(" ")
        program = basename(str(first))  # noqa: PTH119
        if program in _KERNEL_COMPILERS and not any(word in _QUESTIONS for word in rest):
            self.kernels.add(process.pid)
        return program in _PROGRAMS
