"""Sanitizers that can't share a process each have a run of the tests. This makes one result of those runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from msgspec import structs

from kernlane._model.errors import ExitCode
from kernlane._model.results import Key, Outcome, Results, Verdict
from kernlane._model.sanitizers import compatible_sets

GO_ON_AFTER: tuple[int, ...] = (ExitCode.OK, ExitCode.NOTHING_RAN, ExitCode.TESTS_FAILED)
"""From best to worst. Any other exit code is worse still, and ends the command."""


class SanitizerSets:
    """There is one set, which is empty, unless ``--sanitize`` names some."""

    def __init__(self, sanitizers: Sequence[str]) -> None:
        self._sets = compatible_sets(sanitizers)
        self._finished: list[Results] = []
        self.has_several = len(self._sets) > 1

    @property
    def current(self) -> tuple[str, ...]:
        return self._sets[len(self._finished)]

    @property
    def is_at_the_last(self) -> bool:
        return self.current == self._sets[-1]

    def move_on(self, results: Results) -> None:
        self._finished.append(results)

    def total(self, current: Results) -> Results:
        """A test has not passed until it has run under every set."""
        results = reduce(_combined, [*self._finished, current])
        left = [name for each in self._sets[len(self._finished) + bool(current.tests) :] for name in each]
        if not (left and self.has_several):
            return results
        unfinished = f"the run ended before it came to {', '.join(left)}"
        tests = (
            structs.replace(test, outcome=Outcome.NOT_RUN, message=unfinished) if test.outcome.is_success else test
            for test in results.tests
        )
        return replace(results, tests=tuple(tests))


def _combined(first: Results, second: Results) -> Results:
    """Of the same tests under other sanitizers. Each test has its worse verdict, and the spans of both."""
    tests: dict[Key, Verdict] = {test.key: test for test in first.tests}
    for test in second.tests:
        tests[test.key] = _of_both(tests[test.key], test) if test.key in tests else test
    return replace(
        second,
        exit_code=max(first.exit_code, second.exit_code, key=lambda code: (*GO_ON_AFTER, code).index(code)),
        tests=tuple(tests.values()),
        reason="\n".join(dict.fromkeys(filter(None, (first.reason, second.reason)))),
        notes=tuple(dict.fromkeys((*first.notes, *second.notes))),
        failed_itself=first.failed_itself or second.failed_itself,
        phases=(*first.phases, *second.phases),
    )


def _of_both(first: Verdict, second: Verdict) -> Verdict:
    worse = first.or_worse(second)
    both_failed = first.outcome.is_failure and second.outcome.is_failure and second.outcome is not Outcome.TIMEOUT
    message = (
        "\n\n".join(dict.fromkeys((worse.message, first.message, second.message))) if both_failed else worse.message
    )
    return structs.replace(
        worse, message=message, seconds=round(first.seconds + second.seconds, 4), spans=(*first.spans, *second.spans)
    )
