"""Where a run's time went, and the advice that follows."""

import pytest
from msgspec.structs import replace

from kernlane._model.results import Outcome, Results, Span, Verdict
from kernlane._reports.advice import advise
from kernlane._reports.markdown import to_markdown
from kernlane._reports.time_split import split_time

TUNES = Verdict(
    "tunes",
    Outcome.PASSED,
    seconds=10,
    compile_seconds=6,
    tuning_seconds=8,
    tuning_compile_seconds=5,
    spans=(Span("running", 4, 14, "gw0"),),
)
WAITS = Verdict(
    "waits",
    Outcome.PASSED,
    seconds=8,
    wait_seconds=2,
    spans=(Span("waiting", 4, 6, "gw1"), Span("running", 6, 14, "gw1")),
)


def test_the_parts_add_up_to_the_time_by_the_clock():
    results = Results(0, (TUNES, WAITS), seconds=15)
    parts = {"start-up": 4, "compiling": 3, "tuning": 1.5, "running": 4.5, "waiting": 1, "finishing": 1}
    assert split_time(results) == pytest.approx(parts)
    assert "4.0 s start-up, 3.0 s compiling, 1.5 s tuning, 4.5 s running, 1.0 s waiting" in to_markdown(results)


def test_a_build_is_not_taken_for_start_up():
    split = split_time(Results(0, (TUNES,), seconds=15, phases=(("building", 0.5, 3.5),)))
    assert (split["building"], split["start-up"]) == (3, 1)


def test_each_run_of_a_merge_has_its_own_start_up():
    tests = [replace(TUNES, spans=(Span("running", 4, 14, f"{shard} gw0"),)) for shard in "ab"]
    split = split_time(Results(0, tuple(tests), seconds=30))
    assert (split["start-up"], split["compiling"], split["finishing"]) == (8, 12, 2)


def test_nothing_is_split_where_no_test_ran():
    assert split_time(Results(10, (Verdict("a", Outcome.NOT_RUN),), seconds=3)) == {}


@pytest.mark.parametrize(
    ("test", "is_advised"),
    [(TUNES, True), (replace(TUNES, tuning_seconds=5), False), (replace(TUNES, configs=("f(1)",)), False)],
)
def test_one_is_advised_where_tuners_took_a_large_share(test, is_advised):
    assert ("--autotune one" in " ".join(advise(Results(0, (test, WAITS), seconds=99)))) is is_advised
