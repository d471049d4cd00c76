"""Looks at a project, for what its settings and lanes should say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kernlane._build.builder import is_buildable
from kernlane._config.settings import Project
from kernlane._os import git
from kernlane._selection.examples import files_in, is_test

_FOR_TESTS = ("test", "tests", "testing")
_REQUIREMENTS = ("requirements.txt", "requirements[-_]test*.txt", "test*[-_]requirements.txt", "test*/requirements.txt")
_CMAKE_FOLDERS = ("csrc", "cpp", "native", "src")


@dataclass(frozen=True)
class Survey:
    paths: list[str]
    """Where the tests are, if pytest's own settings don't say."""
    has_tests: bool
    builds: bool
    cmake_source: str | None
    """The folder of the top ``CMakeLists.txt``, if that is not the root."""
    submodules: list[str]
    extras: list[str]
    groups: list[str]
    requirement_files: list[str]
    branch: str


def survey(project: Project) -> Survey:
    root, pyproject = project.root, project.pyproject
    submodules = re.findall(r"^\s*path\s*=\s*(.+?)\s*$", _text_of(root / ".gitmodules"), re.MULTILINE)
    ours = [
        path for file in files_in(root) if not any(map((path := file.relative_to(root)).is_relative_to, submodules))
    ]
    tests = [path for path in ours if is_test(path)]
    configured = any(
        "testpaths" in _text_of(root / name) for name in ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
    )
    source = None if is_buildable(project) else _cmake_folder(root, ours)
    return Survey(
        paths=[] if configured else _test_folders(tests),
        has_tests=bool(tests) or configured,
        builds=is_buildable(project) or source is not None,
        cmake_source=source,
        submodules=submodules,
        extras=_for_tests(pyproject.get("project", {}).get("optional-dependencies", {})),
        groups=_for_tests(pyproject.get("dependency-groups", {})),
        requirement_files=sorted(
            {str(file.relative_to(root)) for pattern in _REQUIREMENTS for file in root.glob(pattern)}
        ),
        branch=_main_branch(root),
    )


def _test_folders(tests: list[Path]) -> list[str]:
    """Those named for tests, or for examples. Tests anywhere else leave the search to pytest."""
    names = (*_FOR_TESTS, "examples")
    folders = [next((str(folder) for folder in reversed(test.parents) if folder.name in names), None) for test in tests]
    return [] if None in folders else sorted({folder for folder in folders if folder})


def _cmake_folder(root: Path, files: Iterable[Path]) -> str | None:
    """The shallowest that begins a project of its own, outside the tests and examples."""
    lists = (
        file
        for file in files
        if file.name == "CMakeLists.txt" and not {*file.parts} & {*_FOR_TESTS, "examples", "docs"}
    )
    tops = [file.parent for file in lists if "cmake_minimum_required" in _text_of(root / file).lower()]
    return str(min(tops, key=lambda top: (len(top.parts), top.name not in _CMAKE_FOLDERS, top))) if tops else None


def _for_tests(names: Iterable[str]) -> list[str]:
    return [name for name in _FOR_TESTS if name in names][:1]


def _main_branch(root: Path) -> str:
    for name in ("refs/remotes/origin/HEAD", "HEAD"):
        try:
            return git.git(root, "symbolic-ref", "--short", name).removeprefix("origin/")
        except git.GitError:
            continue
    return "main"


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
