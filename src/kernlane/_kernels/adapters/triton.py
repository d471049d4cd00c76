"""Triton: its front end tells which statements it compiles, and puts a marker before each run of them."""

import ast
import functools
import importlib
import json
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends import backends
from triton.compiler.code_generator import CodeGenerator
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import FileCacheManager
from triton.runtime.jit import JITFunction

from kernlane._kernels.adapters import triton_markers as markers
from kernlane._kernels.coverage import KernelCoverage
from kernlane._kernels.session import Session
from kernlane._os.files import write_atomically
from kernlane._util.installed import is_installed

__tracebackhide__ = True

_Original = Callable[..., Any]
_compiler = importlib.import_module("triton.compiler.compiler")


@dataclass
class _Compilation:
    probed: bool
    only_to_look: bool = False
    """Whether it passes the cache over, and ends after the front end."""
    own: dict[str, list[int]] = field(default_factory=dict)
    """The lines of the kernel's own function that the front end has compiled."""
    called: dict[str, list[int]] = field(default_factory=dict)


class _HasLooked(BaseException):
    pass


class _OwnCache(FileCacheManager):  # type: ignore[misc]
    def __init__(self, folder: str, key: str) -> None:
        self.key, self.cache_dir, self.lock_path = key, f"{folder}/{key}", f"{folder}/{key}/lock"
        Path(self.cache_dir).mkdir(parents=True, exist_ok=True)


_current: ContextVar[_Compilation | None] = ContextVar("compilation", default=None)


def attach(kernels: KernelCoverage) -> None:
    adapter = _Adapter(kernels._session)
    for owner in (triton, triton.compiler, _compiler):
        kernels.wrap(owner, "compile")(adapter.compile)
    kernels.wrap(_compiler, "get_cache_manager")(adapter.cache_for)
    kernels.wrap(_compiler.ASTSource, "hash")(_hash)
    kernels.wrap(CodeGenerator, "visit_compound_statement")(adapter.visit)
    if "nvidia" in backends:
        kernels.wrap(backends["nvidia"].compiler, "make_ptx")(_make_ptx)
    kernels.wrap(_compiler.CompiledKernel, "launch_metadata")(adapter.before_a_launch)

    @kernels.wrap(JITFunction, "__init__")
    def define(original: _Original, kernel: Any, /, *args: Any, **kwargs: Any) -> None:
        original(kernel, *args, **kwargs)
        if adapter.is_the_projects(_file_of(kernel)):
            kernels.defined(kernel.fn)

    @kernels.wrap(Autotuner, "_bench")
    def bench(original: _Original, /, *args: Any, **kwargs: Any) -> Any:
        with kernels.trial():
            return original(*args, **kwargs)


