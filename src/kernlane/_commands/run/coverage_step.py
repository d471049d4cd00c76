"""The coverage step, shared by ``run`` and ``merge``: write the report, and hold it to the gate."""

from pathlib import Path

from kernlane._coverage import gcovr
from kernlane._coverage.gaps import Gaps, describe_unmeasured
from kernlane._coverage.lines import Lines, totals_by_language
from kernlane._model.errors import CoverageError, GateError
from kernlane._model.results import CoverageSummary
from kernlane._reports.wording import describe_totals

_EMPTY = (
    "the coverage is empty: no line of the project's sources ran. Check that tool.kernlane.coverage.sources "
    "names them, and that the tests import this checkout and not an installed copy."
)


def report_coverage(lines: Lines, gaps: Gaps, root: Path, out: Path, partial: bool) -> CoverageSummary:
    """`partial` says that only a part of the tests ran, which may have covered nothing."""
    summary = CoverageSummary(totals_by_language(lines), gaps.sentences(), dict(sorted(gaps.unmeasured.items())))
    if not summary.overall.covered and not (partial and lines):
        raise CoverageError("\n".join([_EMPTY, *summary.gaps]))
    gcovr.write_reports(lines, root, out / "coverage")
    return summary


def check_gate(summary: CoverageSummary, fail_under: float | None) -> None:
    if fail_under and summary.unmeasured:
        raise GateError(
            f"coverage is {describe_totals(summary.overall)}, but the gate of {fail_under:g}% can't pass over:\n"
            + "".join(f"  {sentence}\n" for sentence in describe_unmeasured(summary.unmeasured))
            + "Have these measured, or name them in tool.kernlane.coverage.omit."
        )
    if fail_under is not None and summary.overall.percent < fail_under:
        raise GateError(f"coverage is {describe_totals(summary.overall)}, under the gate of {fail_under:g}%")
