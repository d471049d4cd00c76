"""Which tests must share a worker and a shard, and which of those also depend on their order."""

import enum
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

from kernlane import _compat
from kernlane._model.ctest import is_ctest
from kernlane._model.results import file_of, function_of
from kernlane._os.log import log
from kernlane._plan import Plan
from kernlane._selection.ties import ties_in

_ORDERING = ("order", "run", "incremental")
# Only in order can a file's tests draw the very numbers that they do under plain pytest. That is cheap for a few.
_FEW_TESTS = 8
_Items = Sequence[pytest.Item]
CHAIN = pytest.StashKey[str | None]()
"""On a test in a worker: names the tests that keep their order with it there, if any do."""
FOLLOWS = pytest.StashKey[_Items]()
"""On a test that its collector knows to come after others: those tests."""
ALONE = pytest.StashKey[bool]()
"""On a test: whether no other may run at the same time."""


class Bond(enum.IntEnum):
    SHARES_A_WORKER = enum.auto()
    SEEMS_ORDERED = enum.auto()
    MARKED_AS_ORDERED = enum.auto()


class Group(NamedTuple):
    name: str
    bond: Bond
    alone: bool = False
    """Whether its tests run while no others do."""

    @property
    def is_ordered(self) -> bool:
        return self.bond > Bond.SHARES_A_WORKER


def groups_of(items: _Items, config: pytest.Config, plan: Plan) -> dict[pytest.Item, Group]:
    """Of the tests that have one. Groups that have a test in common are one."""
    files: dict[Path, list[pytest.Item]] = defaultdict(list)
    for item in items:
        files[item.path].append(item)
    bonded = [(Bond.SHARES_A_WORKER, members) for members in _as_for_xdist(items, config, plan)]
    bonded += ((Bond.MARKED_AS_ORDERED, members) for members in _marked(items, files))
    bonded += ((Bond.MARKED_AS_ORDERED, members) for members in _declared(items))
    if plan.request.isolate != "test":
        bonded += ((Bond.SEEMS_ORDERED, _tied(members, plan)) for members in files.values() if len(members) > 1)

    leaders: dict[pytest.Item, pytest.Item] = {}

    def leader_of(item: pytest.Item) -> pytest.Item:
        while (above := leaders.setdefault(item, item)) is not item:
            leaders[item], item = leaders[above], above
        return item

    for _, members in bonded:
        for member in members:
            leaders[leader_of(member)] = leader_of(members[0])
    bonds = {leader_of(members[0]): bond for bond, members in sorted(bonded, key=lambda each: each[0]) if members}
    names = {leader_of(item): item.nodeid for item in sorted(leaders, key=lambda item: item.nodeid, reverse=True)}
    alone = {leader_of(item) for item in items if item.stash.get(ALONE, False)}
    groups = {leader: Group(f"with {name}", bonds[leader], leader in alone) for leader, name in names.items()}
    return {item: groups[leader_of(item)] for item in list(leaders)}


def _declared(items: _Items) -> Iterator[_Items]:
    present = set(items)
    for item in items:
        earlier = [each for each in item.stash.get(FOLLOWS, ()) if each in present]
        is_alone = item.stash.get(ALONE, False)
        if earlier or is_alone:
            yield [*earlier, item]


def _as_for_xdist(items: _Items, config: pytest.Config, plan: Plan) -> Iterable[_Items]:
    """A suite that tells xdist to keep tests together has them kept together here."""
    distribution = "loadfile" if plan.request.isolate == "file" else _compat.xdist_distribution(config)
    groups: dict[object, list[pytest.Item]] = defaultdict(list)
    for item in (item for item in items if not is_ctest(item.nodeid)):  # Those are processes of their own.
        if distribution == "loadfile":
            groups[file_of(item.nodeid)].append(item)
        elif marker := item.get_closest_marker("xdist_group"):
            groups[str(marker.args[0] if marker.args else marker.kwargs.get("name", "default"))].append(item)
        elif distribution == "loadscope":
            groups[item.parent].append(item)
    return groups.values()


def _marked(items: _Items, files: Mapping[Path, _Items]) -> Iterator[_Items]:
    """The markers of pytest-order and pytest-dependency. A test's place counts against all others in its file."""
    links: dict[object, set[Path]] = defaultdict(set)
    named: dict[str, set[Path]] = defaultdict(set)
    wanted: list[tuple[Path, str]] = []
    for item in items:
        for marker in item.iter_markers():
            if marker.name == "dependency":
                links[item.path].add(item.path)
                named[str(marker.kwargs.get("name"))].add(item.path)
                if marker.kwargs.get("scope") in ("session", "package"):
                    wanted += ((item.path, name) for name in _names(marker, "depends"))
            elif marker.name in _ORDERING:
                has_a_rank = marker.args or {"index", "order"} & marker.kwargs.keys()
                links["ranked" if has_a_rank else item.path].add(item.path)
                wanted += ((item.path, name) for name in _names(marker, "before", "after"))
    for path, name in wanted:
        links[path] |= {path, *named[name], *(other for other in files if other.match(f"*{file_of(name)}"))}
    for paths in links.values():
        yield [item for path in paths for item in files[path]]


def _names(marker: pytest.Mark, *keywords: str) -> Iterator[str]:
    for value in filter(None, map(marker.kwargs.get, keywords)):
        yield from map(str, value if isinstance(value, list | tuple | set) else [value])


def _tied(items: _Items, plan: Plan) -> _Items:
    """Those of one file's tests that hand something on."""
    file = file_of(items[0].nodeid)
    if any((past := plan.past.get(item.nodeid)) and past.needs_order for item in items):
        log.info("%s keeps its order, since a test of it has passed only that way", file)
        return items
    cases: dict[str, list[pytest.Item]] = defaultdict(list)
    for item in (item for item in items if isinstance(item, pytest.Function)):
        cases[function_of(item.nodeid).partition("::")[2]].append(item)
    if not cases:
        return ()
    shared = {name for first, *_ in cases.values() for name in _compat.shared_fixtures_of(first)}
    try:
        ties = ties_in(items[0].path.read_bytes(), list(cases), shared)
    except (OSError, SyntaxError, ValueError, RecursionError) as error:  # A plugin may make tests from any file.
        log.info("%s can't be searched for tests that depend on their order: %r", file, error)
        return ()
    if ties.seeds_once and len(items) <= _FEW_TESTS:
        log.info("%s keeps its order, since its tests draw from one seed", file)
        return items
    if ties.through:
        log.info("tests of %s keep their order, since they hand on %s", file, ", ".join(sorted(ties.through)))
    return [*(case for name in ties.whole for case in cases[name]), *(cases[name][-1] for name in ties.last_case)]