class _Adapter:
    def __init__(self, session: Session) -> None:
        self._session, self._setup = session, session.setup
        self._roots = tuple(f"{root}/" for root in self._setup.roots)
        self._usual_cache = os.environ.get("TRITON_CACHE_DIR")
        self._lines: dict[str, list[dict[str, list[int]]]] = {}
        self._on_launch: dict[Any, Callable[[], None]] = {}  # It also keeps Triton from unloading their modules.

    def is_the_projects(self, file: str) -> bool:
        return file.startswith(self._roots) and not is_installed(file)

    def compile(self, original: _Original, src: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.is_the_projects(_file_of(getattr(src, "fn", None))):
            return original(src, *args, **kwargs)
        refusal = None
        for probed in (True, False) if self._setup.probed_cache else (False,):
            try:
                with _as_the_current(_Compilation(probed)) as compilation:
                    kernel = original(src, *args, **kwargs)
                break
            except Exception as error:
                if not probed:
                    raise
                refusal = error.with_traceback(None)
        if refusal:
            self._session.lose(f"{src.name} does not compile with probes, so it ran without", refusal)
        self._record(kernel, compilation, lambda: original(src, *args, **kwargs))
        if not compilation.probed and "cubin" in kernel.asm:
            self._session.built(self._lines[kernel.hash][0], kernel.asm["cubin"], kernel.metadata.shared)
        return kernel

    def _record(self, kernel: Any, compilation: _Compilation, compile_again: Callable[[], object]) -> None:
        """A kernel from the cache has not been through the front end. One process of the run then puts it through."""
        note = Path(self._setup.folder, f"triton-{kernel.hash}.json")
        if not compilation.own and not note.exists():
            with suppress(_HasLooked), _as_the_current(_Compilation(False, only_to_look=True)) as compilation:
                compile_again()
        if compilation.own:
            write_atomically(note, json.dumps([compilation.own, compilation.called]))
        self._lines[kernel.hash] = json.loads(note.read_bytes()) if note.exists() else [{}]
        self._session.compiled(*self._lines[kernel.hash])

    def cache_for(self, original: _Original, key: str) -> Any:
        """A test that names a cache of its own gets it. The key still keeps other runs from a kernel with probes."""
        compilation, own = _current.get(), self._setup.probed_cache
        if compilation and compilation.only_to_look:
            return SimpleNamespace(get_group=lambda _name: None, put=_stop_looking)
        named, inductors = os.environ.get("TRITON_CACHE_DIR"), os.environ.get("TORCHINDUCTOR_CACHE_DIR")
        is_usual = named == self._usual_cache or (named and inductors and named.startswith(inductors))
        if compilation and compilation.probed and own and is_usual:
            return _OwnCache(own, key)
        return original(key)

    def visit(self, original: _Original, generator: Any, statements: Any) -> None:
        """Inductor runs the front end too, to see what a kernel writes. It would refuse a marker."""
        compilation, file = _current.get(), generator.file_name
        if not (compilation and isinstance(statements, list) and self.is_the_projects(file)):
            original(generator, statements)
            return
        for run in _straight_runs(statements):
            lines = sorted({generator.begin_line + statement.lineno for statement in run})
            seen = compilation.own if generator.is_kernel else compilation.called
            seen[file] = sorted({*seen.get(file, ()), *lines})
            if compilation.probed and (builder := generator.builder).options.backend_name == "cuda":
                builder.create_inline_asm(
                    markers.marker_for((file, lines)), "=r", [], [builder.get_int32_ty()], False, 1
                )
            original(generator, run)

    def before_a_launch(self, original: _Original, kernel: Any, grid: Sequence[int], /, *args: Any) -> Any:
        metadata = original(kernel, grid, *args)
        if kernel.hash in self._lines and all(grid) and not self._session.has_a_standin:
            if kernel not in self._on_launch:
                self._on_launch[kernel] = self._watch(kernel)
            self._on_launch[kernel]()
        return metadata

    def _watch(self, kernel: Any) -> Callable[[], None]:
        kernel._init_handles()
        if not (kernel.module and (places := getattr(kernel.metadata, markers.PROBES, None))):
            return functools.partial(self._session.launched, *self._lines[kernel.hash])
        unsound = markers.unsound(kernel.asm.get("ttir", ""), kernel.asm.get("ttgir", ""))
        sound = [(file, [] if (file, lines) in unsound else lines) for file, lines in places]
        device = triton.runtime.driver.active.get_current_device()
        mark_as_unread = self._session.watch(kernel.module, device, {markers.PROBES: sound})

        def on_launch() -> None:
            mark_as_unread()
            self._session.launched({}, *({file: lines} for file, lines in unsound))

        return on_launch if unsound else mark_as_unread


def _file_of(kernel: Any) -> str:
    return str(getattr(getattr(getattr(kernel, "fn", None), "__code__", None), "co_filename", ""))


@contextmanager
def _as_the_current(compilation: _Compilation) -> Iterator[_Compilation]:
    token = _current.set(compilation)
    try:
        yield compilation
    finally:
        _current.reset(token)


def _hash(original: _Original, src: Any) -> str:
    """Triton's own key stays the same in another file, and when a longer decorator moves the kernel's lines."""
    if not ((compilation := _current.get()) and compilation.probed):
        return str(original(src))
    return f"{original(src)}-probed-{(file := _file_of(src.fn))}-{_digest_of(file)}"


@functools.cache
def _digest_of(file: str) -> int:
    return zlib.crc32(Path(file).read_bytes()) if Path(file).is_file() else 0


def _stop_looking(*_args: object, **_kwargs: object) -> None:
    """The first thing that Triton stores is what its front end has made."""
    raise _HasLooked


def _straight_runs(statements: Sequence[ast.stmt]) -> Iterator[list[ast.stmt]]:
    """Whenever the first statement of a run is reached, so is its last. Triton has no other jump than ``return``."""
    run: list[ast.stmt] = []
    for statement in statements:
        run.append(statement)
        if isinstance(statement, ast.Return):
            break
        if any(isinstance(node, ast.Return) for node in ast.walk(statement)):
            yield run
            run = []
    if run:
        yield run


def _make_ptx(original: _Original, backend: Any, src: Any, metadata: dict[str, Any], *args: Any) -> str:
    ptx, places = markers.with_probes(original(backend, src, metadata, *args))
    metadata |= {markers.PROBES: places} if places else {}
    return ptx
