"""Looks at a project, for what its settings and lanes should say."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kernlane._build.backends import backend_for
from kernlane._build.backends.backend import Backend
from kernlane._build.packages import BESIDE_A_PACKAGE, VENDORED
from kernlane._build.sources import empty_submodules, own_files
from kernlane._config.declared import declared_by
from kernlane._config.settings import Project
from kernlane._config.toml import PathName
from kernlane._jits.libraries import JITS
from kernlane._os import git
from kernlane._os.files import text_of
from kernlane._selection.examples import is_test

_FOR_TESTS = ("test", "tests", "testing")
_REQUIREMENTS = re.compile(r"requirements([-_/]test(s|ing)?)?\.txt|test(s|ing)?[-_/]requirements\.txt")
_REQUIREMENTS_OF_A_PLATFORM = re.compile(r"requirements[-_/]test(s|ing)?[-_]\w+\.txt")
_CMAKE_FOLDERS = ("csrc", "cpp", "native", "src")
_JITS = "|".join(jit.name for jit in JITS if jit.adapter and not jit.adapted_module)
_IMPORTS_A_JIT = re.compile(rf"^\s*(import|from) ({_JITS})\b", re.MULTILINE)
_IMPORTS_TORCHS_HELPERS = re.compile(r"^\s*(import|from) torch\.testing\._internal\b", re.MULTILINE)
_TAKES_A_BENCHMARK = re.compile(r"def test\w*\([^)]*\b(time_kernel|benchmark)\b")
_ADDS_A_CTEST = re.compile(r"^\s*(add_test|\w+_discover_tests|gtest_add_tests)\s*\(", re.MULTILINE | re.IGNORECASE)

_RUNS_ON = re.compile(r"^\s*runs-on: *\[?([\w.,'\" -]+)\]? *(?:#.*)?$", re.MULTILINE)
_HAS_A_GPU = re.compile(r"nvidia|cuda|\b[abh][12]00\b|(?<!amd.)(?<!intel.)gpu", re.IGNORECASE)


@dataclass(frozen=True)
class Survey:
    paths: list[str]
    """Where the tests are, if pytest's own settings don't say."""
    has_tests: bool
    backend: Backend | None
    cmake_source: str | None
    """The folder of the top ``CMakeLists.txt``, if that is not the root and is to be built."""
    ctest: bool
    has_a_jit: bool
    has_kernels: bool
    gpu_runner: list[str]
    """The labels of a runner with a GPU, if the project's own workflows use one."""
    benchmarks: list[str]
    """The test files that have any."""
    has_submodules: bool
    extras: list[str]
    groups: list[str]
    requirement_files: list[str]
    undeclared: list[str]
    """Packages that the tests need, and that nothing which they import requires."""
    branch: str
    doubts: list[str]
    """What was left out, since a wrong guess would block every run."""


def survey(project: Project) -> Survey:
    root, pyproject = project.root, project.pyproject
    submodules, empty = git.submodules(root), empty_submodules(root)
    ours = list(map(Path, own_files(project)))
    tests = [path for path in ours if is_test(path)]
    settings = ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
    configured = any("testpaths" in text_of(root / name) for name in settings)
    backend = backend_for(project)
    folder = None if backend or project.settings.build.backend == "none" else _cmake_folder(root, ours)
    # A project that is packaged without its CMake folder works without it.
    source = None if _is_packaged(project) else folder
    if source:
        build = replace(project.settings.build, source=PathName(source))
        backend = backend_for(replace(project, settings=replace(project.settings, build=build)))
    has_ctests = bool(backend and "cmake" in backend.programs) and _any_has(_ADDS_A_CTEST, root, _cmake_files(ours))
    return Survey(
        paths=[] if configured else _test_folders(tests),
        has_tests=bool(tests) or configured or has_ctests,
        backend=backend,
        cmake_source=source,
        ctest=has_ctests and not empty,
        has_a_jit=_has_a_jit(project, ours),
        has_kernels=has_kernels(project),
        gpu_runner=_gpu_runner(root),
        benchmarks=[str(path) for path in tests if _any_has(_TAKES_A_BENCHMARK, root, [path])],
        has_submodules=bool(submodules),
        extras=_for_tests(declared_by(project).extras),
        groups=_for_tests(pyproject.get("dependency-groups", {})),
        requirement_files=[str(path) for path in ours if _REQUIREMENTS.fullmatch(str(path))],
        undeclared=["expecttest"] if _any_has(_IMPORTS_TORCHS_HELPERS, root, _python_files(ours)) else [],
        branch=_main_branch(root),
        doubts=list(_doubts(ours, None if source else folder, empty if backend else [], has_ctests)),
    )


