"""`KernelCoverage`, which is all that a JIT's coverage adapter needs of Kernlane."""

import dis
import pkgutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from types import ModuleType
from typing import Any

from kernlane._kernels.events import Event, Lines
from kernlane._kernels.session import Session
from kernlane._util.patches import Patches, Wrapper

__tracebackhide__ = True

_Function = Callable[..., Any]


class KernelCoverage:
    """A run's record of what is compiled and what runs, as one JIT's adapter sees it."""

    def __init__(self, session: Session, patches: Patches) -> None:
        self._session = session
        self._patches = patches
        self._copies = session.copies

    def wrap(self, owner: object, name: str) -> Callable[[Wrapper], Wrapper]:
        """Decorate a function to be called in place of `owner.name`, with the original and then its arguments."""
        return self._patches.wrap(owner, name)

    def trial(self) -> AbstractContextManager[None]:
        """What this thread launches in the block does not count, since no test uses an autotuner's trial."""
        return self._session.trial()

    # Kernels that are written in Python

    def defined(self, function: _Function) -> None:
        """`function` is device code, whether or not it is ever compiled."""
        code = function.__code__
        self._session.events.add(Event.DEFINED, {code.co_filename: [code.co_firstlineno]})

    def compiled(self, function: _Function, *helpers: _Function) -> None:
        """These have been compiled, or were found in a cache."""
        self._session.compiled(*map(lines_of, (function, *helpers)))

    def built(self, function: _Function, binary: bytes, shared_memory: int = 0) -> None:
        """`binary` is or holds a cubin of `function`, whose launch asks for `shared_memory` bytes."""
        self._session.built(lines_of(function), binary, shared_memory)

    def launched(self, function: _Function, *helpers: _Function) -> None:
        """`function` has been launched. Its lines outside branches and loops ran, and the others are uncertain."""
        self.compiled(function, *helpers)
        self._session.launched(lines_of(function), *map(lines_of, helpers))

    # Kernels in CUDA C++

    def compile_cuda(self, source: Path, build: Callable[[Path], Path]) -> Path:
        """Call this in place of compiling `source`. `build` makes a cubin of the file that it is given.

        That is a copy with probes, whose includes lead to such copies too. If it does not compile, `build` is given
        `source` itself. A cache that goes by the text of the source thus keeps the two apart.
        """
        if not (copy := self._copies.of(source)):
            self._session.built_cuda((cubin := build(source)).read_bytes())
            return cubin
        try:
            cubin = build(copy)
        except Exception as error:
            cubin = build(source)
            self._session.lose(f"{source.name} does not compile with probes, so its lines are not followed", error)
        self._session.compiled(*self._copies.lines_in(cubin.read_bytes()))
        return cubin

    def loaded(self, cubin: Path, module: int, device: int) -> Callable[[], None]:
        """`module` is the ``CUmodule`` of a result of `compile_cuda`. Call what this gives before each launch."""
        return self._session.watch(module, device, self._copies.probes_in(cubin.read_bytes()))


def attach(name: str, module: ModuleType, session: Session) -> None:
    """An adapter that fails changes nothing."""
    kernels = KernelCoverage(session, patches := Patches())
    try:
        pkgutil.resolve_name(session.setup.adapters[name])(kernels)
    except Exception as error:
        patches.close()
        release = f"{name} {getattr(module, '__version__', '')}".rstrip()
        session.lose(f"the kernels of {release} show as never reached, since their adapter can't hook it", error)


def lines_of(function: _Function) -> Lines:
    """All from the first of its body to its last."""
    code = function.__code__
    own = [line for _, line in dis.findlinestarts(code) if line and line != code.co_firstlineno]
    return {code.co_filename: range(min(own), max(own) + 1)} if own else {}
