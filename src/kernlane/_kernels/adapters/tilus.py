"""Tilus: a script's ``__call__`` is its kernel. It gets no probes, so a launch tells how far it got."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from tilus.lang.instantiated_script import InstantiatedScript, JitInstance
from tilus.lang.transpiler import Transpiler

from kernlane._jits.tilus import library_of, shared_memory_of
from kernlane._kernels.coverage import KernelCoverage
from kernlane._util.post_import import follow

__tracebackhide__ = True

_Original = Callable[..., Any]
_METHODS = "_kernlane_methods"
"""On a program: where each method is that went into it. Programs come back from other processes, so these are names."""

_seen: ContextVar[list[tuple[str, str]] | None] = ContextVar("seen", default=None)


def attach(kernels: KernelCoverage) -> None:
    _note_the_methods(kernels)

    @kernels.wrap(JitInstance, "_build_programs")
    def build(original: _Original, instance: Any) -> None:
        original(instance)
        for program, built in zip(instance.valid_programs, instance.compiled_programs, strict=True):
            library = library_of(built)
            kernels.compiled(instance.script_cls.__call__, *_helpers_of(program))
            kernels.built(instance.script_cls.__call__, library.read_bytes(), shared_memory_of(library))

    @kernels.wrap(InstantiatedScript, "__call__")
    def call(original: _Original, script: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(script, *args, **kwargs)
        kernels.launched(script.script_cls.__call__)
        return result


def _note_the_methods(kernels: KernelCoverage) -> None:
    @kernels.wrap(Transpiler, "transpile_call")
    def transpile(original: _Original, transpiler: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (seen := _seen.get()) is not None:
            seen.append((method.__module__, method.__qualname__))
        return original(transpiler, method, *args, **kwargs)

    @kernels.wrap(JitInstance, "_instantiate_schedule")
    def instantiate(original: _Original, job: object) -> Any:
        _seen.set(seen := list[tuple[str, str]]())
        if not isinstance(program := original(job), str):
            object.__setattr__(program, _METHODS, seen)
        return program


def _helpers_of(program: Any) -> list[Any]:
    """Those that can be found by name, which a class inside a function can't."""
    found = (follow(sys.modules[module], name) for module, name in set(vars(program).get(_METHODS, ())))
    return list(filter(None, found))
