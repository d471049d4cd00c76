"""Which CTest tests a run's paths ask for, and what those tests need of one another."""

import heapq
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernlane._config.paths import locate
from kernlane._config.settings import Project
from kernlane._model.ctest import CTEST, CTest
from kernlane._model.errors import BuildError, UsageError
from kernlane._util.text import suggest

_MOST_OFFERED = 10


@dataclass(frozen=True)
class Named:
    """The CTest tests that a run's PATH arguments name."""

    every: bool = False
    names: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.every or bool(self.names)

    def check(self, tests: Sequence[CTest]) -> None:
        known = {test.name for test in tests}
        for name in (name for name in self.names if name not in known):
            hint = suggest(name, known)
            if len(known) > _MOST_OFFERED and hint.startswith("Choose"):
                hint = "`kernlane run ctest -- --collect-only` lists them."
            raise UsageError(f"PATH: CTest has no test named {name!r}. {hint}")


def split_paths(root: Path, arguments: Sequence[str]) -> tuple[list[str], Named]:
    """Those for pytest, and the rest. ``kernlane repro`` spells ``ctest`` as a path from the current folder."""
    paths, every, names = [], False, []
    for argument in arguments:
        file, colons, name = argument.partition("::")
        path = Path(file)
        is_ours = file == CTEST or (path.resolve() == root / CTEST and (bool(colons) or not path.exists()))
        if is_ours and colons:
            names.append(name)
        every |= is_ours and not colons
        if not is_ours or (not colons and path.is_dir()):
            paths.append(argument)
    return paths, Named(every, tuple(names))


def implies_ctests(project: Project, paths: Iterable[str]) -> bool:
    """A folder does, since a lane names folders and must fail for a broken C++ test. One example's folder does not."""
    examples = locate(project.root, project.settings.examples).resolve()
    return any(os.path.isdir(path) and examples not in Path(path).resolve().parents for path in paths)  # noqa: PTH112


class Relations:
    """What fixtures and ``DEPENDS`` ask for, by the tests' names. Each ``ctest`` folder has fixtures of its own."""

    def __init__(self, tests: Sequence[CTest]) -> None:
        self.setups: dict[str, set[str]] = {}
        """Those that must have succeeded for a test to run."""
        self.cleanups: dict[str, set[str]] = {}
        """Those that undo what a test sets up."""
        self.earlier: dict[str, set[str]] = {}
        """Those that come before a test, if they run at all."""
        self._companions: dict[str, set[str]] = {}
        self._having: dict[tuple[Path, str, str], set[str]] = defaultdict(set)
        for test in tests:
            self._having[test.tree, "NAME", test.name].add(test.name)
            for role in ("FIXTURES_SETUP", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP"):
                for fixture in test.listed(role):
                    self._having[test.tree, role, fixture].add(test.name)
        for test in tests:
            self._relate(test)

    def with_companions(self, names: Iterable[str]) -> set[str]:
        """`names`, and all that must run with them."""
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._companions[name]
        return found

    def all_earlier(self, name: str, selected: Collection[str]) -> list[str]:
        """Those of `selected` that come before the test `name`, directly or through others."""
        found, pending = set[str](), [name]
        while pending:
            new = {each for each in self.earlier[pending.pop()] if each in selected} - found
            found |= new
            pending += new
        return sorted(found)

    def in_order(self, names: Collection[str]) -> list[str]:
        """As near to the order of `names` as lets each come after those that it must."""
        position = {name: index for index, name in enumerate(names)}
        awaited = {name: len(position.keys() & self.earlier[name]) for name in position}
        followers = defaultdict(list)
        for name in position:
            for before in self.earlier[name]:
                followers[before].append(name)
        ready, ordered = [(position[name], name) for name in position if not awaited[name]], []
        while ready:
            ordered.append(heapq.heappop(ready)[1])
            for name in followers[ordered[-1]]:
                awaited[name] -= 1
                if not awaited[name]:
                    heapq.heappush(ready, (position[name], name))
        if stuck := [name for name in position if awaited[name]]:
            raise BuildError(
                f"the CTest test {stuck[0]!r} waits for tests that wait for one another. "
                "Remove the cycle from their DEPENDS and FIXTURES_ properties."
            )
        return ordered

    def _relate(self, test: CTest) -> None:
        def having(role: str, wanted_as: str) -> set[str]:
            others = (self._having.get((test.tree, role, each), ()) for each in test.listed(wanted_as))
            return set[str]().union(*others) - {test.name}

        setups = self.setups[test.name] = having("FIXTURES_SETUP", "FIXTURES_REQUIRED")
        self.cleanups[test.name] = having("FIXTURES_CLEANUP", "FIXTURES_SETUP")
        # CTest lists these among a clean-up's DEPENDS, but one user of a fixture must not bring all the others.
        cleaned_after = having("FIXTURES_REQUIRED", "FIXTURES_CLEANUP") | having("FIXTURES_SETUP", "FIXTURES_CLEANUP")
        depends = having("NAME", "DEPENDS")
        self.earlier[test.name] = setups | depends | cleaned_after
        cleanups = having("FIXTURES_CLEANUP", "FIXTURES_REQUIRED")
        self._companions[test.name] = setups | cleanups | (depends - cleaned_after)
