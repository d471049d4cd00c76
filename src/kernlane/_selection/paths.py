"""From PATH and ``--dirs`` to the paths that pytest collects."""

import os
from collections.abc import Sequence
from pathlib import Path

from kernlane._config.paths import locate
from kernlane._config.settings import Project
from kernlane._model.errors import UsageError
from kernlane._util.text import suggest


def select_paths(project: Project, paths: Sequence[str], dirs: Sequence[str]) -> list[str]:
    """`dirs` narrows the examples folder: it stands in for any path that holds all of that folder."""
    for path in paths:
        _check_exists(path)
    if not dirs:
        return list(paths)
    examples = locate(project.root, project.settings.examples).resolve()
    others = [path for path in paths if not examples.is_relative_to(Path(path).resolve())]
    return [*others, *(os.path.relpath(_example_folder(examples, name)) for name in dict.fromkeys(dirs))]


def _check_exists(argument: str) -> None:
    path = Path(argument.partition("::")[0])
    if not path.exists():
        beside = (str(entry) for entry in path.parent.glob("[!._]*"))
        raise UsageError(f"PATH: {str(path)!r} does not exist in {Path.cwd()}. {suggest(str(path), beside)}")


def _example_folder(examples: Path, name: str) -> Path:
    if not examples.is_dir():
        raise UsageError(
            f"--dirs: {name!r} is looked for in {examples}, which does not exist. "
            "Set tool.kernlane.examples in pyproject.toml to the folder that has your examples."
        )
    folder = Path(os.path.normpath(examples / name))
    if examples not in folder.parents or not folder.is_dir():
        known = (entry.name for entry in examples.glob("[!._]*") if entry.is_dir())
        raise UsageError(f"--dirs: {name!r} is not a folder in {examples}. {suggest(name, known)}")
    return folder
