"""`StandIn`, which is all that a JIT's adapter needs of Kernlane."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

from kernlane._standin.gpu import Gpu
from kernlane._standin.tally import Fact, Tally, describe
from kernlane._standin.toolchain import why_unable
from kernlane._util.patches import Patches, Wrapper

__tracebackhide__ = True

_StrPath = str | os.PathLike[str]

_MOST_REPEATS = 20_000
_candidate: ContextVar[str | None] = ContextVar("candidate", default=None)


@contextmanager
def candidate(config: str) -> Iterator[None]:
    token = _candidate.set(config)
    try:
        yield
    finally:
        _candidate.reset(token)


class CannotCompile(RuntimeError):
    """The stand-in, or the toolchain behind it, can't do what the test asks."""


class OutOfSharedMemory(RuntimeError):
    pass


class EndlessLoop(AssertionError):
    """A test launches until a result converges, which a made-up one never does."""


@dataclass
class StandInState:
    """What the adapters of one process share. The stand-in is in place while `gpus`, innermost last, is not empty."""

    gpus: list[Gpu] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    patches: Patches = field(default_factory=Patches)
    precompiling: bool = False
    """Whether a real GPU of the same kind will run the tests next."""
    judged: bool = False
    """Whether a run will report what the tally holds. A plain pytest doesn't."""

    def touch(self) -> Gpu:
        self.tally.add(Fact.TOUCHED)
        return self.gpus[-1]

    def passes_over(self, check: str) -> bool:
        """Whether a comparison is of made-up values, and so should succeed. If so, that is noted."""
        if made_up := self.judged and bool(self.tally[Fact.LAUNCHED]):
            self.tally.add(Fact.PASSED_OVER, check)
        return made_up


class StandIn:
    """A GPU that compiles kernels and runs none, as one JIT's adapter sees it.

    What an adapter changes through these methods is undone when the stand-in goes.
    """

    def __init__(self, jit: str, state: StandInState) -> None:
        self._jit = jit
        self._state = state
        self._find_compiler: Callable[[], _StrPath | None] | None = None
        self._progress = (0, 0)
        self._repeats = 0

    # The GPU

    @property
    def target(self) -> str:
        """Such as ``sm_90a``. It changes with `target_scope`, so read it at each use."""
        return str(self._state.gpus[-1].target)

    @property
    def capability(self) -> tuple[int, int]:
        return self._state.gpus[-1].target.compute_capability

    @property
    def shared_memory(self) -> int:
        """The bytes that one block may ask for."""
        return self._state.gpus[-1].shared_memory

    @property
    def ahead(self) -> bool:
        """Whether a real GPU of this kind will run the test next, so that building more than kernels pays."""
        return self._state.precompiling

    # Hooking the JIT

    def wrap(self, owner: object, name: str) -> Callable[[Wrapper], Wrapper]:
        """Decorate a function to be called in place of `owner.name`, with the original and then its arguments."""
        return self._state.patches.wrap(owner, name, lambda: self._state.gpus)

    def patch(self, owner: object, name: str, value: object) -> None:
        self._state.patches.set(owner, name, value)

    def keep_apart(self, owner: type, name: str) -> None:
        """Give each test and target its own empty copy of the in-memory cache that instances of `owner` have."""
        state = self._state
        state.patches.keep_apart(owner, name, lambda: (state.tally.test_number, state.gpus[-1]))

    def compiler(self, find: Callable[[], _StrPath | None]) -> None:
        """`find` gives the nvcc or ptxas for the current target, or ``None``. It is asked whether it knows that."""
        self._find_compiler = find

    def value_check(self, owner: object, name: str) -> None:
        """Have a function that compares values succeed after a launch, so that the test gets to its later kernels."""

        @self.wrap(owner, name)
        def pass_over(compare: Callable[..., object], *args: Any, **kwargs: Any) -> object:
            return self._state.passes_over(name) or compare(*args, **kwargs)

    # What the test does

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """An exception in the block is a compile error. It fails the test even if something catches it."""
        self._state.touch()
        if problem := self._problem():
            self.unsupported(problem)
        try:
            yield
        except CannotCompile:
            raise
        except Exception as error:
            self._state.tally.remove(Fact.OVERSIZED, *self._state.tally[Fact.OVERSIZED])  # It is heard of now.
            if (config := _candidate.get()) is None:
                self._state.tally.add(Fact.ERROR, describe(error))
            else:
                self._state.tally.add(Fact.DISCARDED, f"{config}\n{describe(error)}")
            raise

    def candidate(self, config: str) -> AbstractContextManager[None]:
        """A compile error in the block discards the autotuner's `config`, and does not by itself fail the test."""
        return candidate(config)

    def compiled(self, kernel: str, files: Iterable[_StrPath] = (), shared_memory: int = 0) -> None:
        """Count a kernel, built or found in a cache, under a key of its own.

        `files` are its cache entries and non-Python sources. While they stand, the kernel isn't precompiled again.
        With more `shared_memory` than the target has for a block, the test fails even if it never launches the kernel.
        """
        self._state.touch()
        if shared_memory > self.shared_memory and _candidate.get() is None:
            self._state.tally.add(Fact.OVERSIZED, self._too_large(kernel, shared_memory))
        self._state.tally.add(Fact.KERNEL, f"{self._jit} {self.target} {kernel}")
        for file in files:
            self._state.tally.add(Fact.FILE, os.path.abspath(file))  # noqa: PTH100

    def launched(self, kernel: str, shared_memory: int = 0) -> None:
        """Call this in place of a launch. It raises if the target has less than `shared_memory` bytes for a block."""
        if shared_memory > self.shared_memory:
            with self.compiling():
                raise OutOfSharedMemory(self._too_large(kernel, shared_memory))
        self.compiled(kernel)
        self._state.tally.add(Fact.LAUNCHED)
        self._end_an_endless_loop()

    def unsupported(self, reason: str) -> NoReturn:
        """Skip the test, for using a part of the JIT that the adapter can't stand in for."""
        self._state.tally.add(Fact.UNSUPPORTED, reason)
        raise CannotCompile(reason)

    def _too_large(self, kernel: str, shared_memory: int) -> str:
        limit = f"{self.target} has {self.shared_memory}"
        return f"{kernel} needs {shared_memory} bytes of shared memory, and {limit}. Use smaller tiles or fewer stages."

    def _end_an_endless_loop(self) -> None:
        progress = (self._state.tally.test_number, len(self._state.tally[Fact.KERNEL]))
        self._repeats = self._repeats + 1 if progress == self._progress else 0
        self._progress = progress
        if self._repeats >= _MOST_REPEATS:
            raise EndlessLoop(f"{_MOST_REPEATS} launches in a row reached no new kernel")

    def _problem(self) -> str | None:
        if not self._find_compiler or not self._state.gpus:
            return None
        if not (compiler := self._find_compiler()):
            return f"{self._jit} finds no CUDA compiler. Install the CUDA toolkit, and put nvcc on PATH."
        problem = why_unable(os.fspath(compiler), self._state.gpus[-1].target)
        return problem and f"{self._jit}'s compiler {problem}"
