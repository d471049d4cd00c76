"""Gathers the Python lines and branches that a run's processes recorded."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import coverage
from coverage.exceptions import CoverageException
from coverage.python import PythonFileReporter
from coverage.results import Analysis, analysis_from_file_reporter

from kernlane._coverage.gaps import Gaps
from kernlane._coverage.lines import Covered, FileCoverage
from kernlane._coverage.recording import traced_in
from kernlane._coverage.scope import Scope
from kernlane._model.errors import CoverageError

_NOT_PYTHON = (CoverageException, SyntaxError, ValueError)


class PythonCoverage:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._parsed: dict[Path, PythonFileReporter] = {}

    def parse_ahead(self) -> Iterator[None]:
        """Yields after each file. It spares `gather` most of its time, and leaves every error for that to report."""
        with suppress(CoverageError):
            analyser = _analyser(self._scope.root)
            for path in self._scope.python_files().values():
                with suppress(*_NOT_PYTHON):
                    (reporter := PythonFileReporter(str(path), analyser)).lines()
                    self._parsed[path] = reporter
                yield

    def gather(self, folder: Path, sources: Mapping[Path, Path], gaps: Gaps, *, branch: bool) -> Covered:
        """`sources` leads from staged files back to the project's. What can't be read is added to `gaps`."""
        executed: dict[str, set[Any]] = defaultdict(set)
        for file, traced in _recorded(folder / "python", gaps.losses):
            name = str(sources.get(Path(file), Path(file)).resolve())
            executed[name].update(map(tuple, traced) if branch else traced)
        analyser = _analyser(self._scope.root)
        (analyser.get_data().add_arcs if branch else analyser.get_data().add_lines)(executed)
        files: Covered = {}
        for name, path in self._scope.python_files().items():
            try:  # The public methods count branches, but don't say which.
                reporter = self._parsed.pop(path, None) or PythonFileReporter(str(path), analyser)
                analysis = analysis_from_file_reporter(analyser.get_data(), 0, reporter, reporter.filename)
            except _NOT_PYTHON as error:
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
