"""One process's record of kernels: what its adapters report, and the probes that it has yet to read."""

import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path

from kernlane._devices.backends.cuda.driver import DriverError
from kernlane._devices.backends.cuda.modules import Module
from kernlane._kernels.cuda.copies import ProbedCopies
from kernlane._kernels.cuda.fatbins import Fatbins
from kernlane._kernels.cuda.names import KernelNames
from kernlane._kernels.events import Event, EventLog, Lines
from kernlane._kernels.probes import Place, Probes
from kernlane._os.log import log
from kernlane._standin.install import INSTALLATION
from kernlane._standin.tally import describe
from kernlane._util.text import gist


@dataclass(frozen=True)
class Setup:
    """The same in every process of a run."""

    adapters: Mapping[str, str]
    """The function that attaches each JIT, by the module whose import calls for it."""
    folder: str
    """It lasts as long as the run."""
    roots: Sequence[str]
    """The folders that the project's kernels are read from."""
    probed_cache: str | None
    """Where kernels with probes are kept. Without it, a JIT's kernels are compiled as they always are."""

    hub: str | None
    """The coverage hub, if the project's build has probes."""

    @property
    def copies(self) -> Path:
        """Where the CUDA sources are with their probes."""
        return Path(self.folder, "cuda")

    @property
    def names(self) -> KernelNames:
        return KernelNames(Path(self.folder, "names.json"))

    def describe(self) -> str:
        return json.dumps(asdict(self))


class Session:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.events = EventLog(setup.folder)
        self.copies = ProbedCopies(setup.copies)
        self._names = setup.names
        self._fatbins = Fatbins(setup.hub, self.copies) if setup.hub else None
        self._unread: set[Probes] = set()
        self._tried: ContextVar[set[Probes] | None] = ContextVar("tried", default=None)
        os.register_at_fork(after_in_child=self._unread.clear)

    @property
    def has_a_standin(self) -> bool:
        """Then a launch runs nothing."""
        return bool(INSTALLATION.state.gpus)

    def compiled(self, *parts: Lines) -> None:
        for lines in parts:
            self.events.add(Event.COMPILED, lines)

    def built(self, own: Lines, binary: bytes, shared_memory: int = 0, name: str = "") -> None:
        """Note the resources of the kernel that has the lines `own`, from the entries whose names contain `name`.

        `shared_memory` is what its launch asks for. With more than the stand-in has, it is no kernel that could run.
        """
        from kernlane._kernels.cubins import entries_in  # Its parser takes as long to import as all the rest.

        gpu = next(reversed(INSTALLATION.state.gpus), None)
        for entry in (each for each in entries_in(binary) if name in each.name):
            needs = replace(entry.resources, shared_memory=entry.resources.shared_memory + shared_memory)
            is_the_standins = gpu and gpu.target.compute_capability == entry.capability
            if not (gpu and is_the_standins and needs.shared_memory > gpu.shared_memory):
                target = str(gpu.target) if gpu and is_the_standins else "sm_{}{}".format(*entry.capability)
                self.events.add(Event.BUILT, own, target, *astuple(needs))

    def built_cuda(self, binary: bytes) -> None:
        """For the project's CUDA C++, compiled without probes."""
        for name, lines in self._names.found_in(binary):
            self.compiled(lines)
            self.built(lines, binary, name=name)

    def launched(self, own: Lines, *called: Lines) -> None:
        """For a kernel without probes: the lines of its own function, and of those that it calls."""
        if self._tried.get() is None and not self.has_a_standin:
            self.events.add(Event.ENTERED, own)
            for lines in (own, *called):
                self.events.add(Event.LAUNCHED, lines)

    def watch(self, module: int, device: int, arrays: Mapping[str, list[Place]]) -> Callable[[], None]:
        """For a loaded kernel with probes. Gives what to call before each launch."""
        with self._despite_the_driver():
            return functools.partial(self._launching, Probes(Module(module, device), arrays))
        return lambda: None

    def lose(self, what: str, error: Exception) -> None:
        log.info("%s: %s", what, describe(error))
        self.events.lose(f"{what}: {gist(describe(error))}")

    @contextmanager
    def trial(self) -> Iterator[None]:
        token = self._tried.set(tried := set(self._read_the_builds(wait=True)))
        try:
            yield
        finally:
            self._tried.reset(token)
            for probes in tried:
                with self._despite_the_driver():
                    probes.clear()

    def save(self) -> None:
        for probes in list(self._unread):
            self._read(probes, wait=False)
        self._read_the_builds(wait=False)

    def _read_the_builds(self, *, wait: bool) -> list[Probes]:
        """Nothing tells of their launches, so any of them may have been set."""
        found: list[Probes] = []
        with self._despite_the_driver():
            found += self._fatbins.probes() if self._fatbins and self._tried.get() is None else ()
        for probes in found:
            self._read(probes, wait=wait)
        return found

    def _launching(self, probes: Probes) -> None:
        if (tried := self._tried.get()) is None:
            self._unread.add(probes)
            return
        if probes in self._unread:  # What a test has run must be read before the trial adds to it.
            self._read(probes, wait=True)
        tried.add(probes)

    def _read(self, probes: Probes, *, wait: bool) -> None:
        self._unread.discard(probes)
        with self._despite_the_driver():
            self.events.add(Event.RAN, probes.read(wait=wait))

    @contextmanager
    def _despite_the_driver(self) -> Iterator[None]:
        """Its errors, as after a kernel's fault, are for the test to meet. Here they only cost lines."""
        try:
            yield
        except DriverError as error:
            self.events.lose(f"some lines of kernels are lost, since their probes can't be read: {error}")
