"""Narrows a run: marks the slow tests, and applies ``--manual``, ``--max-cases``, a chooser and ``--shard``."""

import os
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence

import pytest

from kernlane._impact.changes import Impact
from kernlane._model.ctest import is_ctest
from kernlane._model.results import function_of
from kernlane._plan import Plan, Role
from kernlane._plugin.selection.fates import Fate, is_left_out_by_manual, mark_slow
from kernlane._plugin.selection.grid import flattened
from kernlane._plugin.selection.groups import Group, groups_of
from kernlane._plugin.selection.kinds import is_sure_to_skip
from kernlane._plugin.selection.large_grids import PARTLY_BUILT, LargeGrids, function_key, id_of
from kernlane._plugin.selection.sampled import LEFT_OUT
from kernlane._selection import shards
from kernlane._selection.cases import are_shuffled, fingerprint
from kernlane._selection.listed import Listed
from kernlane._selection.sampling import choose
from kernlane._state.journal import Journal

GROUPS = pytest.StashKey[Mapping[pytest.Item, Group]]()
"""In the process that lists the tests."""


class Deselection:
    def __init__(self, plan: Plan, role: Role, journal: Journal) -> None:
        self._plan = plan
        self._journal = journal
        self._role = role
        self._grids: LargeGrids

    def pytest_configure(self, config: pytest.Config) -> None:
        self._grids = LargeGrids(self._plan, self._role, self._journal, config)
        config.pluginmanager.register(self._grids)

    def pytest_report_header(self) -> str:
        shard = self._plan.request.shard
        return f"kernlane: size {self._plan.size}" + (", shard {}/{}".format(*shard) if shard else "")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        """The marks come before ``-m`` reads them. The rest is of what ``-k`` and ``-m`` have left."""
        mark_slow(self._plan, items)
        collected = {item: position for position, item in enumerate(items)}
        yield
        if not self._role.lists:
            return
        self._journal.rootdir(os.path.relpath(config.rootpath, self._plan.project.root))
        request, chooser = self._plan.request, self._plan.chooser
        counts = {"kernlane.sample": config.stash.get(LEFT_OUT, 0)}
        unbuilt = self._grids.unbuilt(collected)
        del unbuilt[Fate.DESELECTED]
        if not isinstance(chooser, Listed):
            manual = [item for item in items if is_left_out_by_manual(self._plan, item)]
            unbuilt_manual = unbuilt.pop(Fate.LEFT_OUT_BY_MANUAL, 0)
            counts[f"--manual {request.manual}"] = _drop(config, items, manual) + unbuilt_manual
            if request.max_cases:
                in_order = sorted(items, key=lambda item: collected.get(item, 0))  # A plugin may have shuffled them.
                surplus = _beyond(request.max_cases, in_order, self._grids)
                counts[f"--max-cases {request.max_cases}"] = _drop(config, items, surplus) + unbuilt.total()
                unbuilt.clear()
        groups = config.stash[GROUPS] = groups_of(items, config, self._plan)
        self._journal.cases(fingerprints := _fingerprints(items, self._grids))
        if chooser:
            counts[chooser.flag] = _drop(config, items, self._unchosen(chooser, items, groups, fingerprints))
            counts[chooser.flag] += unbuilt.total()
        if request.shard:
            counts["--shard"] = _drop(config, items, self._of_other_shards(items, groups, *request.shard))
        grouped = (item for item in groups.keys() & items if not is_ctest(item.nodeid))  # CTest's keep theirs anyway.
        if request.runner == "xdist" and any(groups[item].is_ordered for item in grouped):
            self._journal.note("some tests depend on their order, which xdist does not keep. The pool does.")
        self._journal.left_out(counts)
        self._grids.publish(items)

    def _unchosen(
        self,
        chooser: Listed | Impact,
        items: Sequence[pytest.Item],
        groups: Mapping[pytest.Item, Group],
        fingerprints: Mapping[str, str],
    ) -> list[pytest.Item]:
        files = {path: os.path.relpath(path, self._plan.project.root) for path in {item.path for item in items}}
        chosen = {item.nodeid: why for item in items if (why := chooser.why(item.nodeid, files[item.path]))}
        earlier = chooser.cases if isinstance(chooser, Listed) else {}
        shuffled = {
            name for name in map(function_of, chosen) if are_shuffled(earlier.get(name), fingerprints.get(name))
        }
        ordered = {group for item, group in groups.items() if item.nodeid in chosen and group.is_ordered}
        for item in items if shuffled or ordered else ():
            if groups.get(item) in ordered:
                chosen.setdefault(item.nodeid, "it keeps an order with a chosen test")
            elif function_of(item.nodeid) in shuffled:
                chosen.setdefault(item.nodeid, "its function's cases have changed ids since the earlier run")
        self._journal.chosen(chosen)
        unchosen, past = [item for item in items if item.nodeid not in chosen], self._plan.past
        if isinstance(chooser, Impact) and (timed := [past[item.nodeid] for item in unchosen if item.nodeid in past]):
            self._journal.saved(sum(each.seconds for each in timed))
        return unchosen

    def _of_other_shards(
        self, items: Sequence[pytest.Item], together: Mapping[pytest.Item, Group], index: int, count: int
    ) -> list[pytest.Item]:
        """Tests that must share a worker share a shard."""
        groups = {item.nodeid: together[item].name if item in together else item.nodeid for item in items}
        cut = shards.cut(groups, {test: past.seconds for test, past in self._plan.past.items()}, count)
        self._journal.cut(shards.fingerprint(cut))
        return [item for item in items if cut[item.nodeid] != index]


def _fingerprints(items: Sequence[pytest.Item], grids: LargeGrids) -> dict[str, str]:
    functions: dict[str, dict[str, Mapping[str, object]]] = defaultdict(dict)
    for item in items:
        if callspec := getattr(item, "callspec", None):
            functions[function_of(item.nodeid)][item.nodeid] = callspec.params
    found = {name: each for name, own in functions.items() if len(own) > 1 and (each := fingerprint(own))}
    partial = {function_of(item.nodeid) for item in items if grids.of(item)}
    return found | {name: found.get(name, "") + PARTLY_BUILT for name in partial}


def _drop(config: pytest.Config, items: list[pytest.Item], unwanted: Sequence[pytest.Item]) -> int:
    if dropped := set(unwanted):
        config.hook.pytest_deselected(items=unwanted)
        items[:] = [item for item in items if item not in dropped]
    return len(dropped)


def _beyond(count: int, items: Sequence[pytest.Item], grids: LargeGrids) -> list[pytest.Item]:
    """The cases of each parametrised function that its sample lacks. One that is sure to skip takes no place in it."""
    functions: dict[object, list[pytest.Function]] = defaultdict(list)
    for item in items:
        if isinstance(item, pytest.Function) and hasattr(item, "callspec") and not is_sure_to_skip(item.iter_markers()):
            functions[function_key(item)].append(item)
    surplus: list[pytest.Item] = []
    for cases in functions.values():
        planned = thinned.sample if (thinned := grids.of(cases[0])) else ()
        kept = {position for position, case in enumerate(cases) if id_of(case) in planned}
        if len(kept) != count:
            kept = set(choose([flattened(case.callspec.params) for case in cases], count))
        surplus += (case for position, case in enumerate(cases) if position not in kept)
    return surplus
