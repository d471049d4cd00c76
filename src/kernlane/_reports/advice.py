"""What the figures of a run suggest. No sentence has text from a test, so each can be shown as it is."""

import re
from collections.abc import Iterator, Sequence

from kernlane._model.results import Outcome, Results, Verdict
from kernlane._util.text import plural

_WORTH_ADVICE_SECONDS = 5.0
_SOME_SHARE, _LARGE_SHARE = 0.1, 0.3
_SEVERAL_DEVICES = re.compile(
    r"multi\W?(gpu|device)|(?<![\w.])(multiple|two|four|eight|[2-8])\+? (\w+ ){0,2}(gpus|devices)", re.IGNORECASE
)


def advise(results: Results) -> list[str]:
    tests = results.tests
    advice = list(_on_time(results)) if sum(test.seconds for test in tests) >= _WORTH_ADVICE_SECONDS else []
    advice[:0] = advise_first(results)
    if reruns := sum(test.reran_alone for test in tests):
        advice.append(f"{plural(reruns, 'test')} ran out of memory and ran again alone. Keep the history between runs.")
    if flaky := sum(test.flaky for test in tests):
        advice.append(f"{plural(flaky, 'test')} passed only on a retry. Try --rounds to catch a race.")
    return advice


def advise_first(results: Results) -> list[str]:
    """The part of the advice that is also printed at the end of a run."""
    return [*_on_skips(results), *_on_tuning(results)]


def _on_skips(results: Results) -> list[str]:
    """A test sees only the device that it has leased, so it may skip here though it runs under plain pytest."""
    skipped = (test for test in results.tests if test.outcome is Outcome.SKIPPED and len(test.devices) < 2)
    count = sum(bool(_SEVERAL_DEVICES.search(test.headline)) for test in skipped)
    if not count or len(results.devices) < 2:
        return []
    return [
        f"{plural(count, 'test')} skipped for want of several devices, and this run has {len(results.devices)}. "
        "A test sees one, unless it asks for more, as with @pytest.mark.kernlane(count=2)."
    ]


def _on_tuning(results: Results) -> list[str]:
    """Tests with `configs` had them chosen for them, and only compiled."""
    total = sum(test.seconds for test in results.tests)
    tuning = sum(test.tuning_seconds for test in results.tests if not test.configs)
    if total < _WORTH_ADVICE_SECONDS or tuning <= _LARGE_SHARE * total:
        return []
    share = min(tuning / total, 1)
    return [f"Autotuners took {share:.0%} of test time. --autotune one compiles one configuration, and times none."]


def _on_time(results: Results) -> Iterator[str]:
    tests = results.tests
    total, held = sum(test.seconds for test in tests), sum(test.held_seconds for test in tests)
    waited, flags = sum(test.wait_seconds for test in tests), results.origin.flags if results.origin else {}
    is_contended = waited > _SOME_SHARE * total
    if held and (share := _while_holding(tests, "compiling") / held) > _LARGE_SHARE:
        yield f"Compiling took {share:.0%} of device time. {_against_compiling(results, is_contended)}."
    is_unpooled = flags.get("runner") == "xdist" or flags.get("workers") == 0
    if held and is_unpooled and (share := _while_holding(tests, "reference") / held) > _LARGE_SHARE:
        yield f"References took {share:.0%} of device time. Only the pool frees the device for them."
    elif (share := sum(test.reference_seconds for test in tests) / total) > _LARGE_SHARE:
        fix = "Use --skip-golden" if results.size == "small" else "Use --size small, or --skip-golden"
        yield f"References took {share:.0%} of test time. {fix} for a quick check."
    if waited > _LARGE_SHARE * total:
        yield f"Tests waited {waited:.0f} s for a device, against {total:.0f} s of running. See `kernlane status`."
    if len(tests) > 1 and (share := max(test.seconds for test in tests) / max(results.seconds, 1e-9)) > 0.5:
        yield f"One test took {min(share, 1):.0%} of the whole run, so more workers can't help much. Split it."


def _against_compiling(results: Results, is_contended: bool) -> str:
    """``--compile-ahead`` runs each test twice, which pays only if tests wait for the device."""
    if results.compile_ahead:
        return "Look for tests with kernels_under_lease"
    if is_contended:
        return "Use --compile-ahead, since other tests were waiting for it"
    if results.coverage:
        return "A coverage run starts with empty kernel caches, unless tool.kernlane.coverage.keep_jit_caches is set"
    return "Keep the kernel caches between runs"


def _while_holding(tests: Sequence[Verdict], kind: str) -> float:
    overlaps = (
        min(span.end, hold.end) - max(span.start, hold.start)
        for test in tests
        for hold in test.spans
        if hold.kind == "holding"
        for span in test.spans
        if span.kind == kind
    )
    return sum(max(0.0, overlap) for overlap in overlaps)
