"""Gathers the Python lines and branches that a run's processes recorded."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import coverage
from coverage.exceptions import CoverageException
from coverage.results import Analysis

from kernlane._coverage.gaps import Gaps
from kernlane._coverage.lines import Covered, FileCoverage
from kernlane._coverage.recording import traced_in
from kernlane._coverage.scope import Scope
from kernlane._model.errors import CoverageError


def gather(folder: Path, scope: Scope, sources: Mapping[Path, Path], gaps: Gaps, *, branch: bool) -> Covered:
    """`sources` leads from staged files back to the project's. What can't be read is added to `gaps`."""
    executed: dict[str, set[Any]] = defaultdict(set)
    for file, traced in _recorded(folder / "python", gaps.losses):
        executed[str(sources.get(Path(file), Path(file)).resolve())].update(map(tuple, traced) if branch else traced)
    analyser = _analyser(scope.root)
    (analyser.get_data().add_arcs if branch else analyser.get_data().add_lines)(executed)
    files: Covered = {}
    for name, path in scope.python_files().items():
        try:
            analysis = analyser._analyze(str(path))  # The public methods count branches, but don't say which.
        except (CoverageException, SyntaxError, ValueError) as error:
            gaps.unmeasured[name] = f"it can't be read as Python: {error}"
            continue
        if analysis.statements:
            lines = dict.fromkeys(analysis.statements, 1) | dict.fromkeys(analysis.missing, 0)
            files[name] = FileCoverage(lines, _branches(analysis) if branch else {})
    return files


def _branches(analysis: Analysis) -> dict[tuple[int, int], int]:
    """A line's branches are numbered in the order of the lines that they lead to, which is the same in every run."""
    missed, taken = analysis.missing_branch_arcs(), analysis.executed_branch_arcs()
    return {
        (line, number): int(target not in missed.get(line, ()))
        for line in analysis.branch_stats()
        for number, target in enumerate(sorted({*missed.get(line, ()), *taken.get(line, ())}))
    }


def _analyser(root: Path) -> coverage.Coverage:
    """With the project's own coverage.py settings, for its exclusions. coverage.py looks in the working folder."""
    here = Path.cwd()
    os.chdir(root)
    try:
        analyser = coverage.Coverage(data_file=None)
    except CoverageException as error:
        raise CoverageError(f"coverage.py refuses its settings in {root}: {error}") from error
    finally:
        os.chdir(here)
    analyser.set_option("run:relative_files", False)
    return analyser


def _recorded(folder: Path, gaps: list[str]) -> Iterable[tuple[str, Iterable[Any]]]:
    for log in folder.glob("*.log"):
        for entry in log.read_bytes().removeprefix(b"\n").split(b"\n"):
            try:
                yield from json.loads(entry).items()
            except ValueError:
                gaps.append(f"part of the Python data of process {log.stem} is damaged")
    # A process that dropped PYTHONPATH had only coverage.py's own start-up hook, and left a database.
    for database in folder.glob("data.*"):
        data = coverage.CoverageData(str(database))
        try:
            data.read()
            yield from [(file, traced_in(data, file)) for file in data.measured_files()]
        except CoverageException:
            gaps.append(f"the Python data file {database.name} is damaged")
