"""``--autotune all``: which configurations each run of a test gets, and which of them is to blame for a failure. Pure.

All of a test's tuners move on together, so it takes as many runs as the largest has configurations.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kernlane._tuning.record import Choices

_Report = TypeVar("_Report")
Preferred = Mapping[str, Sequence[str]]

_MOST_FAILURES = 3
"""A test that fails this often, and never passes, would fail with any configuration."""


@dataclass(frozen=True)
class Run(Generic[_Report]):
    report: _Report
    choices: Choices
    failed: bool = False
    is_the_last: bool = False
    """Whether the test can't or needn't run again, as after a device fault or a skip."""

    @property
    def picks(self) -> dict[str, list[str]]:
        return {search: self.choices.of(search) for search in self.choices.searches}

    def names(self, searches: Sequence[str]) -> tuple[str, ...]:
        return tuple(self.choices.searches[each].name(config) for each in searches for config in self.choices.of(each))


@dataclass(frozen=True)
class Blame:
    explanation: str
    """It leads up to the list of `configs`."""
    configs: tuple[str, ...]
    is_certain: bool = False


@dataclass
class Progress:
    checked: set[tuple[str, str]] = field(default_factory=set)
    left: dict[str, list[str]] = field(default_factory=dict)
    discarded: dict[str, str] = field(default_factory=dict)
    """The reason for each configuration that did not compile or fit, by its name."""

    @property
    def unchecked(self) -> int:
        return sum(map(len, self.left.values()))

    def note(self, choices: Choices) -> None:
        """A test may launch a kernel for two shapes. If only one fits a configuration, the other runs ahead of it."""
        for (owner, config), reason in choices.unfit.items():
            self.discarded.setdefault(choices.searches[owner].name(config), reason)
        for search in choices.searches.values():
            left, chosen = self.left.get(search.id, search.configs), choices.of(search.id)
            if earliest := next((config for config in left if config in chosen), None):
                self.checked.add((search.id, earliest))
                self.left[search.id] = list(left[left.index(earliest) + 1 :])
            else:
                self.left[search.id] = [config for config in left if (search.id, config) not in choices.unfit]


@dataclass(frozen=True)
class Swept(Generic[_Report]):
    decisive: Run[_Report]
    progress: Progress
    blame: Blame | None = None


def sweep(first: Run[_Report], again: Callable[[Preferred], Run[_Report]], most_runs: int) -> Swept[_Report]:
    """`again` runs the test once more. Finding the culprit takes up to one more run than it has tuners."""
    runs, progress = [first], Progress()
    while True:
        progress.note((latest := runs[-1]).choices)
        passes, failures = [run for run in runs if not run.failed], [run for run in runs if run.failed]
        has_more = any(progress.left[search] for search in latest.choices.searches) and len(runs) < most_runs
        if not has_more or latest.is_the_last or (passes and failures) or len(failures) == _MOST_FAILURES:
            break
        runs.append(again(dict(progress.left)))
    if not failures:
        return Swept(first, progress)
    if not passes:
        others = f", and with others in {len(failures) - 1} more runs" * (len(failures) > 1)
        return Swept(first, progress, Blame(f"The test failed with these configurations{others}", first.choices.names))
    return Swept(failures[0], progress, _blame(failures[0], passes[-1], None if latest.is_the_last else again))


def _blame(failure: Run[_Report], success: Run[_Report], again: Callable[[Preferred], Run[_Report]] | None) -> Blame:
    suspects = [search for search, picks in failure.picks.items() if picks != success.picks.get(search)]
    named = failure.names(suspects)
    if not again:
        return Blame("The test passed with other configurations, and then failed with these", named, len(named) == 1)
    if (latest := again(success.picks)).failed:
        return Blame(
            "The test also failed when it ran again with configurations that had passed, so it may be unable to run "
            "twice in a process. Its first failure was with these",
            named,
        )
    for search in suspects:
        if not latest.is_the_last and (latest := again(success.picks | {search: failure.picks[search]})).failed:
            return Blame("The test passes with other configurations, and fails with", failure.names([search]), True)
    return Blame(
        "The test did not fail again with any one of these configurations, so look for a race or a bad combination",
        named,
    )
