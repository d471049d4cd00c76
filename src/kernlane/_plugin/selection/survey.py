"""Decides which cases of one large grid to build, and counts the others."""

from collections import Counter
from collections.abc import Collection, Iterable

from kernlane._plugin.selection.fates import Fate, Fates
from kernlane._plugin.selection.grid import Grid
from kernlane._plugin.selection.kinds import kinds_in
from kernlane._selection.grid_sampling import GridSampler, scatter
from kernlane._selection.regions import Case, Region

# Spare cases let the sample be made up again if an installed plugin deselects some of it.
_SPARES = 32
_MOST_SKIPPED = 1_000
_WIDE_LOOK = 1_000
WIDEST_LOOK = 20_000


def is_few(cases: int, count: int) -> bool:
    """Whether to build them all, and take a sample of `count` afterwards."""
    return cases <= max(256, 2 * count)


class Survey:
    """At first it assumes that the cases of a kind share a fate, which `heed_hooks` puts to the test."""

    def __init__(self, grid: Grid, fates: Fates, count: int) -> None:
        self._grid, self._fates, self._count = grid, fates, count
        self._kinds = kinds_in(grid)
        self._usual = fates.by_options(self._kinds.examples)
        self._all = self._kinds.like(self._usual)
        self._regions = {fate: self._like(case for case, its in self._usual.items() if its is fate) for fate in Fate}
        self.sample: list[Case] = []
        """Empty if `to_build` has every case that was found to run."""
        self.to_build = {*self._kinds.examples, *scatter(self._all, _SPARES)}
        """With a case of each kind, pytest and Kernlane can tell whether an option matches anything."""
        self.may_have_missed = False
        """Whether the hooks left too few for a sample, of the part of the grid that they were shown."""
        if count:
            self._choose_by_kind()

    def heed_hooks(self, slow: Collection[Case]) -> None:
        """The project's hooks can decide on any ground, and the history has marked the `slow` cases one by one."""
        fates, running = self._fates, self._regions[Fate.RUNS]
        may_add_marks = fates.hooks and self._grid.definition.config.option.markexpr and running.size < self._all.size
        fates.look_at([*self.to_build, *slow, *(scatter(self._all, _WIDE_LOOK) if may_add_marks else ())])
        if all(fate is self._usual_for(case) for case, fate in fates.known.items()):
            return
        region = self._like(case for case, fate in fates.known.items() if Fate.RUNS in (fate, self._usual_for(case)))
        fates.look_at(looked_at := scatter(region, max(_WIDE_LOOK, 4 * self._count)))
        is_skipped_whole = all(fates.known[case] is Fate.SKIPS for case in looked_at)
        if fates.hooks and len(fates.having(Fate.RUNS)) < self._count + _SPARES and not is_skipped_whole:
            fates.look_at(scatter(region, WIDEST_LOOK))
            self.may_have_missed = len(fates.having(Fate.RUNS)) < self._count and region.size > WIDEST_LOOK
        self._choose_among_known(region)

    def count_besides(self, built: Collection[Case]) -> Counter[Fate]:
        counts = Counter({fate: region.size for fate, region in self._regions.items()})
        counts.subtract(map(self._usual_for, {*built, *self._fates.known}))
        counts.update(fate for case, fate in self._fates.known.items() if case not in built)
        return counts

    def _choose_by_kind(self) -> None:
        running = self._regions[Fate.RUNS]
        self.to_build.update(scatter(self._regions[Fate.SKIPS], _MOST_SKIPPED))
        if is_few(running.size, self._count):
            self.to_build.update(running)
            return
        spares = scatter(running, self._count + _SPARES)
        sampler = GridSampler(self._grid.values, running, self._usually_run)
        self.sample = sampler.choose(self._count, running.positions(), spares)
        self.to_build.update(self.sample, spares)

    def _choose_among_known(self, region: Region) -> None:
        running, skipping = self._fates.having(Fate.RUNS), self._fates.having(Fate.SKIPS)
        self.to_build.update([case for case in skipping if self._usual_for(case) is not Fate.SKIPS][:_MOST_SKIPPED])
        if is_few(len(running), self._count) and (len(running) < self._count or region.size <= _WIDE_LOOK):
            self.sample = []
            self.to_build.update(running)
            return
        positions = [sorted(set(axis)) for axis in zip(*running, strict=True)]
        self.sample = GridSampler(self._grid.values, region, self._really_run).choose(self._count, positions, running)
        self.to_build.update(self.sample, running[:: max(1, len(running) // _SPARES)])

    def _usually_run(self, cases: Iterable[Case]) -> list[Case]:
        return [case for case in cases if self._usual_for(case) is Fate.RUNS]

    def _really_run(self, cases: Iterable[Case]) -> list[Case]:
        self._fates.look_at(asked := list(cases))
        return [case for case in asked if self._fates.known[case] is Fate.RUNS]

    def _usual_for(self, case: Case) -> Fate:
        return self._usual[self._kinds.example_of(case)]

    def _like(self, cases: Iterable[Case]) -> Region:
        return self._kinds.like(set(map(self._kinds.example_of, cases)))
