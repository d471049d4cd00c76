"""``report.html``: one file that works offline. Its script shows all that came from tests as text."""

from kernlane._model.results import Results, Verdict
from kernlane._reports.advice import advise
from kernlane._reports.coverage import describe_coverage
from kernlane._reports.failures import by_cause, describe_cut_off
from kernlane._reports.page import fill_page
from kernlane._reports.time_split import split_time
from kernlane._reports.wording import (
    describe_checked_configs,
    describe_compiling,
    describe_counts,
    describe_faulty_configs,
    describe_leaks,
    describe_parallel_failures,
    describe_savings,
    describe_unchecked_configs,
)
from kernlane._util.text import clip, printable

# The text of all tests together. When one fault fails thousands, each keeps less, and results.json has the rest.
_TEXT_BUDGET = 16 * 2**20
_LONGEST_TEXT = 32 * 1024


def to_html(results: Results) -> str:
    return fill_page(__package__, "report", _data(results))


def _data(results: Results) -> dict[str, object]:
    wordy = sum(len(test.message) + len(test.output) > 200 for test in results.tests)
    limit = min(_LONGEST_TEXT, _TEXT_BUDGET // max(1, 2 * wordy))
    causes = by_cause(results)
    cause_of = {test.key: {"cause": number} for number, tests in enumerate(causes) for test in tests}
    origin, coverage = results.origin, results.coverage
    facts = [
        f"exit code {results.exit_code}",
        f"{results.seconds:.1f} s",
        results.size and f"size {results.size}",
        results.seed is not None and f"seed {results.seed}",
        results.shard and f"shard {results.shard.index}/{results.shard.count}",
        origin and origin.commit and f"commit {origin.commit[:12]}",
        *results.devices,
    ]
    notes = [f"Wrong configuration: {line}" for line in describe_faulty_configs(results)]
    notes += (f"Not checked: {line}" for line in describe_unchecked_configs(results))
    notes += (f"Fails only in parallel: {line}" for line in describe_parallel_failures(results))
    notes += (f"Left changed: {line}" for line in describe_leaks(results))
    notes += (
        *results.notes,
        *filter(None, [describe_cut_off(results)]),
        *describe_checked_configs(results),
        *describe_compiling(results),
        *describe_savings(results),
    )
    return {
        "title": describe_counts(results),
        "ok": not results.exit_code,
        "facts": [printable(fact) for fact in facts if isinstance(fact, str)],
        "reason": printable(results.reason),
        "split": split_time(results),
        "phases": results.phases,
        "length": results.seconds if results.phases else 0,  # A merge's seconds are a sum.
        "causes": [{"headline": printable(clip(tests[0].headline, 300)), "count": len(tests)} for tests in causes],
        "advice": advise(results),
        "notes": list(map(printable, notes)),
        "coverage": [printable(f"{name}: {figure}") for name, figure in describe_coverage(coverage)]
        if coverage
        else [],
        "counts": {outcome.value: count for outcome, count in results.counts().items()},
        "tests": [
            _test(test, limit) | cause_of.get(test.key, {})
            for test in sorted(results.tests, key=lambda test: not test.outcome.is_failure)
        ],
    }


def _test(test: Verdict, limit: int) -> dict[str, object]:
    """What is empty is left out."""
    fields = {
        "id": printable(str(test.key)),
        "outcome": test.outcome.value,
        "failed": test.outcome.is_failure,
        "flaky": test.flaky,
        "seconds": test.seconds,
        "memory": test.peak_memory,
        "devices": test.devices,
        "why": printable(test.why),
        "configs": list(map(printable, test.configs)),
        "command": printable(test.command),
        "message": printable(clip(test.message, limit)),
        "output": printable(clip(test.output, limit)),
        "spans": test.spans,
    }
    return {name: value for name, value in fields.items() if value}
