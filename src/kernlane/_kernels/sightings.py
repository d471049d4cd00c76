"""Puts what a run's processes have seen together with the kernels that the sources have."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from kernlane._kernels.events import Event, read_events
from kernlane._kernels.python import PythonKernel, kernels_in
from kernlane._model.kernels import Kernel, State
from kernlane._os.log import log


class Sightings:
    def __init__(self, folder: Path, staged: Mapping[Path, Path]) -> None:
        """`staged` leads from the files that tests import back to the project's."""
        self.losses: list[str] = []
        """A sentence for each thing that could not be followed."""
        by_file: dict[tuple[Event, str], set[int]] = defaultdict(set)
        for event, file, lines in read_events(folder):
            by_file[event, file].update(lines)
        self._lines: dict[Path, dict[Event, set[int]]] = defaultdict(lambda: defaultdict(set))
        for (event, file), numbers in by_file.items():
            if event is Event.LOST:
                self.losses.append(file)
            else:
                self._lines[staged.get(Path(file), Path(file)).resolve()][event] |= numbers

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
            yield Kernel(kernel.name, name, kernel.line, states)

    def states_in(self, path: Path, lines: Iterable[int]) -> dict[int, State]:
        """Of statements that have probes."""
        seen = self._lines[path.resolve()]
        ran, compiled = seen[Event.RAN], seen[Event.COMPILED]
        return {
            line: State.RAN if line in ran else State.COMPILED if line in compiled else State.UNREACHED
            for line in lines
        }


def _state_of(line: int, kernel: PythonKernel, seen: Mapping[Event, set[int]], traced: Collection[int]) -> State:
    was_interpreted = kernel.is_tritons and line in traced
    if was_interpreted or line in seen[Event.RAN] or (line in kernel.certain and line in seen[Event.ENTERED]):
        return State.RAN
    if line in seen[Event.LAUNCHED]:
        return State.UNCERTAIN
    return State.COMPILED if line in seen[Event.COMPILED] else State.UNREACHED
