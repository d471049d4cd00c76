"""Adds the device functions of CUDA C++ to a run's coverage, in place of what gcov says of their lines."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kernlane._coverage.gaps import Gaps, never_compiled
from kernlane._coverage.lines import Covered, FileCoverage
from kernlane._kernels.sightings import Sightings
from kernlane._model.kernels import Kernel, State

if TYPE_CHECKING:
    from kernlane._kernels.cuda.source import CudaFile, DeviceFunction


def add_device_code(
    files: Covered, gaps: Gaps, sources: Mapping[str, "CudaFile"], seen: Sightings, root: Path
) -> list[Kernel]:
    """A file that has no other code is then no gap any more, whether or not the build compiles it."""
    kernels: list[Kernel] = []
    for name, source in sources.items():
        file = files.get(name, FileCoverage())
        kernels += _add_to(file, name, source.functions, seen, root)
        if file.lines:
            files[name] = file
        else:
            files.pop(name, None)
        uncompiled = {never_compiled([name], has_a_build=each)[name] for each in (True, False)}
        if not source.has_host_code and gaps.unmeasured.get(name) in uncompiled:
            del gaps.unmeasured[name]
        gaps.losses += (
            f"{name}:{each.line}: Kernlane can't parse {each.name}, so its lines are in no total"
            for each in source.functions
            if not each.is_understood
        )
    return kernels


def _add_to(
    file: FileCoverage, name: str, functions: Sequence["DeviceFunction"], seen: Sightings, root: Path
) -> Iterator[Kernel]:
    """gcov counts the stub that nvcc gives a device function on the host. One that the host can run stays C++."""
    for function in functions:
        states = seen.states_in(root / name, function.statements)
        if function.is_also_for_the_host and not file.lines.keys().isdisjoint(states):
            file.add(FileCoverage({line: 1 for line in states if states[line] is State.RAN and line in file.lines}))
            continue
        file.lines = {line: count for line, count in file.lines.items() if line not in function.span}
        file.branches = {branch: count for branch, count in file.branches.items() if branch[0] not in function.span}
        file.lines |= dict.fromkeys(states, 0)
        if states:
            yield Kernel(function.name, name, function.line, states)
