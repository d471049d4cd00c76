"""Splits the time that a run took, by the clock, into what it was spent on."""

from collections import defaultdict

from kernlane._model.results import Results


def split_time(results: Results) -> dict[str, float]:
    """The parts add up to the run's seconds. Empty if no test ran.

    Workers overlap, so the stretch from the first test to the last is divided as their own time was.
    """
    tests = results.tests
    compiling = sum(test.compile_seconds for test in tests)
    tuning = sum(test.tuning_seconds - test.tuning_compile_seconds for test in tests)
    of_workers = {
        "compiling": compiling
        + sum(span.end - span.start for test in tests for span in test.spans if span.kind == "ahead"),
        "tuning": tuning,
        "running": max(0.0, sum(test.seconds for test in tests) - compiling - tuning),
        "waiting": sum(test.wait_seconds for test in tests),
    }
    if not (stretches := _stretches(results)) or not (total := sum(of_workers.values())):
        return {}
    starting, testing = sum(start for start, _ in stretches), sum(end - start for start, end in stretches)
    shares = {name: testing * seconds / total for name, seconds in of_workers.items()}
    building = min(starting, sum(end - start for name, start, end in results.phases if name == "building"))
    before = {"building": building, "start-up": starting - building} if building else {"start-up": starting}
    return {**before, **shares, "finishing": max(0.0, results.seconds - starting - testing)}


def _stretches(results: Results) -> list[tuple[float, float]]:
    """From the first test's start to the last one's end, for each run that a merge has joined."""
    times: dict[str, list[float]] = defaultdict(list)
    for span in (span for test in results.tests for span in test.spans):
        times[span.worker.rpartition(" ")[0]] += (span.start, span.end)
    return [(max(0.0, min(moments)), max(moments)) for moments in times.values()]
