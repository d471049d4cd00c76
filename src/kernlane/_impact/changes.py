"""``--changed``: which tests a change can affect. In any doubt, that is all of them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from kernlane._config.settings import Project
from kernlane._impact.dependencies import ANYTHING, DependencyMap, UnreadableMap, read_maps
from kernlane._os import git
from kernlane._selection.examples import is_test

_BUILD_FILES = (
    *("CMakeLists.txt", "CMakePresets.json", "*.cmake", "*.in", "Makefile", ".gitmodules"),
    *("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini", "noxfile.py", "*requirements*.txt", "*.lock"),
)
_DOCUMENTS = ("*.md", "*.rst", "*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.pdf", "LICENSE", "NOTICE", "*.cff")
_MOST_NAMED = 3


class Doubt(Exception):
    """Why every test must run."""


@dataclass(frozen=True)
class Impact:
    affected: Mapping[str, str]
    """Why, by test file."""
    known: frozenset[str]
    failed: frozenset[str]
    only_documents: bool
    """Then a test that the map lacks has no reason to run."""
    flag: str = "--changed"

    def why(self, test: str, file: str) -> str | None:
        if file in self.affected:
            return self.affected[file]
        if test in self.failed:
            return "it failed last time"
        return None if test in self.known or self.only_documents else "it is new to the map"


def impact_of(ref: str, project: Project, setting: str, failed: Collection[str]) -> Impact:
    """The change is all that differs from the commit where this branch left `ref`, whether committed or not."""
    root = project.root
    try:
        if git.git(root, "rev-parse", "--is-shallow-repository") == "true":
            raise Doubt("the clone is shallow. Fetch its whole history")
        changed = git.differing(root, git.fork_point(root, ref))
    except git.GitError as error:
        raise Doubt(f"git can't compare with {ref!r}: {error}") from error
    dependencies = _current_map(project, setting, changed)
    if builds := [name for name in changed if _matches(name, _BUILD_FILES) or name == project.settings.manifest]:
        raise Doubt(f"the build or the settings changed: {_some(builds)}")
    if outside := [name for name in changed if name.startswith("../")]:
        raise Doubt(f"files outside the project changed: {_some(outside)}")
    if unknown := [name for name in changed - dependencies.used if not _is_harmless(name) and not is_test(root / name)]:
        raise Doubt(f"the map does not know what depends on {_some(unknown)}")
    reasons = {test: why for test, names in dependencies.files.items() if (why := _effect(changed, set(names)))}
    only_documents = bool(changed) and all(map(_is_harmless, changed)) and not reasons
    return Impact(reasons, frozenset(dependencies.tests), frozenset(failed), only_documents)


def _effect(changed: set[str], dependencies: set[str]) -> str | None:
    if names := [name for name in changed if name in dependencies or f"{PurePosixPath(name).parent}/" in dependencies]:
        return f"it depends on {_some(names)}"
    if ANYTHING in dependencies and not all(map(_is_harmless, changed)):
        return "it runs a program, or C++, that may read any file"
    return None


def _current_map(project: Project, setting: str, changed: set[str]) -> DependencyMap:
    """The map may differ from the project only in the change itself, and in documents."""
    try:
        dependencies = read_maps(project.state).get(setting)
        if not dependencies:
            raise Doubt(f"there is no dependency map for {setting}. A run with --coverage makes one")
        drift = dependencies.snapshot.differing(project.root) - changed
    except UnreadableMap as error:
        raise Doubt(f"{error}. A run with --coverage replaces it") from error
    except git.GitError as error:
        raise Doubt("the dependency map is stale: this clone lacks its commit. Run with --coverage") from error
    if drift := {name for name in drift if name in dependencies.used or not _is_harmless(name)}:
        raise Doubt(f"the dependency map is stale: it is from before a change to {_some(drift)}. Run with --coverage")
    return dependencies


def _is_harmless(name: str) -> bool:
    """Unless a test reads it."""
    return _matches(name, _DOCUMENTS) or fnmatchcase(name, "docs/*.txt")


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(PurePosixPath(name).name, pattern) for pattern in patterns)


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(sorted(names)[:_MOST_NAMED]) + more
