"""TileLang: its builder tells which statements go into a kernel. It gets no probes, so a launch tells the rest."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tilelang.autotuner.tuner import AutoTuner
from tilelang.cache.kernel_cache import KernelCache
from tilelang.jit.adapter.base import BaseKernelAdapter
from tilelang.language.eager.builder import Builder

from kernlane._jits.tilelang import shared_memory_of
from kernlane._kernels.coverage import KernelCoverage

__tracebackhide__ = True

_Original = Callable[..., Any]
_LINES = "_kernlane_lines"
"""On a builder or an adapter: the lines of the kernel's own function, and then those of its macros."""


def attach(kernels: KernelCoverage) -> None:
    _follow_kernels(kernels, _follow_the_builder(kernels))

    @kernels.wrap(AutoTuner, "_benchmark_target")
    def try_out(original: _Original, /, *args: Any, **kwargs: Any) -> Any:
        with kernels.trial():
            return original(*args, **kwargs)


def _follow_the_builder(kernels: KernelCoverage) -> Mapping[Any, Any]:
    """Gives the lines of each function that is built, by its body. Copies with other attributes share that."""
    lines_by_body = {}

    @kernels.wrap(Builder, "set_fileline")
    def come_to_a_statement(original: _Original, builder: Any, filename: str, lineno: int, name: str) -> None:
        own, called = vars(builder).setdefault(_LINES, ({}, {}))
        (called if builder.macro_fileline_stack else own).setdefault(filename, set()).add(lineno)
        original(builder, filename, lineno, name)

    @kernels.wrap(Builder, "get")
    def finish(original: _Original, builder: Any) -> Any:
        function = original(builder)
        lines_by_body[function.body] = vars(builder).get(_LINES)
        return function

    return lines_by_body


def _follow_kernels(kernels: KernelCoverage, lines_by_body: Mapping[Any, Any]) -> None:
    session = kernels._session

    def has_compiled(adapter: Any, function: Any) -> None:
        if lines := lines_by_body.get(getattr(function, "body", None)):
            vars(adapter)[_LINES] = lines
            session.compiled(*lines)

    @kernels.wrap(BaseKernelAdapter, "_post_init")
    def bind(original: _Original, adapter: Any) -> None:
        original(adapter)
        has_compiled(adapter, getattr(adapter, "prim_func", None))

        @functools.wraps(unwatched := adapter.func)
        def launch(*args: Any, **kwargs: Any) -> Any:
            result = unwatched(*args, **kwargs)
            if lines := vars(adapter).get(_LINES):
                session.launched(*lines)
            return result

        adapter.func = launch

    @kernels.wrap(KernelCache, "cached")
    def look_up(original: _Original, cache: Any, func: Any = None, *args: Any, **kwargs: Any) -> Any:
        """The cache in memory may have the same kernel from another file."""
        kernel = original(cache, func, *args, **kwargs)
        has_compiled(kernel.adapter, func)
        if (lines := vars(kernel.adapter).get(_LINES)) and (library := _library_of(kernel, cache)):
            session.built(lines[0], library.read_bytes(), shared_memory_of(kernel.adapter))
        return kernel


def _library_of(kernel: Any, cache: Any) -> Path | None:
    """With tvm_ffi, an adapter knows its library only if it came from the disk. A new one is in the cache's entry."""
    own, entry = getattr(kernel.adapter, "libpath", None), getattr(kernel, "_tilelang_cache_path", None)
    library = Path(own) if own else Path(entry, cache.kernel_lib_path) if entry else None
    return library if library and library.is_file() else None
