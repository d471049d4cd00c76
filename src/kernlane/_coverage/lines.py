"""The one form that the coverage of Python, C++ and kernels is brought to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kernlane._model.kernels import Kernel, State
from kernlane._model.results import LineTotals

LANGUAGES = PYTHON, CPP, KERNELS = "Python", "C++", "Kernels"


@dataclass
class FileCoverage:
    lines: dict[int, int] = field(default_factory=dict)
    """How often each executable line ran. For a run, only C++ has counts over 1."""
    branches: dict[tuple[int, int], int] = field(default_factory=dict)
    """How often each was taken, by its line and its number there."""
    on_device: dict[int, State] = field(default_factory=dict)
    """The kernels' statements. The uncertain ones are not in `lines`."""

    def add(self, other: "FileCoverage") -> None:
        for line, count in other.lines.items():
            self.lines[line] = self.lines.get(line, 0) + count
        for branch, count in other.branches.items():
            self.branches[branch] = self.branches.get(branch, 0) + count

    def branches_by_line(self) -> dict[int, LineTotals]:
        counts: dict[int, list[int]] = {}
        for (line, _), count in self.branches.items():
            counts.setdefault(line, []).append(count)
        return {line: totals_of(found) for line, found in counts.items()}


Covered = dict[str, FileCoverage]
"""By path from the project's root."""


def add_coverage(total: Covered, more: Covered) -> None:
    for name, file in more.items():
        total.setdefault(name, FileCoverage()).add(file)


def mark_kernels(files: Covered, kernels: Iterable[Kernel]) -> None:
    """Make each kernel's lines count as run only if a device ran them. Lines that `files` lacks are excluded ones."""
    for kernel in kernels:
        file = files.get(kernel.file, FileCoverage())
        for line, state in kernel.statements.items():
            if line in file.lines or state is State.UNCERTAIN:
                file.on_device[line] = state
                file.lines[line] = int(state is State.RAN)
            if state is State.UNCERTAIN:
                del file.lines[line]
    for file in files.values():
        file.branches = {branch: count for branch, count in file.branches.items() if branch[0] not in file.on_device}


def language_of(name: str, file: FileCoverage, line: int) -> str:
    return KERNELS if line in file.on_device else PYTHON if name.endswith(".py") else CPP


def totals_of(counts: Iterable[int]) -> LineTotals:
    found = list(counts)
    return LineTotals(sum(map(bool, found)), len(found))


def lines_by_language(files: Covered) -> dict[str, LineTotals]:
    return _by_language(
        (language_of(name, file, line), count) for name, file in files.items() for line, count in file.lines.items()
    )


def branches_by_language(files: Covered) -> dict[str, LineTotals]:
    return _by_language(
        (language_of(name, file, line), count)
        for name, file in files.items()
        for (line, _), count in file.branches.items()
    )


def _by_language(counts: Iterator[tuple[str, int]]) -> dict[str, LineTotals]:
    found: dict[str, list[int]] = {language: [] for language in LANGUAGES}
    for language, count in counts:
        found[language].append(count)
    return {language: totals_of(each) for language, each in found.items() if each}
