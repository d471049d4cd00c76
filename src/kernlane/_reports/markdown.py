"""``summary.md``."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from kernlane._model.results import CoverageSummary, Results, Verdict
from kernlane._reports.advice import advise
from kernlane._reports.coverage import describe_coverage, describe_least_covered, describe_missed_lines
from kernlane._reports.kernels import describe_changes, describe_kernels, describe_spills
from kernlane._reports.markup import block, code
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
from kernlane._util.text import plural

# GitHub drops a step summary over 1 MiB.
_MOST_ENTRIES = 50
_SLOWEST_TESTS = 30
_SLOWEST_FUNCTIONS = 10


def to_markdown(results: Results) -> str:
    facts = [f"Exit code {results.exit_code}", f"{results.seconds:.1f} s", *map(code, results.devices)]
    if results.size:
        facts.append(f"size {code(results.size)}")
    if results.seed is not None:
        facts.append(f"seed {results.seed}")
    failures = (test for test in results.tests if test.outcome.is_failure)
    parts = [
        f"# {describe_counts(results).capitalize()}",
        ", ".join(facts) + ".",
        f"Time: {split}." if (split := describe_split(results)) else "",
        f"Over all tests: {time}." if (time := describe_time(results)) else "",
        block(results.reason) if results.reason else "",
        _section("Failures", list(map(_failure, failures))),
        _section("Wrong configurations", [f"- {code(line)}" for line in describe_faulty_configs(results)]),
        _section("Not checked", [f"- {code(line)}" for line in describe_unchecked_configs(results)]),
        _section("Fails only in parallel", [f"- {code(line)}" for line in describe_parallel_failures(results)]),
        _section("Left changed", [f"- {code(line)}" for line in describe_leaks(results)]),
        _section("Flaky", [f"- {code(test.id)}" for test in results.tests if test.flaky]),
        _section("Rerun alone for memory", [f"- {code(test.id)}" for test in results.tests if test.reran_alone]),
        _section(
            "Compiling",
            [f"- {code(line)}" for line in (*describe_compiling(results), *describe_kernels(results.kernels))],
        ),
        _section(
            "Kernels that changed against the base", [f"- {code(line)}" for line in describe_changes(results.kernels)]
        ),
        _section("Kernels that spill", [f"- {code(line)}" for line in describe_spills(results.kernels)]),
        _section("Stopped early", [f"- {code(line)}" for line in describe_stops(results)]),
        _section("Autotuning", [f"- {code(line)}" for line in describe_checked_configs(results)]),
        _section("Discarded by an autotuner", [f"- {code(line)}" for line in describe_discards(results)]),
        _section("Chosen", [f"- {code(line)}" for line in describe_choices(results)]),
        _section("Advice", [f"- {sentence}" for sentence in advise(results)]),
        _section("Savings", [f"- {code(line)}" for line in describe_savings(results)]),
        _section("Skipped", [f"- {count}: {code(reason)}" for reason, count in results.skip_reasons().items()]),
        _section("Notes", [f"{block(note)}\n" for note in results.notes]),
        _coverage(results.coverage) if results.coverage else "",
        _section("Slowest tests", _slowest_tests(results)),
        _section("Slowest functions", _slowest_functions(results)),
    ]
    return "\n\n".join(part.rstrip() for part in parts if part) + "\n"


def _failure(test: Verdict) -> str:
    blocks = (f"{block(text)}\n" for text in (test.message, test.command) if text)
    return f"**{test.outcome.value}** {code(str(test.key))}\n\n{''.join(blocks)}"


def _slowest_tests(results: Results) -> list[str]:
    slowest = heapq.nlargest(_SLOWEST_TESTS, results.tests, key=lambda test: test.seconds)
    return [f"1. {test.seconds:.2f} s: {code(str(test.key))}" for test in slowest if test.seconds]


def _slowest_functions(results: Results) -> list[str]:
    times: dict[str, list[float]] = defaultdict(list)
    for test in results.tests:
        times[test.function] += [test.seconds] if test.seconds else []
    slowest = heapq.nlargest(_SLOWEST_FUNCTIONS, times.items(), key=lambda entry: sum(entry[1]))
    return [f"1. {sum(cases):.2f} s in {plural(len(cases), 'case')}: {code(name)}" for name, cases in slowest if cases]


def _coverage(coverage: CoverageSummary) -> str:
    totals = [f"- {name}: {code(text) if name == 'Patch' else text}" for name, text in describe_coverage(coverage)]
    lists = {
        "Changed lines that no test covered": describe_missed_lines(coverage),
        "Least covered files": describe_least_covered(coverage),
        "Missing from the coverage": coverage.gaps,
    }
    sections = (_section(title, [f"- {code(line)}" for line in lines]) for title, lines in lists.items() if lines)
    return "\n\n".join([_section("Coverage", totals), *sections])


def _section(title: str, entries: Sequence[str]) -> str:
    if not entries:
        return ""
    more = [f"\n{len(entries) - _MOST_ENTRIES} more are in `results.json`."] if len(entries) > _MOST_ENTRIES else []
    return "\n".join([f"## {title}\n", *entries[:_MOST_ENTRIES], *more])
