"""Finds what the run would do with a case, by handing a throwaway item to the code that decides that."""

import enum
import random
from collections.abc import Iterable, Sequence

import pytest

from kernlane import _compat
from kernlane._plan import Plan
from kernlane._plugin.hook_owners import projects_plugins
from kernlane._plugin.selection.grid import Grid
from kernlane._plugin.selection.kinds import is_sure_to_skip
from kernlane._selection.regions import Case


class Fate(enum.Enum):
    """Were there no sample."""

    RUNS = enum.auto()
    SKIPS = enum.auto()
    LEFT_OUT_BY_MANUAL = enum.auto()
    DESELECTED = enum.auto()


class HookError(Exception):
    """One of the project's hooks raised when it was shown some cases of one function."""


def is_slow(plan: Plan, test: str) -> bool:
    limit, past = plan.project.settings.sizes.slow_seconds, plan.past.get(test)
    return bool(limit and past and past.seconds > limit)


def mark_slow(plan: Plan, items: Iterable[pytest.Item]) -> None:
    for item in items:
        if is_slow(plan, item.nodeid):
            item.add_marker("slow")


def is_left_out_by_manual(plan: Plan, item: pytest.Item) -> bool:
    unwanted = {"exclude": [True], "include": [], "only": [False]}[plan.request.manual]
    return bool(item.get_closest_marker("manual")) in unwanted


class Fates:
    def __init__(self, plan: Plan, grid: Grid) -> None:
        self._plan, self._grid = plan, grid
        self._session = grid.definition.session
        self.hooks = projects_plugins(self._session.config, "pytest_collection_modifyitems")
        self.known: dict[Case, Fate] = {}
        """Of the cases that `look_at` has been given."""

    def by_options(self, cases: Sequence[Case]) -> dict[Case, Fate]:
        """Without the project's hooks or the history, and so the same for all cases of a kind."""
        return self._decide({case: self._grid.item(case) for case in cases}, hooks=[])

    def look_at(self, cases: Iterable[Case]) -> None:
        if items := {case: self._grid.item(case) for case in sorted(set(cases).difference(self.known))}:
            mark_slow(self._plan, items.values())
            chance = random.getstate()  # Or a hook that shuffles would change the parameters that are drawn later.
            try:
                self.known |= self._decide(items, self.hooks)
            except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
                raise HookError(repr(error)) from error
            finally:
                random.setstate(chance)

    def having(self, fate: Fate) -> list[Case]:
        return sorted(case for case, its in self.known.items() if its is fate)

    def _decide(self, items: dict[Case, pytest.Function], hooks: Sequence[object]) -> dict[Case, Fate]:
        left = set(_compat.try_selecting(self._session, [*items.values()], hooks))
        return {case: self._fate_of(item) if item in left else Fate.DESELECTED for case, item in items.items()}

    def _fate_of(self, item: pytest.Item) -> Fate:
        if is_left_out_by_manual(self._plan, item):
            return Fate.LEFT_OUT_BY_MANUAL
        return Fate.SKIPS if is_sure_to_skip(item.iter_markers()) else Fate.RUNS
