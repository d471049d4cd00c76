"""``--changed``: which tests a change can affect. In any doubt, that is all of them."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from kernlane._config.settings import Project
from kernlane._impact.bystanders import Bystanders
from kernlane._impact.dependencies import DependencyMap, UnreadableMap, differing_from, read_maps
from kernlane._impact.nodes import ANYTHING, SIZE, Node, Part, any_case_of, as_it_ran
from kernlane._model.results import function_of
from kernlane._os import git
from kernlane._selection.examples import is_test

_BUILD_FILES = (
    *("CMakeLists.txt", "CMakePresets.json", "*.cmake", "*.in", "Makefile", ".gitmodules"),
    *("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini", "noxfile.py", "*requirements*.txt", "*.lock"),
)
_MOST_NAMED = 3
_UNWATCHED = "it runs a program, or C++, that may read any file"


class Doubt(Exception):
    """Why every test must run."""


@dataclass(frozen=True)
class Impact:
    tests: Mapping[str, str | None]
    """Why each test that the map knows must run, or ``None`` if it need not."""
    functions: Mapping[str, str | None] = field(default_factory=dict)
    """The same for the other cases of a function, if the map is from a sample of them."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Why whole test files must, by a map of version 1."""
    failed: frozenset[str] = frozenset()
    flag: str = "--changed"

    def why(self, test: str, file: str) -> str | None:
        fallback = self.functions.get(function_of(test), None if test in self.failed else "it is new to the map")
        reason = self.files.get(file) or self.tests.get(test, fallback)
        return reason or ("it failed last time" if test in self.failed else None)


def impact_of(ref: str, project: Project, settings: list[str], failed: Collection[str]) -> Impact:
    """The change is all that differs from where this branch left `ref`, or from when the map was made.

    The first of `settings` is this run's. The rest differ from it in size, and their maps serve if it has none.
    """
    root = project.root
    try:
        if git.git(root, "rev-parse", "--is-shallow-repository") == "true":
            raise Doubt("the clone is shallow. Fetch its whole history")
        base = git.fork_point(root, ref)
        changed = git.differing(root, base)
    except git.GitError as error:
        raise Doubt(f"git can't compare with {ref!r}: {error}") from error
    setting, dependencies = _stored_map(project, settings)
    try:
        drift = dependencies.snapshot.differing(root) | differing_from(dependencies.ignored, root)
    except git.GitError as error:
        raise Doubt("the dependency map is stale: this clone lacks its commit. Run with --coverage") from error
    for names, since in ((changed, ""), (drift, " since the map was made")):
        if builds := [name for name in names if _matches(name, _BUILD_FILES) or name == project.settings.manifest]:
            raise Doubt(f"the build or the settings changed{since}: {_some(builds)}")
        if outside := [name for name in names if name.startswith("../")]:
            raise Doubt(f"files outside the project changed{since}: {_some(outside)}")
    if dependencies.files:
        return _by_file(root, dependencies, changed | drift, frozenset(failed))
    causes = _causes(root, dependencies, base, changed, drift)
    return _by_test(dependencies, causes, frozenset(failed), at_its_size=setting == settings[0])


def _stored_map(project: Project, settings: list[str]) -> tuple[str, DependencyMap]:
    try:
        maps = read_maps(project.state)
    except UnreadableMap as error:
        raise Doubt(f"{error}. A run with --coverage replaces it") from error
    usable = [name for name in maps if name == settings[0] or (name in settings and not maps[name].files)]
    if not usable:
        raise Doubt(f"there is no dependency map for {settings[0]}. A run with --coverage makes one")
    newest = usable[-1]
    own = settings[0] if settings[0] in usable and maps[settings[0]].snapshot == maps[newest].snapshot else newest
    return own, maps[own]


