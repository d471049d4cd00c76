"""What runs each example: its test where that exists, and otherwise the example itself, as a script."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from kernlane._config.paths import locate
from kernlane._config.settings import Project

if TYPE_CHECKING:
    from kernlane._selection.manifest import Entry

SCRIPT_SUFFIXES = (".py", ".sh")
_TEST_NAMES = ("test_*.py", "*_test.py")
_NEVER_EXAMPLES = ("conftest.py", "__init__.py", "setup.py")


@dataclass
class Examples:
    """All paths are absolute."""

    tested: dict[Path, Path] = field(default_factory=dict)
    """From an example in the manifest to its test, which exists. The example may be stale."""
    scripts: set[Path] = field(default_factory=set)
    stale: list[str] = field(default_factory=list)
    """What the manifest or the settings name that is not there. A run goes on without it."""
    errors: list[str] = field(default_factory=list)
    """What leaves it unclear what to run."""


def find_examples(project: Project) -> Examples:
    examples = Examples()
    if project.settings.manifest:
        from kernlane._selection.manifest import read_manifest  # Or else every process of a run would import YAML.

        manifest = locate(project.root, project.settings.manifest)
        first_lines: dict[str, int] = {}
        for entry in read_manifest(manifest):
            place = f"{os.path.relpath(manifest)}:{entry.line}"
            if problem := _problem_with(entry, project.root, first_lines):
                examples.errors.append(f"{place}: {problem}")
            else:
                _add_entry(examples, entry, project.root, place)
    _add_listed_scripts(examples, project)
    return examples


def is_test(path: Path) -> bool:
    return any(fnmatchcase(path.name, pattern) for pattern in _TEST_NAMES)


def may_be_an_example(path: Path) -> bool:
    return path.suffix in SCRIPT_SUFFIXES and path.name not in _NEVER_EXAMPLES and not is_test(path)


def has_test_beside(example: Path) -> bool:
    return any(example.with_name(pattern.replace("*", example.stem)).is_file() for pattern in _TEST_NAMES)


def matching(root: Path, patterns: Sequence[str]) -> Mapping[str, set[Path]]:
    """The files that each pattern names. A folder stands for all that is in it."""

    def files(pattern: str) -> Iterator[Path]:
        literal = locate(root, pattern)
        for path in [literal] if literal.exists() else root.glob(pattern):
            yield from files_in(path) if path.is_dir() else [path]

    return {pattern: set(files(pattern)) for pattern in patterns}


def files_in(folder: Path) -> Iterator[Path]:
    """Hidden folders, environments and build folders are passed over."""
    for parent, folders, names in os.walk(folder):
        if {"pyvenv.cfg", "CMakeCache.txt"}.intersection(names):
            folders.clear()
            continue
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and name not in ("build", "__pycache__")
        )
        yield from (Path(parent, name) for name in sorted(names))


def _is_inside(root: Path, name: str) -> bool:
    return not re.match(r"[A-Za-z]:/", name) and Path(os.path.realpath(root / name)).is_relative_to(root)


def _problem_with(entry: "Entry", root: Path, first_lines: dict[str, int]) -> str | None:
    for name in filter(None, (entry.example, entry.test)):
        if not _is_inside(root, name):
            return f"{name} is outside the project. Write its path from {root}."
    key = unicodedata.normalize("NFC", str(root / entry.example))
    if key in first_lines:
        return f"{entry.example} is a duplicate of the entry on line {first_lines[key]}. Remove one of the two."
    first_lines[key] = entry.line
    if entry.test and not entry.test.endswith(".py"):
        return f"{entry.test} can't be a test. Name one .py file."
    return None


def _add_entry(examples: Examples, entry: "Entry", root: Path, place: str) -> None:
    example, test = locate(root, entry.example), locate(root, entry.test) if entry.test else None
    if not (exists := example.is_file()):
        examples.stale.append(f"{place}: the entry is stale: there is no file {entry.example}. Correct or remove it.")
    if test and test.is_file():
        examples.tested[example] = test
    elif exists and example.suffix in SCRIPT_SUFFIXES:
        examples.scripts.add(example)
    elif exists:
        examples.errors.append(f"{place}: {entry.example} has no test, and is not a .py or .sh script. Write its test.")


def _add_listed_scripts(examples: Examples, project: Project) -> None:
    """A pattern passes over files with a test beside them. One named outright runs unless the manifest has its test."""
    root, settings = project.root, project.settings.scripts
    place = "tool.kernlane.scripts"
    outside = [
        name for name in (*settings.paths, *settings.ignore) if name.startswith("/") or not _is_inside(root, name)
    ]
    examples.errors += (f"{place}: {name} is outside the project. Write its path from {root}." for name in outside)
    if outside:
        return
    ignored = set().union(*matching(root, settings.ignore).values())
    for pattern, files in matching(root, settings.paths).items():
        if not files:
            examples.stale.append(f"{place}.paths: {pattern} is stale: it matches no file. Correct or remove it.")
        elif files != {locate(root, pattern)}:
            files = {file for file in files if may_be_an_example(file) and not has_test_beside(file)}
        if odd := sorted(file.name for file in files if file.suffix not in SCRIPT_SUFFIXES):
            examples.errors.append(f"{place}.paths: {odd[0]} is not a .py or .sh script. Remove it.")
        else:
            examples.scripts |= files - ignored - examples.tested.keys()
