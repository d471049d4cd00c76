"""CuTe DSL: each function that it traces for a compilation counts as compiled. It gets no probes."""

import importlib.util
import io
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from kernlane._jits.cute import compiled_function_classes
from kernlane._kernels.coverage import KernelCoverage, lines_of
from kernlane._kernels.events import Lines

__tracebackhide__ = True

_Original = Callable[..., Any]
_LINES = "_kernlane_lines"
"""On a Python function: its lines, from before the DSL replaces its code. On a compiled one: those of all it has."""

_traced: ContextVar[dict[Any, None] | None] = ContextVar("traced", default=None)


def attach(kernels: KernelCoverage) -> None:
    if not importlib.util.find_spec("cutlass.cute"):  # CUTLASS's older interface has the same name.
        return
    from cutlass.base_dsl.export.external_binary_module import ExternalBinaryModule

    _follow_compilations(kernels)
    session = kernels._session

    def launch(original: _Original, compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(compiled, *args, **kwargs)
        if lines := getattr(compiled, _LINES, None):
            session.launched(*lines)
        return result

    for kind in compiled_function_classes():
        for name in {"__call__", "run_compiled_program"}.intersection(vars(kind)):
            kernels.wrap(kind, name)(launch)

    @kernels.wrap(ExternalBinaryModule, "__init__")
    def load(original: _Original, /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        session.events.lose(
            "CuTe DSL kernels from a cache of object files can't be traced to their lines. "
            "List that cache's variable in tool.kernlane.coverage.jit_caches."
        )


def _follow_compilations(kernels: KernelCoverage) -> None:
    from cutlass.base_dsl.dsl import BaseDSL

    @kernels.wrap(BaseDSL, "_preprocess_and_replace_code")
    def call(original: _Original, function: Any) -> None:
        if _LINES not in vars(function):
            setattr(function, _LINES, lines_of(function))
        if (traced := _traced.get()) is not None:
            traced[function] = None
        original(function)

    @kernels.wrap(BaseDSL, "generate_mlir")
    def trace(original: _Original, dsl: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        token = _traced.set({function: None})
        try:
            return original(dsl, function, *args, **kwargs)
        finally:
            _traced.reset(token)

    @kernels.wrap(BaseDSL, "compile_and_cache")
    def build(original: _Original, /, *args: Any, **kwargs: Any) -> Any:
        compiled, functions = original(*args, **kwargs), list(_traced.get() or ())
        setattr(compiled, _LINES, lines := list(_lines_of_all(functions)))
        kernels._session.compiled(*lines)
        compiled.ir_module.operation.write_bytecode(module := io.BytesIO())
        for function, its_lines in zip(functions[1:], lines[1:], strict=True):
            if any(f"kernel_cutlass_{function.__name__}_" in f"{name}_" for name in compiled.kernel_info):
                kernels._session.built(its_lines, module.getvalue(), name=f"cutlass_{function.__name__}")
        return compiled


def _lines_of_all(functions: list[Any]) -> Iterator[Lines]:
    return (getattr(function, _LINES, None) or lines_of(function) for function in functions)
