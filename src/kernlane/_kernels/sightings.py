"""Puts what a run's processes have seen together with the kernels that the sources have."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from kernlane._kernels.events import Event, read_events
from kernlane._kernels.python import PythonKernel, kernels_in
from kernlane._model.kernels import Kernel, Resources, State, worst_of
from kernlane._os.log import log

if TYPE_CHECKING:
    from kernlane._kernels.cuda.source import CudaFile


class Sightings:
    def __init__(self, folder: Path, staged: Mapping[Path, Path]) -> None:
        """`staged` leads from the files that tests import back to the project's."""
        self.losses: list[str] = []
        """A sentence for each thing that could not be followed."""

        @cache
        def in_the_project(file: str) -> Path:
            return staged.get(Path(file), Path(file)).resolve()

        by_file: dict[tuple[Event, str], set[int]] = defaultdict(set)
        self._built: dict[tuple[Path, int], list[dict[str, Resources]]] = defaultdict(list)
        for event, file, lines, details in read_events(folder):
            by_file[event, file].update(lines)
            if event is Event.BUILT:
                target, *needs = details
                path, resources = in_the_project(file), {target: Resources(*needs)}
                for line in lines:
                    self._built[path, line].append(resources)
        self._lines: dict[Path, dict[Event, set[int]]] = defaultdict(lambda: defaultdict(set))
        for (event, file), numbers in by_file.items():
            if event is Event.LOST:
                self.losses.append(file)
            else:
                self._lines[in_the_project(file)][event] |= numbers

    def in_python(self, name: str, path: Path, traced: Collection[int]) -> Iterator[Kernel]:
        """`traced` are the lines of the file that Python has run."""
        seen = self._lines[path.resolve()]
        try:
            found = kernels_in(path, seen[Event.DEFINED], seen[Event.COMPILED])
        except (SyntaxError, ValueError) as error:
            log.info("%s is not searched for kernels: %s", name, error)
            return
        for kernel in found:
            states = {line: _state_of(line, kernel, seen, traced) for line in kernel.statements}
            yield Kernel(kernel.name, name, kernel.line, states, self._resources_at(path, states))

    def in_cuda(self, name: str, path: Path, file: "CudaFile") -> Iterator[Kernel]:
        """For a file without probes, in which nothing tells of the helpers."""
        for function in (each for each in file.functions if each.is_a_kernel and each.statements):
            states = self.states_in(path, function.statements)
            yield Kernel(function.name, name, function.line, states, self._resources_at(path, states))

    def _resources_at(self, path: Path, lines: Iterable[int]) -> dict[str, Resources]:
        real = path.resolve()
        return worst_of(*(each for line in lines for each in self._built.get((real, line), ())))

    def states_in(self, path: Path, lines: Iterable[int]) -> dict[int, State]:
        """Of statements in CUDA C++."""
        seen = self._lines[path.resolve()]
        ran, compiled = seen[Event.RAN], seen[Event.COMPILED]
        return {
            line: State.RAN if line in ran else State.COMPILED if line in compiled else State.UNREACHED
            for line in lines
        }


def _state_of(line: int, kernel: PythonKernel, seen: Mapping[Event, set[int]], traced: Collection[int]) -> State:
    was_interpreted = kernel.is_tritons and line in traced and line != kernel.line
    if was_interpreted or line in seen[Event.RAN] or (line in kernel.certain and line in seen[Event.ENTERED]):
        return State.RAN
    if line in seen[Event.LAUNCHED]:
        return State.UNCERTAIN
    return State.COMPILED if line in seen[Event.COMPILED] else State.UNREACHED
