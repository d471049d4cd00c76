"""Tilus: it builds a library for each schedule. On the stand-in, none is loaded and none is timed."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tilus import target
from tilus.hidet.backend.build import NVCC
from tilus.hidet.ir.expr import Constant, as_expr
from tilus.hidet.ir.tools import rewrite, simplify
from tilus.ir.stmt import DeclareStmt, SeqStmt
from tilus.lang.instantiated_script import InstantiatedScript, JitInstance
from tilus.runtime import compiled_program

from kernlane._jits.tilus import library_of, shared_memory_of
from kernlane._standin.standin import StandIn

__tracebackhide__ = True

_Original = Callable[..., Any]


def attach(standin: StandIn) -> None:
    standin.compiler(lambda: shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc"))
    standin.patch(target, "_target", None)
    standin.wrap(target, "get_default_target")(lambda remembering: remembering.__wrapped__())
    for cache in ("jit_instances", "dispatch_table"):
        standin.keep_apart(InstantiatedScript, cache)
    _load_nothing(standin)
    _count_kernels(standin)


def _load_nothing(standin: StandIn) -> None:
    def load_module(library: str) -> dict[str, _Original]:
        return {"launch": partial(_launch, standin, Path(library), None)}

    standin.patch(compiled_program, "tvm_ffi", SimpleNamespace(load_module=load_module))
    standin.wrap(JitInstance, "load_dispatch_table")(lambda *_args: None)

    @standin.wrap(NVCC, "compile")
    def link(original: _Original, /, *args: Any, **kwargs: Any) -> None:
        standin.supply_libcuda()
        original(*args, **kwargs)

    @standin.wrap(JitInstance, "_pick_best_program")
    def pick_the_first(_original: _Original, instance: Any, _args: object) -> Any:
        [function] = instance.programs()[0].functions.values()
        launch = partial(_launch, standin, library_of(instance.compiled_programs[0]), function)
        return SimpleNamespace(get_launch_func=lambda: launch)


def _count_kernels(standin: StandIn) -> None:
    @standin.wrap(JitInstance, "_transpile_programs")
    def transpile(original: _Original, instance: Any) -> None:
        with standin.compiling():
            original(instance)

    @standin.wrap(JitInstance, "_build_programs")
    def build(original: _Original, instance: Any) -> None:
        with standin.compiling():
            original(instance)
        for program in instance.compiled_programs:
            standin.compiled(_key_of(library := library_of(program)), [library])
        for report in (*instance.failed_scheduling, *(report for report, _ in instance.failed_building)):
            schedule = next(line for line in report.splitlines() if line.startswith("{"))
            with (
                suppress(RuntimeError),
                standin.candidate(f"{instance.instance_name}({schedule})"),
                standin.compiling(),
            ):
                raise RuntimeError(report.rpartition("\nTraceback\n")[2].strip("=\n"))

    if hasattr(InstantiatedScript, "compile"):

        @standin.wrap(InstantiatedScript, "compile")
        def compile_only(original: _Original, /, *args: Any, **kwargs: Any) -> Any:
            """The ``requires`` markers call this in place of a launch, for a GPU that the test lacks."""
            instance = original(*args, **kwargs)
            standin.launched(_key_of(library_of(instance.compiled_programs[0])), arguments=())
            return instance


def _key_of(library: Path) -> str:
    return f"program {library.parent.parent.name}"


def _launch(standin: StandIn, library: Path, function: Any, *arguments: object) -> None:
    grid, block = (_grid_of(function, arguments), [32 * function.metadata.num_warps]) if function else ((), ())
    standin.launched(_key_of(library), shared_memory_of(library), grid=grid, block=block, arguments=arguments)


def _grid_of(function: Any, arguments: Sequence[object]) -> list[int]:
    """A size that can't be worked out counts as 1."""
    given = zip(function.params, arguments, strict=False)
    known = {param: as_expr(value) for param, value in given if type(value) is int and abs(value) < 2**31}
    for declared in _declarations_in(function.body):
        if declared.init is not None and isinstance(value := rewrite(as_expr(declared.init), known), Constant):
            known[declared.var] = value
    sizes = (simplify(rewrite(as_expr(size), known)) for size in function.metadata.grid_blocks)
    return [int(size) if isinstance(size, Constant | int) else 1 for size in sizes]


def _declarations_in(statement: Any) -> Iterator[Any]:
    """Those outside any loop or branch. The grid is in terms of these copies of the parameters."""
    if isinstance(statement, DeclareStmt):
        yield statement
    for each in statement.seq if isinstance(statement, SeqStmt) else ():
        yield from _declarations_in(each)
