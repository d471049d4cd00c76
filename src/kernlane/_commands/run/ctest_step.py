"""Decides which of the build's CTest tests a run has."""

import time
from collections.abc import Sequence
from dataclasses import replace

from kernlane._build.ctest import Binaries, find_program, find_trees, list_tests
from kernlane._build.stage import Stage
from kernlane._config.settings import Project
from kernlane._model.ctest import is_ctest
from kernlane._model.errors import BuildError, MissingError, UsageError
from kernlane._os.log import log
from kernlane._plan import CTestPlan
from kernlane._selection.ctest import Named, Relations, implies_ctests
from kernlane._selection.listed import Listed
from kernlane._util.text import plural

_SETTING = "tool.kernlane.build.ctest"
_HOW_TO_SET = "Set `ctest = true` under [tool.kernlane.build] in pyproject.toml"


class CTestStep:
    """Create it before the build, so that a mistake costs none. `paths` are those that were given for pytest."""

    def __init__(self, project: Project, named: Named, paths: Sequence[str]) -> None:
        self._is_on = project.settings.build.ctest
        if named and not self._is_on:
            raise UsageError(f"PATH: CTest's tests are named, but {_SETTING} is not set. {_HOW_TO_SET}.")
        self._named = named
        self._lists = project.root / project.settings.build.source / "CMakeLists.txt"
        self._has_paths = bool(paths)
        self._implied = implies_ctests(project, paths) if paths else not named
        self.note: str | None = None
        """After `plan`: why tests that the user may expect are not run."""

    def plan(self, stage: Stage | None, listed: Listed | None, paths: Sequence[str], slowdown: int) -> CTestPlan | None:
        """Call it as soon as the build has ended. `paths` are those that pytest is given in the end."""
        built_at = time.time_ns()
        is_listed = listed is not None and any(map(is_ctest, listed.ids))
        if not self._named and not (self._implied and (is_listed or not listed)):
            return None
        if not self._is_on:
            self.note = _note_on_those_not_run(stage) if stage else None
            return None
        if not stage:
            self._report_none("this run has no build. CTest's tests need a CMake build that Kernlane has made")
            return None
        trees = find_trees(stage.build_folder)
        program = find_program(trees[0]) if trees else ""
        if not (tests := list_tests(program, trees)):
            self._report_none(
                f"CTest finds no test in {stage.build_folder}. The build must run CMake, call enable_testing() and "
                "add_test(), and have any option that these need in tool.kernlane.build.defines"
            )
            return None
        log.info("CTest lists %s in %s", plural(len(tests), "test"), ", ".join(map(str, trees)))
        self._named.check(tests)
        relations = Relations(tests)
        every = self._implied or self._named.every
        wanted = {test.name for test in tests} if every else relations.with_companions(self._named.names)
        by_name = {test.name: test.slowed(slowdown) for test in tests if test.name in wanted}
        ordered = (by_name[name] for name in relations.in_order(by_name))
        chosen = tuple(test if test.defined_at else replace(test, defined_at=(self._lists, 1)) for test in ordered)
        binaries = Binaries.take(stage.build_folder, chosen, built_at)
        asked_for = bool(self._named) or is_listed
        by_default = not (asked_for or self._has_paths)
        return CTestPlan(program, tuple(trees), chosen, binaries, asked_for and not paths, by_default)

    def _report_none(self, why: str) -> None:
        if self._named:
            raise UsageError(f"PATH: CTest's tests are named, but {why}.")
        self.note = f"warning: {_SETTING} is set, but {why}."


def _note_on_those_not_run(stage: Stage) -> str | None:
    if not (trees := find_trees(stage.build_folder)):
        return None
    try:
        count = len(list_tests(find_program(trees[0]), trees))
    except (BuildError, MissingError) as error:
        return f"CTest's tests were not run, since {_SETTING} is not set, and can't be counted: {error}"
    verb, them = ("was", "it") if count == 1 else ("were", "them")
    return f"{plural(count, 'CTest test')} {verb} not run. {_HOW_TO_SET} to run {them}." if count else None
