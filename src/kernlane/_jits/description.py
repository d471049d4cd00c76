"""The form in which each library that compiles kernels is described."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Query:
    """A function that answers a question about the GPU, and starts the driver to do so."""

    module: str
    """The function exists once this module is imported."""
    path: str
    """The attributes that lead from the module to the function, with dots between them."""
    set_by_init: bool = False
    """Whether `path` ends in an attribute that the class before it gives to each instance."""
    cached: bool = True
    """False if the answer can change while the process runs."""
    repeated: bool = True
    """False if asking may create a CUDA context, which a worker must not do until it holds a lease."""

    @property
    def name(self) -> str:
        return f"{self.module}.{self.path}"


@dataclass(frozen=True, eq=False)
class Setting:
    """Something that holds for a whole process, and that a test may leave changed."""

    name: str
    get: Callable[[], Any]
    set: Callable[[Any], object]
    same: Callable[[Any, Any], bool] = operator.eq
    """Whether two values come to the same, so that the change from one to the other is not worth a word."""


@dataclass(frozen=True, kw_only=True)
class Jit:
    """What Kernlane knows of one library. A description never imports its library."""

    name: str
    """The name of both the top-level module and the distribution."""
    preloadable: bool = False
    """Whether importing the library asks nothing of the GPU."""

    cache_variables: tuple[str, ...] = ()
    """The environment variables that name the library's cache folders."""
    own_build_variables: Mapping[str, str] = field(default_factory=dict)
    """Set for a project that is this library, so that the cache notices a rebuild of its native code."""
    compile_prefixes: tuple[str, ...] = ()
    """How the names of the variables that change what is compiled begin."""
    import_prefixes: tuple[str, ...] = ()
    """How the names of the variables that are read during the library's import begin."""

    compilers: tuple[str, ...] = ()
    """The programs that the library runs to compile a kernel. Each run counts as one kernel."""
    build_tools: tuple[str, ...] = ()
    """The programs that run compilers for the library, and read files that their arguments don't name."""
    compile_functions: Mapping[str, str] = field(default_factory=dict)
    """By module, the dotted path of a function that compiles in the calling process."""

    queries: tuple[Query, ...] = ()
    after_wrapping: Callable[[object, object], None] | None = None
    """Called with each query's function and its wrapper, for a library that recognises functions by identity."""

    adapted_module: str | None = None
    """The module whose import calls for the adapters, if only a part of the library is a JIT."""
    adapter: str | None = None
    """``module:function``, which attaches the library to the stand-in."""
    tuning_adapter: str | None = None
    """``module:function``, which hooks the library's autotuner and its cache, in every process of a run."""
    coverage_adapter: str | None = None
    """``module:function``, which reports what the library compiles and launches."""
    slow_constants: tuple[tuple[str, str], ...] = ()
    """Each is a module, and its function of no arguments whose result depends only on the library's own files."""
    settings: Callable[[ModuleType], Iterable[Setting]] | None = None
    """Given the imported library, lists what a test may leave changed in it, in the order in which to put it back."""

    @property
    def module(self) -> str:
        """The one whose import attaches the adapters."""
        return self.adapted_module or self.name
