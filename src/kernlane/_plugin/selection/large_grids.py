"""Keeps pytest from building the cases of a large grid that ``--max-cases`` would only leave out."""

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pytest

from kernlane import _compat
from kernlane._compat.cases import calls_kept_apart
from kernlane._model.results import function_of
from kernlane._os.files import write_atomically
from kernlane._plan import Plan, Role
from kernlane._plugin.selection import sampled
from kernlane._plugin.selection.fates import Fate, Fates, HookError, is_slow
from kernlane._plugin.selection.grid import Grid
from kernlane._plugin.selection.survey import WIDEST_LOOK, Survey, is_few
from kernlane._selection.listed import Listed
from kernlane._state.journal import Journal

PARTLY_BUILT = ":partly"
"""Ends the fingerprint of such a function, so that a later run of the listed tests builds only those."""
_Function = tuple[object, str]


@dataclass(frozen=True)
class Thinned:
    """A function of which only some cases were built. Ids are what stands between the brackets."""

    sample: frozenset[str]
    """Empty if it is to be taken from the cases that were built."""
    named: frozenset[str]
    """Those that were built because something asked for them by id."""
    unbuilt: Counter[Fate]


class LargeGrids:
    def __init__(self, plan: Plan, role: Role, journal: Journal, config: pytest.Config) -> None:
        self._plan, self._role, self._journal, self._config = plan, role, journal, config
        self._listed = plan.chooser if isinstance(plan.chooser, Listed) else None
        self._count = 0 if self._listed else plan.request.max_cases or 0
        earlier = self._listed.cases.values() if self._listed else ()
        self._is_sampled = bool(plan.request.max_cases) or any(each.endswith(PARTLY_BUILT) for each in earlier)
        """Whether this run is, or the one whose tests it repeats."""
        self._thinned: dict[_Function, Thinned] = {}

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None, object, object]:
        if not self._applies_to(metafunc.definition.nodeid):
            return (yield)
        with calls_kept_apart(metafunc) as axes:
            outcome = yield
        if axes:
            grid = Grid(metafunc, [sampled.kept_of(metafunc, axis) for axis in axes])
            sampled.count_left_out(self._config, math.prod(map(len, axes)) - grid.size)
            if is_few(grid.size, self._count) or not self._thin(grid):
                grid.build(grid)
        return outcome

    def of(self, item: pytest.Item) -> Thinned | None:
        return self._thinned.get(function_key(item)) if self._thinned else None

    def unbuilt(self, items: Iterable[pytest.Item]) -> Counter[Fate]:
        """Of the functions that were collected as a whole, and not just for a case that was named."""
        whole = {function_key(item): its for item in items if (its := self.of(item)) and id_of(item) not in its.named}
        return sum((each.unbuilt for each in whole.values()), Counter())

    def publish(self, items: Iterable[pytest.Item]) -> None:
        """A process that sees other devices may take another sample, but must have the tests that it is given."""
        tests = [item.nodeid for item in items if self._applies_to(function_of(item.nodeid))]
        if tests and self._role.pooled:
            write_atomically(self._plan.scratch / f"sample-{os.getpid()}", json.dumps(tests))

    def _applies_to(self, function: str) -> bool:
        if not self._is_sampled or not self._listed:
            return self._is_sampled
        # Whether a function's ids have moved since a run that built all its cases can be told only from all of them.
        was_built_whole = not self._listed.cases.get(function, PARTLY_BUILT).endswith(PARTLY_BUILT)
        return not was_built_whole and not self._listed.why(function, "")

    def _thin(self, grid: Grid) -> bool:
        """Whether that could be done."""
        function, fates = grid.definition.nodeid, Fates(self._plan, grid)
        slow = grid.find(self._slow.get(function, ()))
        try:
            survey = Survey(grid, fates, self._count)
            if self._count and (fates.hooks or slow):
                survey.heed_hooks(slow)
        except pytest.UsageError:  # pytest will refuse the same -k or -m again, once it has collected.
            grid.build([next(iter(grid))])
            return True
        except HookError as error:
            self._note(f"built all cases of {function}, since pytest_collection_modifyitems raised {error} on some")
            return False
        if survey.may_have_missed:
            self._note(
                f"tried {WIDEST_LOOK} of the {grid.size} cases of {function}, and pytest_collection_modifyitems left "
                f"{len(fates.having(Fate.RUNS))} to run. To run others that it would leave, name them or use -k"
            )
        named = frozenset([*self._named.get(function, ()), *self._arguments.get(grid.definition.name, ())])
        grid.build(built := survey.to_build | grid.find(named) | slow)
        self._thinned[grid.definition.parent, grid.definition.name] = Thinned(
            frozenset(map(grid.id_of, survey.sample)), named, survey.count_besides(built)
        )
        return True

    def _note(self, text: str) -> None:
        if self._role.lists:
            self._journal.note(f"--max-cases {text}.")

    @cached_property
    def _named(self) -> Mapping[str, Sequence[str]]:
        tests = [*self._listed.ids] if self._listed else []
        if getattr(self._config.option, "lf", False):
            tests += map(str, _compat.last_failed(self._config))
        for file in () if self._role.lists else self._plan.scratch.glob("sample-*"):
            tests += json.loads(file.read_bytes())
        return _by_function(tests)

    @cached_property
    def _arguments(self) -> Mapping[str, Sequence[str]]:
        """By the function's own name, since an argument may spell its file in any way."""
        found: dict[str, list[str]] = defaultdict(list)
        for function, ids in _by_function(self._config.args).items():
            found[function.rpartition("::")[2]] += ids
        return found

    @cached_property
    def _slow(self) -> Mapping[str, Sequence[str]]:
        """Where that can make a difference."""
        is_read = "slow" in self._config.option.markexpr or "slow" in self._config.option.keyword.lower()
        return _by_function(test for test in self._plan.past if is_read and is_slow(self._plan, test))


def function_key(item: pytest.Item) -> _Function:
    return item.parent, getattr(item, "originalname", "")


def id_of(item: pytest.Item) -> str | None:
    return callspec.id if (callspec := getattr(item, "callspec", None)) else None


def _by_function(tests: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for test in tests:
        if (function := function_of(test)) != test:
            found[function].append(test[len(function) + 1 : -1])
    return found
