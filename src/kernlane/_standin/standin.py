"""`StandIn`, which is all that a JIT's adapter needs of Kernlane."""

import functools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NoReturn

from kernlane._jits.libraries import JITS
from kernlane._standin.libcuda import folder_with_libcuda
from kernlane._standin.obstacles import missing_header
from kernlane._standin.state import StandInState
from kernlane._standin.tally import Fact, describe
from kernlane._standin.toolchain import why_unable
from kernlane._standin.values.comparisons import pass_over
from kernlane._standin.values.excuses import EndlessLoop
from kernlane._util.patches import Wrapper

__tracebackhide__ = True

_StrPath = str | os.PathLike[str]

_MOST_REPEATS = 20_000
_LARGEST_GRID, _LARGEST_BLOCK, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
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


class BadLaunch(RuntimeError):
    """A GPU would refuse it too."""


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
        self._reports_every_launch = any(each.name == jit for each in JITS)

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
    def multiprocessors(self) -> int:
        return self._state.gpus[-1].multiprocessors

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

    def supply_libcuda(self) -> None:
        """Let the linker find ``-lcuda`` on a host with no driver. Call it before a build that links against that."""
        if compiler := self._find_compiler and self._find_compiler():
            folders = os.environ.get("LIBRARY_PATH", "").split(os.pathsep)
            os.environ["LIBRARY_PATH"] = os.pathsep.join(
                dict.fromkeys(filter(None, [*folders, str(folder_with_libcuda(os.fspath(compiler)))]))
            )

    def value_check(self, owner: object, name: str) -> None:
        """Have a function that compares values succeed after a launch, so that the test gets to its later kernels."""
        self.wrap(owner, name)(functools.partial(pass_over, self._state, name))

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
            if reason := missing_header(describe(error)):
                self.unsupported(reason)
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
        if not self._reports_every_launch:
            self._state.tally.add(Fact.NOT_RUN)
        for file in files:
            self._state.tally.add(Fact.FILE, os.path.abspath(file))  # noqa: PTH100

    def generated_source(self) -> None:
        """The JIT has lowered a kernel to text. A test that does no more than check that text gets its real outcome."""
        self._state.tally.add(Fact.SOURCE)

    def launched(
        self,
        kernel: str,
        shared_memory: int = 0,
        *,
        grid: Sequence[int] = (),
        block: Sequence[int] = (),
        arguments: Iterable[object] | None = None,
    ) -> None:
        """Call this in place of a launch. It raises what a GPU would, as for more `shared_memory` than a block has.

        Give `arguments` if the kernel's results get into Python only through torch's tensors. Kernlane then follows
        them. Without it, any assertion that fails after the launch is put down to its made-up results.
        """
        if shared_memory > self.shared_memory:
            with self.compiling():
                raise OutOfSharedMemory(self._too_large(kernel, shared_memory))
        self.compiled(kernel)
        if problem := _beyond_the_limits(grid, block) or _hand_over(list(arguments or ())):
            self._state.tally.add(Fact.FAULT, describe(error := BadLaunch(f"{kernel} can't be launched: {problem}")))
            raise error
        self._state.tally.launch(is_tracked=arguments is not None)
        self._end_an_endless_loop()

    def guessed(self) -> None:
        """The test has been handed a result whose very form is made up. An error after that only stops it early."""
        self._state.tally.guess()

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


def _beyond_the_limits(grid: Sequence[int], block: Sequence[int]) -> str | None:
    if any(not 0 <= size <= most for size, most in zip(grid, _LARGEST_GRID, strict=False)):
        return f"its grid is {tuple(grid)}, and CUDA allows from 1 to {_LARGEST_GRID}"
    if math.prod(block) > _MOST_THREADS or any(size > most for size, most in zip(block, _LARGEST_BLOCK, strict=False)):
        return f"its block is {tuple(block)}, and CUDA allows at most {_LARGEST_BLOCK}, with {_MOST_THREADS} threads"
    return None


def _hand_over(arguments: Sequence[object]) -> str | None:
    """Says why a kernel can't have them, if it can't."""
    if "torch" not in sys.modules:
        return None
    from kernlane._standin.torch.marks import given_to_a_kernel, is_out_of_reach

    given_to_a_kernel(arguments)
    positions = (position for position, each in enumerate(arguments) if is_out_of_reach(each))
    return next((f"argument {position} is a CPU tensor" for position in positions), None)
