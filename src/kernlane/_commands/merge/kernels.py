"""A merge's kernels: how they compare with the base's, and their gate."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernlane._commands.merge.shard_checks import Runs
from kernlane._commands.merge.verdict import failed_with, flag_of, is_narrowed_by_changes, missed_only_its_gate
from kernlane._config.settings import Project
from kernlane._kernels.summary import require_kernels, summarise
from kernlane._model.errors import GateError, UsageError
from kernlane._model.kernels import Kernel, joined
from kernlane._model.results import Results
from kernlane._state.kernels_file import FILE_NAME, read_kernels, write_kernels


class MergedKernels:
    """Making one reads the files, before anything is written."""

    def __init__(self, project: Project, runs: Runs, *, base: Path | None, required: bool) -> None:
        self._project, self._runs, self._required = project, runs, required
        self._by_run = {source: read_kernels(path) for source in runs if (path := source / FILE_NAME).exists()}
        if not self._by_run and (base or required):
            raise UsageError(
                f"none of {', '.join(map(str, runs))} has {FILE_NAME}. Run those lanes with --compile-only."
            )
        self._notes: list[str] = []
        self._base = read_kernels(base) if base else self._last_merged()

    def of(self, runs: Runs) -> list[Kernel]:
        return joined(kernel for source in runs for kernel in self._by_run.get(source, ()))

    def add_to(self, results: Results, lanes: Sequence[Runs], out: Path) -> Results:
        if not self._by_run:
            return results
        write_kernels(out, kernels := self.of(self._runs))
        if not os.environ.get("GITHUB_BASE_REF") and not results.narrowed:  # Pull requests compare with their base.
            write_kernels(self._project.state, kernels)
        results = replace(results, kernels=summarise(kernels, self._base), notes=(*results.notes, *self._notes))
        try:
            for runs in [self._runs] if self._required else filter(_left_its_gate_to_the_merge, lanes):
                is_whole = not any(flag_of(run, "coverage_sources") for run in runs.values())
                require_kernels(self.of(runs), self._project.settings.compile.unreached, is_the_whole_scope=is_whole)
        except GateError as error:
            return failed_with(results, error)
        return results

    def _last_merged(self) -> list[Kernel] | None:
        try:
            return read_kernels(path) if (path := self._project.state / FILE_NAME).exists() else None
        except UsageError as error:
            self._notes.append(f"the kernels are not compared with the last merge's: {error}")
            return None


def _left_its_gate_to_the_merge(lane: Runs) -> bool:
    """Shards do. So does a run whose exit code the merge sets aside, since both gates give the same code."""
    run = next(iter(lane.values()))
    is_undecided = run.shard or missed_only_its_gate(run)
    return bool(is_undecided and flag_of(run, "require_kernels")) and not is_narrowed_by_changes(run)
