"""A merge's coverage, and the gates that apply to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernlane._commands.merge.kernels import MergedKernels
from kernlane._commands.merge.shard_checks import Runs
from kernlane._commands.merge.verdict import failed_with, flag_of, gates_of, is_narrowed_by_changes
from kernlane._commands.run.coverage_step import check_gates, report_coverage, summary_of
from kernlane._coverage.formats.lcov import read_lcov
from kernlane._coverage.gaps import Gaps, describe_unmeasured
from kernlane._coverage.lines import Covered, add_coverage, mark_kernels
from kernlane._coverage.patch import Patch, read_patch
from kernlane._model.errors import CoverageError, GateError, UsageError
from kernlane._model.request import NO_PATCH
from kernlane._model.results import Results


@dataclass(frozen=True)
class CoverageOptions:
    """The flags of ``kernlane merge`` that are about coverage."""

    coverage: bool = False
    fail_under: float | None = None
    patch: str | None = None
    fail_under_patch: float | None = None


class MergedCoverage:
    """Making one checks the options, before anything is written."""

    def __init__(self, root: Path, runs: Runs, options: CoverageOptions, kernels: MergedKernels) -> None:
        self._root, self._runs, self._options, self._kernels = root, runs, options, kernels
        self._measured = {source: run for source, run in runs.items() if run.coverage}
        if not self._measured and options != CoverageOptions():
            raise UsageError(f"none of {', '.join(map(str, runs))} has coverage. Run those lanes with --coverage.")
        self._notes: list[str] = []
        self._patch = read_patch(root, options.patch) if options.patch else self._patch_of_the_runs()

    def add_to(self, results: Results, lanes: Sequence[Runs], out: Path) -> Results:
        """Writes the reports. Gives `results` with the coverage, and with the exit code of a gate that was missed."""
        results = replace(results, notes=(*results.notes, *self._notes))
        try:
            if self._measured:
                files, gaps = self._coverage_of(self._runs)
                summary = summary_of(files, gaps, self._patch, self._root)
                changed_only = any(map(is_narrowed_by_changes, self._measured.values()))
                report_coverage(files, summary, self._root, out.absolute(), changed_only)
                results = replace(results, coverage=summary)
                check_gates(summary, self._options.fail_under, self._options.fail_under_patch)
            for lane in lanes:
                self._hold_shards_to_their_gates(lane)
        except (CoverageError, GateError, UsageError) as error:
            return failed_with(results, error)
        return results

    def _patch_of_the_runs(self) -> Patch | None:
        """That of the runs' own ``--patch``, if those that have one agree."""
        refs = set(filter(None, map(_patch_flag, self._measured.values())))
        is_gated = self._options.fail_under_patch is not None
        if len(refs) != 1 and is_gated:
            raise UsageError(NO_PATCH)
        try:
            return read_patch(self._root, refs.pop()) if len(refs) == 1 else None
        except UsageError as error:
            if is_gated:
                raise
            self._notes.append(f"the changed lines are not listed. {error}")
            return None

    def _coverage_of(self, runs: Runs) -> tuple[Covered, Gaps]:
        """A file that one lane never compiled is no gap if another has measured it."""
        files: Covered = {}
        gaps, measured = Gaps(), set()
        for source, run in runs.items():
            if run.coverage:
                add_coverage(files, own := read_lcov(source / "coverage" / "lcov.info"))
                gaps.losses += set(run.coverage.gaps).difference(describe_unmeasured(run.coverage.unmeasured))
                gaps.unmeasured |= run.coverage.unmeasured
                measured |= own.keys() - run.coverage.unmeasured.keys()
        gaps.unmeasured = {name: reason for name, reason in gaps.unmeasured.items() if name not in measured}
        for name in files:
            if not (self._root / name).is_file() or Path(name).is_absolute() or ".." in Path(name).parts:
                raise CoverageError(
                    f"{name} is in the coverage but not in {self._root}. Merge in the checkout that ran."
                )
        mark_kernels(files, self._kernels.of(runs))
        return files, gaps

    def _hold_shards_to_their_gates(self, lane: Runs) -> None:
        run = next(iter(lane.values()))
        whole, of_the_patch = gates_of(run)
        if run.shard and (whole, of_the_patch) != (None, None):
            patch = read_patch(self._root, ref) if of_the_patch is not None and (ref := _patch_flag(run)) else None
            summary = summary_of(*self._coverage_of(lane), patch, self._root)
            check_gates(summary, None if is_narrowed_by_changes(run) else whole, of_the_patch)


def _patch_flag(run: Results) -> str | None:
    return ref if isinstance(ref := flag_of(run, "patch"), str) else None