def has_kernels(project: Project) -> bool:
    ours = list(map(Path, own_files(project)))
    return any(path.suffix == ".cu" for path in ours) or _has_a_jit(project, ours)


def _has_a_jit(project: Project, files: list[Path]) -> bool:
    return bool(project.settings.compile.adapters) or _any_has(_IMPORTS_A_JIT, project.root, _python_files(files))


def _doubts(files: list[Path], unbuilt: str | None, empty: list[str], has_ctests: bool) -> Iterator[str]:
    if unbuilt:
        yield (
            f"{unbuilt} has a CMake project that the package does not build. "
            f'If the tests need it, set source = "{unbuilt}" in [tool.kernlane.build]'
        )
    if empty:
        then = ", and set ctest = true in [tool.kernlane.build] to run the C++ tests" if has_ctests else ""
        yield f"these submodules are empty: {', '.join(empty)}. Run `git submodule update --init --recursive`{then}"
    if others := [str(path) for path in files if _REQUIREMENTS_OF_A_PLATFORM.fullmatch(str(path))]:
        yield f'of {", ".join(others)}, add the one that you need to tool.kernlane.requirements, after "-r"'


def _gpu_runner(root: Path) -> list[str]:
    workflows = sorted((root / ".github" / "workflows").glob("*.y*ml"))
    runners = (labels for file in workflows for labels in _RUNS_ON.findall(text_of(file)))
    return re.findall(r"[\w.-]+", next(filter(_HAS_A_GPU.search, runners), ""))


def _is_packaged(project: Project) -> bool:
    return "build-system" in project.pyproject or "setup(" in text_of(project.root / "setup.py")


def _any_has(pattern: re.Pattern[str], root: Path, files: Iterable[Path]) -> bool:
    return any(pattern.search(text_of(root / file)) for file in files)


def _python_files(files: Iterable[Path]) -> Iterator[Path]:
    return (file for file in files if file.suffix == ".py" and file.name != "setup.py")


def _cmake_files(files: Iterable[Path]) -> Iterator[Path]:
    return (file for file in files if file.name == "CMakeLists.txt" and VENDORED.isdisjoint(file.parts))


def _test_folders(tests: list[Path]) -> list[str]:
    """Those named for tests, or for examples. Tests anywhere else leave the search to pytest."""
    names = (*_FOR_TESTS, "examples")
    folders = [next((str(folder) for folder in reversed(test.parents) if folder.name in names), None) for test in tests]
    return [] if None in folders else sorted({folder for folder in folders if folder})


def _cmake_folder(root: Path, files: Iterable[Path]) -> str | None:
    """The shallowest that begins a project of its own, outside the tests and examples."""
    lists = (file for file in _cmake_files(files) if BESIDE_A_PACKAGE.isdisjoint(file.parts))
    tops = [file.parent for file in lists if "cmake_minimum_required" in text_of(root / file).lower()]
    return str(min(tops, key=lambda top: (len(top.parts), top.name not in _CMAKE_FOLDERS, top))) if tops else None


def _for_tests(lists: Mapping[str, object]) -> list[str]:
    """The one named for tests, or else the developers' own if it has pytest."""
    names = [*_FOR_TESTS, *["dev"] * ("pytest" in str(lists.get("dev")))]
    return [name for name in names if name in lists][:1]


def _main_branch(root: Path) -> str:
    for name in ("refs/remotes/origin/HEAD", "HEAD"):
        try:
            return git.git(root, "symbolic-ref", "--short", name).removeprefix("origin/")
        except git.GitError:
            continue
    return "main"