def _causes(root: Path, dependencies: DependencyMap, base: str, changed: set[str], drift: set[str]) -> dict[str, str]:
    """The names of the map that have changed, each with a phrase."""
    from kernlane._impact.edits import (
        Edits,
        is_code,
    )  # Every process of a run loads this module, and none needs that one.

    snapshot, edits = dependencies.snapshot, Edits(root, dependencies)
    recorded = {**snapshot.edits, **dependencies.ignored}
    committed = drift - recorded.keys() - (changed if base == snapshot.commit else set())
    significant = set()
    for commit, names in ((base, changed), (snapshot.commit, committed)):
        tree = git.tree_at(root, commit) if names else {}
        texts = git.contents(root, (tree[name] for name in names & tree.keys() if is_code(name)))
        for name in sorted(names):
            before = texts.get(tree[name]) if name in tree else b""
            if edits.take(name, before, existed=name in tree, in_folders=list(_listings_with(name, tree))):
                significant.add(name)
    for name in sorted(drift & recorded.keys()):
        parts = dependencies.outlines.get(name) if recorded[name] else b""
        if edits.take(name, parts, existed=bool(recorded[name]), in_folders=[posixpath.dirname(name)]):
            significant.add(name)
    if unknown := _unplaced(root, dependencies, significant):
        raise Doubt(f"the map does not know what depends on {_some(unknown)}")
    return edits.changed() | ({str(ANYTHING): ""} if changed or drift else {})


def _listings_with(name: str, old_folders: Collection[str]) -> Iterator[str]:
    while True:
        yield (name := posixpath.dirname(name))
        if not name or name in old_folders:
            return


def _unplaced(root: Path, dependencies: DependencyMap, changed: Collection[str]) -> list[str]:
    """Python that no test has loaded affects none, unless it may be a step of the build."""
    known = {name.partition("::")[0] for name in dependencies.graph.names} | dependencies.imports.keys()
    packages = tuple(f"{stem}/" for stems in dependencies.tops.values() for stem in stems)

    def is_only_python(name: str) -> bool:
        return name.endswith(".py") and (not dependencies.has_a_build or name.startswith(packages))

    return _of_unknown_use(root, (name for name in changed if name not in known and not is_only_python(name)))


def _of_unknown_use(root: Path, unread: Iterable[str]) -> list[str]:
    bystanders = Bystanders(root, os.environ)
    return [name for name in unread if name not in bystanders and not is_test(root / name)]


def _by_test(
    dependencies: DependencyMap, causes: Mapping[str, str], failed: frozenset[str], *, at_its_size: bool
) -> Impact:
    graph = dependencies.graph
    ways = graph.dependents(sorted(causes.keys() - {str(ANYTHING)}, key=lambda name: (not name.endswith("()"), name)))
    unwatched = graph.dependents([str(ANYTHING)]) if str(ANYTHING) in causes and str(ANYTHING) in graph else {}
    sized = {} if at_its_size else graph.dependents([str(SIZE)])

    def why(node: Node) -> str | None:
        if (name := str(node)) not in ways:
            return _UNWATCHED if name in unwatched else None
        way = [name]
        while following := ways[way[-1]]:
            way.append(following)
        return f"it depends on {causes[way[-1]]}{_through(way, graph.positions)}"

    def of_its_function(test: str) -> str | None:
        return why(any_case_of(function_of(test)))

    finished = {
        test: of_its_function(test) if str(as_it_ran(test)) in sized else why(as_it_ran(test))
        for test in dependencies.tests
    }
    tests = finished | {test: of_its_function(test) for test in dependencies.skipped}
    is_partial = dependencies.is_a_sample or not at_its_size
    return Impact(tests, {function_of(test): of_its_function(test) for test in tests if is_partial}, failed=failed)


def _through(way: list[str], names: Collection[str]) -> str:
    """For a change to a constant or the like: the function or kernel that is nearest to it."""
    definitions = [name.rstrip("+~()?") for name in reversed(way)]
    functions = [name for name in definitions if name + Part.BODY.value in names]
    is_a_definition = "::" in way[-1] and "<" not in way[-1]
    return (
        f", through {functions[0].rpartition('::')[2]}"
        if is_a_definition and functions and functions[0] != definitions[0]
        else ""
    )


def _by_file(root: Path, dependencies: DependencyMap, changed: set[str], failed: frozenset[str]) -> Impact:
    used = frozenset().union(*dependencies.files.values())
    if unknown := _of_unknown_use(root, changed - used):
        raise Doubt(f"the map does not know what depends on {_some(unknown)}")
    reasons = {}
    for file, needs in ((file, set(names)) for file, names in dependencies.files.items()):
        if names := [name for name in changed if name in needs or f"{PurePosixPath(name).parent}/" in needs]:
            reasons[file] = f"it depends on {_some(names)}"
        elif str(ANYTHING) in needs and changed:
            reasons[file] = _UNWATCHED
    return Impact(dict.fromkeys(dependencies.tests), files=reasons, failed=failed)


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(PurePosixPath(name).name, pattern) for pattern in patterns)


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(sorted(names)[:_MOST_NAMED]) + more
