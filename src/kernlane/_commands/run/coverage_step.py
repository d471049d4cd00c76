"""The coverage step, shared by ``run`` and ``merge``: write the report, and hold it to the gates."""

from dataclasses import replace
from pathlib import Path

from kernlane._coverage.formats import write_formats
from kernlane._coverage.gaps import Gaps, describe_unmeasured
from kernlane._coverage.lines import Covered
from kernlane._coverage.patch import Patch
from kernlane._coverage.summary import summarise
from kernlane._model.errors import CoverageError, GateError
from kernlane._model.results import CoverageSummary
from kernlane._reports.coverage import describe_patch, describe_totals

_EMPTY = (
    "the coverage is empty: no line of the project's sources ran. Check that tool.kernlane.coverage.sources "
    "names them, and that the tests import this checkout and not an installed copy."
)


def summary_of(files: Covered, gaps: Gaps, patch: Patch | None, root: Path) -> CoverageSummary:
    return replace(summarise(files, gaps), patch=patch.coverage(files, gaps.unmeasured, root) if patch else None)


def report_coverage(files: Covered, summary: CoverageSummary, root: Path, out: Path, partial: bool) -> None:
    """`partial` says that only a part of the tests ran, which may have covered nothing."""
    if not summary.overall.covered and not (partial and files):
        raise CoverageError("\n".join([_EMPTY, *summary.gaps]))
    write_formats(files, summary, root, out / "coverage")


def check_gates(summary: CoverageSummary, fail_under: float | None, fail_under_patch: float | None) -> None:
    reasons = []
    if fail_under is not None and summary.misses(fail_under):
        reasons.append(_miss(f"coverage is {describe_totals(summary.overall)}", fail_under, dict(summary.unmeasured)))
    if fail_under_patch is not None and (patch := summary.patch) and patch.misses(fail_under_patch):
        unmeasured = {name: summary.unmeasured[name] for name in patch.unmeasured}
        figure = f"the patch's coverage is {describe_patch(patch)}" if patch.totals.total else describe_patch(patch)
        reasons.append(_miss(figure, fail_under_patch, unmeasured))
    if reasons:
        raise GateError("\n".join(reasons))


def _miss(figure: str, gate: float, unmeasured: dict[str, str]) -> str:
    if not unmeasured:
        return f"{figure}, under the gate of {gate:g}%"
    return (
        f"{figure}, but the gate of {gate:g}% can't pass over:\n"
        + "".join(f"  {sentence}\n" for sentence in describe_unmeasured(unmeasured))
        + "Have these measured, or name them in tool.kernlane.coverage.omit."
    )
