"""What the reports say of coverage."""

import math
from collections.abc import Iterator

from kernlane._model.results import CoverageSummary, LineTotals, MissedLine, PatchCoverage
from kernlane._util.text import plural

_HOW_FAR = {"compiled": "only compiled", "unreached": "never reached"}


def describe_totals(totals: LineTotals, things: str = "lines") -> str:
    """Rounded down, so that a figure below a gate never reads as if it met it."""
    return f"{math.floor(totals.percent * 10 + 1e-9) / 10:.1f}% ({totals.covered} of {totals.total} {things})"


def describe_coverage(coverage: CoverageSummary, overall: str = "All") -> Iterator[tuple[str, str]]:
    """A name and a figure for each total. `overall` is the name of the one that a gate applies to."""
    for name, totals in {**coverage.languages, overall: coverage.overall}.items():
        yield name, describe_totals(totals)
    if coverage.kernels_compiled:
        yield "Kernels compiled", describe_totals(coverage.kernels_compiled)
    if coverage.uncertain_lines:
        yield "Kernels uncertain", f"{plural(coverage.uncertain_lines, 'line')} may have run, which no total counts"
    for name, totals in coverage.branches.items():
        yield f"{name} branches", describe_totals(totals, "branches")
    if coverage.patch:
        yield "Patch", describe_patch(coverage.patch)


def describe_patch(patch: PatchCoverage) -> str:
    since = f"changed since {patch.ref}"
    figure = describe_totals(patch.totals, f"lines {since}") if patch.totals.total else f"no measured line has {since}"
    return figure + f"; {patch.uncertain_lines} more may have run" * bool(patch.uncertain_lines)


def describe_least_covered(coverage: CoverageSummary) -> list[str]:
    return [f"{name} {describe_totals(totals)}" for name, totals in coverage.least_covered.items()]


def describe_missed_lines(coverage: CoverageSummary) -> list[str]:
    return [f"{each.file}:{each.line} ({kind_of(each)})" for each in (coverage.patch.missed if coverage.patch else ())]


def kind_of(missed: MissedLine) -> str:
    return f"kernel, {_HOW_FAR[missed.state]}" if missed.state in _HOW_FAR else missed.language
