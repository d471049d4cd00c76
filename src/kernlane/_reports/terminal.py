"""The last lines of a run, below pytest's own summary."""

import os
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from kernlane._model.results import CoverageSummary, Results
from kernlane._reports.advice import advise_first
from kernlane._reports.coverage import describe_coverage, describe_least_covered, describe_missed_lines, kind_of
from kernlane._reports.failures import by_cause, describe_cut_off, describe_first
from kernlane._reports.kernels import describe_changes, describe_kernels, describe_spills
from kernlane._reports.wording import (
    describe_checked_configs,
    describe_choices,
    describe_compiling,
    describe_counts,
    describe_discards,
    describe_faulty_configs,
    describe_leaks,
    describe_parallel_failures,
    describe_savings,
    describe_split,
    describe_stops,
    describe_time,
    describe_unchecked_configs,
)
from kernlane._util.text import print_error, printable, say

_MOST_LINES = 10
_LEAST_COVERED = 5
_MOST_MISSED_LINES = 50


def print_summary(results: Results, out: Path) -> None:
    _say_some("chosen", describe_choices(results))
    _say_some("note", results.notes)
    _say_some("left changed", describe_leaks(results))
    _say_some("fails only in parallel", describe_parallel_failures(results))
    _say_some("flaky", [str(test.key) for test in results.tests if test.flaky])
    _say_some("ran out of memory, and was rerun alone", [test.id for test in results.tests if test.reran_alone])
    _say_some("skipped", [f"{reason} ({count})" for reason, count in results.skip_reasons().items()])
    _say_some("discarded by an autotuner", describe_discards(results))
    _say_some("stopped early", describe_stops(results))
    _say_some("not checked", describe_unchecked_configs(results))
    _say_some("wrong configuration", describe_faulty_configs(results))
    _say_some("spills", describe_spills(results.kernels))
    _say_some("changed against the base", describe_changes(results.kernels))
    compiling = (*describe_compiling(results), *describe_kernels(results.kernels))
    for line in (*describe_checked_configs(results), *compiling, *describe_savings(results)):
        say(line)
    if split := describe_split(results):
        say(f"time: {split}")
    if any(round(test.reference_seconds + test.wait_seconds, 1) for test in results.tests):
        say(f"over all tests: {describe_time(results)}")
    _say_some("advice", advise_first(results))
    if results.coverage:
        _print_coverage(results.coverage)
    _print_failures(results)
    if results.reason and not results.exit_code:
        say(results.reason)
    say(f"{describe_counts(results)} in {results.seconds:.1f} s; reports are in {nearby(out)}")
    if results.reason and results.exit_code:
        print_error(results.reason)


def _print_failures(results: Results) -> None:
    """The first of each cause comes before the second of any. The most urgent is printed last, beside its cause."""
    in_turn = (test for tests in zip_longest(*by_cause(results)) for test in tests if test and test.command)
    commands = list(dict.fromkeys(test.command.replace("\n", "\\n") for test in in_turn))
    _say_some("to reproduce", commands[1:])
    if cut_off := describe_cut_off(results):
        say(cut_off)
    if first := describe_first(results):
        say(f"look first at {first}".replace("\n", " "))
    _say_some("to reproduce", commands[:1])


def _print_coverage(coverage: CoverageSummary) -> None:
    _say_some("missing from the coverage", coverage.gaps)
    for line in describe_least_covered(coverage)[:_LEAST_COVERED]:
        say(f"least covered: {line}")
    _say_some("changed and not covered", describe_missed_lines(coverage), _MOST_MISSED_LINES)
    width = max(map(len, ("Python", *coverage.languages)))
    for name, figure in describe_coverage(coverage, "total"):
        say(f"coverage: {name:<{width}} {figure}")


def annotate_failures(results: Results, root: Path) -> None:
    for test in results.tests:
        if test.failed_at and test.outcome.is_failure:
            file, line = test.failed_at
            title, text = f"{test.outcome.value}: {test.key}", f"{test.headline}{os.linesep}{test.command}"
            _annotate("error", root, Path(results.rootdir, file), line, title, text)


def annotate_missed_lines(results: Results, root: Path) -> None:
    patch = results.coverage and results.coverage.patch
    for each in patch.missed[:_MOST_MISSED_LINES] if patch else ():
        text = f"No test covers {each.file}:{each.line} ({kind_of(each)})."
        _annotate("warning", root, Path(each.file), each.line, "Changed and not covered", text)


def _annotate(level: str, root: Path, file: Path, line: int, title: str, text: str) -> None:
    """A workflow command, with which GitHub Actions shows `text` at that line. Its paths start at the checkout."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        name = os.path.relpath(root / file, os.environ.get("GITHUB_WORKSPACE", root))
        print(
            f"::{level} file={_escaped(name, ':,')},line={line},title={_escaped(title, ':,')}::{_escaped(text)}",
            flush=True,
        )


def _escaped(text: str, also: str = "") -> str:
    return "".join(f"%{ord(each):02X}" if each in f"%\n{also}" else each for each in printable(text))


def _say_some(label: str, lines: Sequence[str], most: int = _MOST_LINES) -> None:
    for line in lines[:most]:
        say(f"{label}: {line}")
    if len(lines) > most:
        say(f"{label}: {len(lines) - most} more are in results.json")


def nearby(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)
