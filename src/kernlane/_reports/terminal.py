"""The last lines of a run, below pytest's own summary."""

import os
from collections.abc import Sequence
from pathlib import Path

from kernlane._model.results import Results
from kernlane._reports.advice import advise_on_tuning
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
    describe_time,
    describe_totals,
    describe_unchecked_configs,
)
from kernlane._util.text import print_error, printable, say

_MOST_LINES = 10


def print_summary(results: Results, out: Path) -> None:
    _say_some("chosen", describe_choices(results))
    _say_some("note", results.notes)
    _say_some("left changed", describe_leaks(results))
    _say_some("fails only in parallel", describe_parallel_failures(results))
    _say_some("flaky", [str(test.key) for test in results.tests if test.flaky])
    _say_some("ran out of memory, and was rerun alone", [test.id for test in results.tests if test.reran_alone])
    _say_some("skipped", [f"{reason} ({count})" for reason, count in results.skip_reasons().items()])
    _say_some("discarded by an autotuner", describe_discards(results))
    _say_some("not checked", describe_unchecked_configs(results))
    _say_some("wrong configuration", describe_faulty_configs(results))
    for line in (*describe_checked_configs(results), *describe_compiling(results), *describe_savings(results)):
        say(line)
    if split := describe_split(results):
        say(f"time: {split}")
    if time := describe_time(results):
        say(f"over all tests: {time}")
    _say_some("advice", advise_on_tuning(results))
    if results.coverage:
        _say_some("missing from the coverage", results.coverage.gaps)
        for name, totals in {**results.coverage.languages, "total": results.coverage.overall}.items():
            say(f"coverage: {name:<6} {describe_totals(totals)}")
    for command in dict.fromkeys(test.command for test in results.tests if test.command):
        say(f"to reproduce: {command}".replace("\n", "\\n"))
    if results.reason and not results.exit_code:
        say(results.reason)
    say(f"{describe_counts(results)} in {results.seconds:.1f} s; reports are in {nearby(out)}")
    if results.reason and results.exit_code:
        print_error(results.reason)


def print_annotations(results: Results, root: Path) -> None:
    """Workflow commands, with which GitHub Actions shows each failure at its line. Its paths start at the checkout."""
    checkout = os.environ.get("GITHUB_WORKSPACE", root)
    for test in results.tests:
        if test.failed_at and test.outcome.is_failure:
            file, line = test.failed_at
            place = {
                "file": os.path.relpath(root / results.rootdir / file, checkout),
                "line": line,
                "title": f"{test.outcome.value}: {test.key}",
            }
            properties = ",".join(f"{name}={_escaped(str(value), ':,')}" for name, value in place.items())
            print(f"::error {properties}::{_escaped(f'{test.headline}{os.linesep}{test.command}')}", flush=True)


def _escaped(text: str, also: str = "") -> str:
    return "".join(f"%{ord(each):02X}" if each in f"%\n{also}" else each for each in printable(text))


def _say_some(label: str, lines: Sequence[str]) -> None:
    for line in lines[:_MOST_LINES]:
        say(f"{label}: {line}")
    if len(lines) > _MOST_LINES:
        say(f"{label}: {len(lines) - _MOST_LINES} more are in results.json")


def nearby(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)
