"""Phrases that several reports share."""

from collections import Counter
from collections.abc import Mapping

from kernlane._model.results import IN_ORDER, Outcome, Results, Verdict, file_of
from kernlane._model.units import format_bytes
from kernlane._reports.time_split import split_time
from kernlane._util.text import gist, plural


def describe_counts(results: Results) -> str:
    counts = [f"{count} {outcome.value}" for outcome, count in results.counts().items()]
    flaky = sum(test.flaky for test in results.tests)
    return (", ".join(counts) or "no tests ran") + f" ({flaky} only on a retry)" * bool(flaky)


def describe_choices(results: Results) -> list[str]:
    """Why tests were chosen: a line for each file and reason."""
    counts = Counter((file_of(test.id), test.why) for test in results.tests if test.why)
    return [f"{plural(count, 'test')} of {file}: {why}" for (file, why), count in counts.items()]


def describe_parallel_failures(results: Results) -> list[str]:
    return [
        f"{test.key}: {_when_it_passes(test)}. Try {test.remedy}."
        for test in results.tests
        if test.fails_only_in_parallel
    ]


def _when_it_passes(test: Verdict) -> str:
    if any(each.how == IN_ORDER and each.outcome.is_success for each in test.rechecks):
        return "it passes after the earlier tests of its file, so later runs with this history keep that order"
    return "it passed when it ran alone"


def describe_leaks(results: Results) -> list[str]:
    """A line for each thing that tests have left changed."""
    tests: dict[str, list[str]] = {}
    for test in results.tests:
        for name in test.left_behind:
            tests.setdefault(name, []).append(test.id)
    return [f"{name}, by {first}" + f" and {len(rest)} more" * bool(rest) for name, (first, *rest) in tests.items()]


def describe_savings(results: Results) -> list[str]:
    seconds = results.seconds_left_out
    gains = {"--changed": f", which saves {seconds:.1f} s of test time"} if seconds and round(seconds, 1) else {}
    lines = [
        f"{plural(count, 'test')} left out by {cause}{gains.get(cause, '')}"
        for cause, count in results.left_out.items()
    ]
    if (saved := results.seconds_saved) and round(saved, 1):
        lines.append(
            f"{abs(saved):.1f} s of test time {'saved' if saved >= 0 else 'lost'} against the last full-size run"
        )
    return lines


def describe_compiling(results: Results) -> list[str]:
    """A line for each target, and one for ``--compile-ahead``."""
    by_target: dict[str | None, list[Verdict]] = {}
    for test in results.tests:
        if test.outcome is Outcome.COMPILED:
            by_target.setdefault(test.target, []).append(test)
    lines = [f"compiled for {target or 'a target_scope'}: {_tally(tests)}" for target, tests in by_target.items()]
    if results.compile_ahead:
        late = sum(test.kernels_under_lease for test in results.tests)
        lines.append(f"compiled ahead, which left {plural(late, 'kernel')} to compile under a lease")
    return lines


def _tally(tests: list[Verdict]) -> str:
    counts = f"{plural(len(tests), 'test')} with {plural(sum(test.kernels for test in tests), 'kernel')}"
    stopped, carried = sum(bool(test.stopped_at) for test in tests), sum(test.carried_on for test in tests)
    return (
        counts
        + f"; {carried} carried on past value checks" * bool(carried)
        + f"; {stopped} stopped early" * bool(stopped)
    )


def describe_stops(results: Results) -> list[str]:
    """Each line that has ended tests on made-up values, with the remedy."""
    tests: dict[tuple[str, str], list[str]] = {}
    for test in (test for test in results.tests if test.stopped_at):
        tests.setdefault((test.stopped_at, test.remedy), []).append(str(test.key))
    return [
        f"{first}{f' and {len(more)} more' * bool(more)}, at {place}. {remedy}"
        for (place, remedy), (first, *more) in tests.items()
    ]


def describe_discards(results: Results) -> list[str]:
    """Each autotuner configuration that did not compile, with the gist of the reason."""
    discards = ((test, *text.partition("\n")) for test in results.tests for text in test.discarded)
    return [f"{test.key}: {config}: {gist(reason)}" for test, config, _, reason in discards]


def describe_faulty_configs(results: Results) -> list[str]:
    return [f"{test.key}: {config}" for test in results.tests for config in test.configs_at_fault]


def describe_checked_configs(results: Results) -> list[str]:
    """What ``--autotune all`` has done."""
    tests = [test for test in results.tests if test.configs_checked]
    checked = plural(sum(test.configs_checked for test in tests), "configuration")
    return [f"checked {checked} of autotuners, summed over {plural(len(tests), 'test')}"] if tests else []


def describe_unchecked_configs(results: Results) -> list[str]:
    return [
        f"{test.key}: {test.configs_unchecked} of {test.configs_checked + test.configs_unchecked} configurations"
        for test in results.tests
        if test.configs_unchecked
    ]


def describe_split(results: Results) -> str:
    return _durations(split_time(results))


def describe_time(results: Results) -> str | None:
    """Where the time went, summed over all tests."""
    tests = results.tests
    parts = {
        "waiting for a device": sum(test.wait_seconds for test in tests),
        "holding a device": sum(test.held_seconds for test in tests),
        "compiling": sum(test.compile_seconds for test in tests),
        "in autotuners": sum(test.tuning_seconds for test in tests),
        "in references": sum(test.reference_seconds for test in tests),
    }
    peak = max((test.peak_memory or 0 for test in tests), default=0)
    return "; ".join(filter(None, [_durations(parts), f"peak memory {format_bytes(peak)}" * bool(peak)])) or None


def _durations(parts: Mapping[str, float]) -> str:
    return ", ".join(f"{seconds:.1f} s {what}" for what, seconds in parts.items() if round(seconds, 1))
