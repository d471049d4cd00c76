"""From pytest's reports of a test to its one verdict."""

import re
from collections.abc import Sequence
from pathlib import PurePath

import pytest
from msgspec import structs

from kernlane._model.results import Attempt, Outcome, Span, Verdict
from kernlane._plugin.compile.judge import compiled_of, kernels_of
from kernlane._plugin.device.usage import Usage, usage_of
from kernlane._plugin.leaks import LEFT_BEHIND
from kernlane._plugin.tuning.findings import tuned_fields
from kernlane._util.text import clip

_LONGEST_TEXT = 64 * 1024
_LONGEST_HEADLINE = 500
_MOST_SPANS = 200

Report = pytest.TestReport | pytest.CollectReport
RERUN = "rerun"
"""The outcome that pytest-rerunfailures, and plugins like it, give a failure that they will try again."""
OUTCOME = "kernlane_failure"
"""An attribute of a failed report: the value of an `Outcome`, where the test itself knows how its program ended."""


def judge_test(reports: Sequence[pytest.TestReport], devices: Sequence[str]) -> Verdict:
    """`reports` has one for each phase that ran, and before the call's own, one for each subtest."""
    *earlier, last = tries_in(reports)
    verdict = _judge_a_try(last, devices)
    if not earlier:
        return verdict
    failures = ([report for report in each if report.failed or report.outcome == RERUN] for each in earlier)
    attempts = tuple(Attempt(*_failure_in(each)) for each in failures)
    return verdict.after(attempts)


def tries_in(reports: Sequence[pytest.TestReport]) -> list[list[pytest.TestReport]]:
    """A plugin that runs a test again reports each try's subtests as they happen, and the phases after them."""
    tries: list[list[pytest.TestReport]] = [[]]
    is_over = False
    for report in reports:
        if is_over and report.when != "teardown" and not (report.when == "call" and not hasattr(report, "context")):
            tries.append([])
            is_over = False
        tries[-1].append(report)
        is_over |= report.outcome == RERUN
    return tries


def _judge_a_try(reports: Sequence[pytest.TestReport], devices: Sequence[str]) -> Verdict:
    outcome, message = _outcome(reports)
    seconds = round(sum({report.when: report.duration for report in reports}.values()), 4)
    usage = usage_of(reports[-1]) or Usage()
    verdict = Verdict(
        reports[0].nodeid,
        Outcome.UNCHECKED if outcome is Outcome.PASSED and usage.unchecked else outcome,
        clip(message, _LONGEST_TEXT),
        seconds=seconds,
        held_seconds=seconds if devices else 0.0,
        compile_seconds=round(usage.compile_seconds, 4),
        tuning_seconds=round(usage.tuning_seconds, 4),
        tuning_compile_seconds=round(usage.tuning_compile_seconds, 4),
        reference_seconds=round(usage.reference_seconds, 4),
        peak_memory=usage.peak_memory,
        kernels_under_lease=usage.compiler_runs if devices else 0,
        devices=tuple(devices),
        kernels=kernels_of(_decisive(reports)),
        failed_at=next((_place_of(report) for report in reports if report.failed), None),
        spans=tuple(Span(*span) for span in usage.spans[:_MOST_SPANS]),
        left_behind=tuple(getattr(reports[-1], LEFT_BEHIND, ())),
        output=_output(reports) if outcome.is_failure else "",
        properties=tuple((str(name), str(value)) for name, value in reports[-1].user_properties),
        **tuned_fields(_decisive(reports)),
    )
    compiled = compiled_of(_decisive(reports))
    if compiled and not outcome.is_failure:
        return structs.replace(verdict, outcome=Outcome.COMPILED, **vars(compiled_of(reports[-1]) or compiled))
    return verdict


def judge_collection(report: pytest.CollectReport) -> Verdict:
    """For a file that failed to collect, or that skipped itself."""
    if report.skipped:
        return Verdict(report.nodeid, Outcome.SKIPPED, _skip_reason(report))
    text = clip(describe_failure(report), _LONGEST_TEXT)
    lines = re.findall(rf'(?:^{re.escape(report.nodeid)}:|{re.escape(report.nodeid)}", line )(\d+)', text, re.MULTILINE)
    place = (report.nodeid, int(lines[-1]) if lines else 1)
    return Verdict(report.nodeid, Outcome.ERROR, text, output=_output([report]), failed_at=place)


def _outcome(reports: Sequence[pytest.TestReport]) -> tuple[Outcome, str]:
    if failed := [report for report in reports if report.failed]:
        return _failure_in(failed)
    last = _decisive(reports)
    if hasattr(last, "wasxfail"):
        return Outcome.XPASSED if last.passed else Outcome.XFAILED, last.wasxfail
    if last.skipped:
        return Outcome.SKIPPED, _skip_reason(last)
    return (Outcome.PASSED, "") if last.when == "call" else (Outcome.SKIPPED, "the test was set up but not called")


def _failure_in(failed: Sequence[pytest.TestReport]) -> tuple[Outcome, str]:
    phases: set[str] = {report.when for report in failed}
    # xdist and pytest-forked give "???" as the phase of a test whose process died.
    outcome = Outcome.CRASHED if "???" in phases else Outcome.FAILED if "call" in phases else Outcome.ERROR
    outcome = Outcome(getattr(failed[0], OUTCOME, outcome))
    return outcome, clip("\n\n".join(map(describe_failure, failed)), _LONGEST_TEXT)


def _decisive(reports: Sequence[pytest.TestReport]) -> pytest.TestReport:
    return next((report for report in reversed(reports) if report.when != "teardown"), reports[-1])


def describe_failure(report: Report) -> str:
    """The failure's text, under a line that sums it up."""
    text = report.longreprtext
    if isinstance(report, pytest.TestReport) and isinstance(report.longrepr, str):
        return text
    crash = getattr(report.longrepr, "reprcrash", None)
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E  ")]
    headline = (
        (crash.message if crash else errors[-1] if errors else text).strip().partition("\n")[0].removeprefix("Failed: ")
    )
    return text if text.startswith(headline) else f"{headline[:_LONGEST_HEADLINE]}\n\n{text}"


def _place_of(report: pytest.TestReport) -> tuple[str, int]:
    """The innermost line of the test's own file in the traceback, or else the line that defines the test."""
    file, line, _ = report.location
    entries = getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", ())
    places = filter(None, (getattr(entry, "reprfileloc", None) for entry in entries))
    lines = [place.lineno for place in places if PurePath(place.path).name == PurePath(file).name]
    return file, lines[-1] if lines else (line or 0) + 1


def _skip_reason(report: Report) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return reason.removeprefix("Skipped: ")


def _output(reports: Sequence[Report]) -> str:
    sections = dict.fromkeys((title, text) for report in reports for title, text in report.sections)
    return clip("".join(f"--- {title} ---\n{text.rstrip()}\n" for title, text in sections), _LONGEST_TEXT)
