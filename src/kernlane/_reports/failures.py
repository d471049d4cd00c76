"""Groups a run's failures by cause, and says which to look at first."""

import re
from collections import defaultdict

from kernlane._model.results import Outcome, Results, Verdict
from kernlane._util.text import clip, plural

_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+(\.\d+)?(e[+-]?\d+)?")
_LONGEST_HEADLINE = 200
_URGENCY = (Outcome.ERROR, Outcome.CRASHED, Outcome.TIMEOUT, Outcome.FAILED)
"""A file or a fixture that fails hides tests, and a crash or a hang is seldom the test's own fault."""


def by_cause(results: Results) -> list[list[Verdict]]:
    """The most urgent first. Failures share a cause if they differ only in numbers, and for an assert, share a line."""
    groups: dict[object, list[Verdict]] = defaultdict(list)
    for test in results.tests:
        if test.outcome.is_failure and not test.cut_off:
            is_vague = test.headline.startswith(("assert", "AssertionError", "The worker", "The test"))
            groups[test.outcome, _NUMBERS.sub("", test.headline), is_vague and test.failed_at].append(test)
    return sorted(groups.values(), key=lambda tests: (_urgency(tests[0]), -len(tests)))


def describe_first(results: Results) -> str | None:
    if not (groups := by_cause(results)):
        return None
    (first, *alike), others = groups[0], len(groups) - 1
    more = [f"{plural(len(alike), 'more test')} failed in this way"] * bool(alike)
    more += [f"{plural(others, 'other cause')} {'is' if others == 1 else 'are'} in report.html"] * bool(others)
    return f"{first.key}: {clip(first.headline, _LONGEST_HEADLINE)}" + f" ({'; '.join(more)})" * bool(more)


def describe_cut_off(results: Results) -> str | None:
    count = sum(test.cut_off for test in results.tests)
    remedy = "with no sign of a hang. Raise --time-limit, or use --shard"
    return f"the time limit cut off {plural(count, 'running test')}, {remedy}" if count else None


def _urgency(test: Verdict) -> int:
    return _URGENCY.index(test.outcome) if test.outcome in _URGENCY else len(_URGENCY)
