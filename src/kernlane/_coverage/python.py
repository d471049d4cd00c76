"""Gathers the Python lines that a run's processes recorded."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import coverage
from coverage.exceptions import CoverageException

from kernlane._coverage.gaps import Gaps
from kernlane._coverage.lines import Lines
from kernlane._coverage.scope import Scope
from kernlane._model.errors import CoverageError


def gather(folder: Path, scope: Scope, sources: Mapping[Path, Path], gaps: Gaps) -> Lines:
    """`sources` leads from staged files back to the project's. What can't be read is added to `gaps`."""
    executed: dict[str, set[int]] = defaultdict(set)
    for file, numbers in _recorded(folder / "python", gaps.losses):
        executed[str(sources.get(Path(file), Path(file)).resolve())].update(numbers)
    analyser = _analyser(scope.root)
    analyser.get_data().add_lines(executed)
    lines: Lines = {}
    for path in scope.python_files():
        if name := scope.name_of(path):
            try:
                _, statements, _, missing, _ = analyser.analysis2(str(path))
            except (CoverageException, SyntaxError, ValueError) as error:
                gaps.unmeasured[name] = f"it can't be read as Python: {error}"
                continue
            if statements:
                lines[name] = dict.fromkeys(statements, 1) | dict.fromkeys(missing, 0)
    return lines


def _analyser(root: Path) -> coverage.Coverage:
    """With the project's own coverage.py settings, for its ``exclude_lines`` and ``exclude_also``."""
    candidates = {
        ".coveragerc": "[",
        "setup.cfg": "[coverage:",
        "tox.ini": "[coverage:",
        "pyproject.toml": "[tool.coverage",
    }
    found = (
        path
        for name, sign in candidates.items()
        if (path := root / name).is_file() and sign.encode() in path.read_bytes()
    )
    settings = next(found, None)
    try:
        analyser = coverage.Coverage(data_file=None, config_file=str(settings) if settings else False)
    except CoverageException as error:
        raise CoverageError(f"coverage.py refuses the settings in {settings}: {error}") from error
    analyser.set_option("run:relative_files", False)
    return analyser


def _recorded(folder: Path, gaps: list[str]) -> Iterable[tuple[str, Iterable[int]]]:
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
            yield from [(file, data.lines(file) or ()) for file in data.measured_files()]
        except CoverageException:
            gaps.append(f"the Python data file {database.name} is damaged")
