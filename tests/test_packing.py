"""Which tests the scheduler lets onto the host together, and what it expects each to use."""

import json
import signal
from dataclasses import replace

import pytest

from kernlane._model.results import Outcome, Verdict
from kernlane._model.units import GIB, MIB
from kernlane._os.footprint import Footprint
from kernlane._runner.controller import events
from kernlane._runner.controller.dispatcher import Resources
from kernlane._runner.protocol import messages, orders
from kernlane._runner.scheduler.demand import ORDINARY, Demand, Guesses, demand_of_a_group, demands_of
from kernlane._runner.scheduler.room import Room
from kernlane._state.history import History, HistoryEntry, HostFigures
from pretend_host import cases, play
from pretend_run import CPU, PretendRun, listing


def cores(job):
    return job.demand.cores


def gib(job):
    return job.demand.memory / GIB


# Cores


def test_tests_that_fill_the_cores_do_not_start_together_and_leave_none_idle():
    jobs = cases("eight", 8, 5, cores=8) + cases("four", 8, 5, cores=4) + cases("small", 200, 1)
    played = play(jobs)
    assert played.most(cores) <= 20 < play(jobs, packs=False).most(cores)
    assert played.seconds < 1.05 * sum(job.seconds * cores(job) for job in jobs) / 16
    assert "for cores: it uses 8, and the running tests used" in played.reasons["eight.py::eight[2]"]


def test_ordinary_tests_get_every_worker_however_few_the_cores():
    assert play(cases("small", 40, 1), cores=2).most(cores) == 16


def test_tests_of_just_over_half_the_cores_overlap():
    assert play(cases("nine", 6, 2, cores=9)).most(cores) == 18


def test_a_test_wider_than_the_host_runs_alone():
    played = play(cases("huge", 2, 1, cores=48) + cases("two", 4, 1, cores=2) + cases("small", 100, 0.5))
    assert all(len(jobs) == 1 for jobs in played.moments if 48 in map(cores, jobs))


def test_a_stream_of_narrower_tests_does_not_starve_a_wide_one():
    stream = [replace(job, seconds=2 + case / 40) for case, job in enumerate(cases("two", 80, 0, cores=2))]
    played = play([*cases("first", 7, 6, cores=2), *cases("wide", 1, 5, cores=16), *stream])
    assert played.starts["wide.py::wide[0]"] < 8


def test_short_wide_tests_are_not_left_to_queue_at_the_end():
    played = play(cases("wide", 10, 1, cores=13) + cases("small", 160, 2))
    assert max(played.starts, key=played.starts.get).startswith("small")


def test_a_long_ordinary_test_is_not_left_to_run_alone_at_the_end():
    played = play(cases("wide", 4, 5, cores=2) + cases("long", 1, 20), cores=2, workers=2)
    assert played.starts["long.py::long[0]"] < 6


def test_a_first_run_learns_from_the_cases_that_have_finished():
    jobs = cases("wide", 20, 1, cores=16)
    played = play(jobs, told=[replace(job, seconds=0, demand=ORDINARY, is_guessed=True) for job in jobs], workers=4)
    assert [len(moment) for moment in played.moments if jobs[-5] in moment] == [1]


# Memory


def test_peaks_that_do_not_fit_together_never_overlap():
    played = play(cases("large", 6, 2, gib=40) + cases("medium", 20, 1, gib=8) + cases("small", 100, 1))
    assert 80 <= played.most(gib) <= 90
    assert "for host memory: it needs 40 GiB, and the running tests needed" in played.reasons["large.py::large[2]"]


def test_a_stream_of_smaller_tests_does_not_starve_one_that_needs_most_of_the_memory():
    stream = [replace(job, seconds=1 + case / 200) for case, job in enumerate(cases("small", 200, 0, gib=4))]
    played = play([*cases("first", 1, 4, gib=20), *cases("large", 1, 3, gib=80), *stream])
    assert played.starts["large.py::large[0]"] < 5


def test_a_test_larger_than_the_host_runs_alone():
    played = play(cases("huge", 3, 1, gib=500) + cases("long", 1, 9, gib=20) + cases("small", 50, 1))
    assert all(len(jobs) == 1 for jobs in played.moments if 500 in map(gib, jobs))


def test_what_workers_hold_counts_and_idle_ones_give_it_up():
    played = play(cases("large", 8, 5, gib=40) + cases("small", 32, 1), idle_gib=4)
    assert all(sum(map(gib, jobs)) + 4 * len(jobs) <= 100 for jobs in played.moments)
    assert played.seconds < 25


def test_memory_that_is_freed_between_two_readings_is_not_counted_twice():
    room = Room(16, 100 * GIB, 16)
    for now, available in enumerate([60, 100, 60]):
        room.surveyed(available * GIB, {1: 40 * GIB}, now / 10)
        assert room.memory == 90 * GIB


# The controller


def measured(cores=0, peak=0, kept=0):
    return HistoryEntry(1, 0, host=HostFigures(cores, peak * GIB, kept * GIB))


def collected(*tests, devices=(CPU,), **past):
    run = PretendRun(devices=devices, resources=Resources(cores=2, memory=10 * GIB), past=past)
    run.collect(listing(*tests))
    run.tick(5)
    return run


def test_memory_that_others_take_during_the_run_counts():
    run = collected("a", "b", "c", a=measured(peak=4), b=measured(peak=4), c=measured(peak=4))
    first, second = run.workers
    run.start(first), run.start(second)
    run.event(events.Surveyed(6 * GIB))
    run.hear(second, messages.Asking(run.now))
    assert run.sent(second, orders.Rest)


@pytest.mark.parametrize(("growth", "kept", "starts"), [(0, 0, True), (7, 0, False), (0, 6, False)])
def test_what_tests_really_hold_counts(growth, kept, starts):
    run = collected(
        "a", "b", "c", a=measured()._replace(seconds=9), b=measured()._replace(seconds=9), c=measured(peak=4)
    )
    first, second = run.workers
    run.start(first), run.start(second)
    run.event(events.Surveyed((10 - growth) * GIB, {first: {0: Footprint(1, growth * GIB)}}))
    run.hear(second, messages.Asking(run.now, kept * GIB))
    assert (len(run.sent(second, orders.Run)) == 2) is starts


@pytest.mark.parametrize("victim", ["worker", "child"])
@pytest.mark.parametrize("then", [Outcome.PASSED, Outcome.FAILED])
def test_the_oom_killers_victim_runs_again_alone_though_it_had_its_own_device(victim, then):
    run = collected("a", "b", devices=(CPU, replace(CPU, id="1", key="cpu-1")))
    first, second = run.workers
    run.start(first), run.start(second)
    if victim == "child":
        run.finish(first, "a", Outcome.FAILED, lost_a_child=True)
    run.exit(first, *[-signal.SIGKILL] * (victim == "worker"), oom_killed=True)
    run.tick(60)
    assert run.workers == [first, second]
    run.finish(second, "b")
    run.exit(second)
    run.tick()
    assert run.run_test(run.workers[2], then, lost_a_child=then.is_failure) == "a"
    verdict = run.verdicts["a"]
    assert (verdict.outcome, verdict.reran_alone, verdict.flaky, len(verdict.attempts)) == (then, True, False, 1)


# What is expected


def test_a_new_case_is_expected_to_be_like_the_largest_of_its_function():
    past = {"a.py::f[1]": measured(3.6, 1), "a.py::f[2]": measured(7.1, 2), "a.py::f[old]": HistoryEntry(1, 0)}
    demands = demands_of(["a.py::f[1]", "a.py::f[new]", "a.py::f[old]", "a.py::g", "b.py::f[1]"], past)
    assert {test: demand for test, demand in demands.items() if demand != ORDINARY} == {
        "a.py::f[1]": Demand(3.5, GIB),
        "a.py::f[new]": Demand(7, 2 * GIB),
        "a.py::f[old]": Demand(7, 2 * GIB),
    }


def test_any_test_of_a_file_may_be_the_one_to_set_its_fixtures_up():
    past = {"a.py::first": measured(peak=9, kept=8), "a.py::second": measured(peak=2)}
    first, second = demands_of(list(past), past).values()
    assert [first.after(None).memory, second.after("b.py").memory, second.after("a.py").memory] == [
        9 * GIB,
        10 * GIB,
        2 * GIB,
    ]


def test_a_group_needs_its_largest_peak_and_its_average_cores():
    assert demand_of_a_group([(Demand(8, 0), 1), (Demand(1, GIB), 6)]) == Demand(2, GIB)


def test_one_huge_case_does_not_hold_back_all_the_rest():
    guesses = Guesses()
    peaks = [50 * GIB, *[MIB] * 8]
    said = [guesses.learn(Verdict("a.py::f[1]", Outcome.PASSED, peak_host_memory=peak), ORDINARY) for peak in peaks]
    assert said == [Demand(1, 50 * GIB), *[None] * 7, ORDINARY]


@pytest.mark.parametrize(
    ("outcome", "peak", "remembered"),
    [
        (Outcome.PASSED, 1, (0, 1, 0)),
        (Outcome.CRASHED, 1, (8, 9, 2)),
        (Outcome.SKIPPED, 0, (8, 9, 2)),
        (Outcome.PASSED, None, (8, 9, 2)),
    ],
    ids=["passed", "crashed", "skipped", "under xdist"],
)
def test_only_a_test_that_was_measured_to_its_end_lowers_its_figures(tmp_path, outcome, peak, remembered):
    history = History(tmp_path, "CPU")
    history.record([Verdict("a", Outcome.PASSED, cores=8, peak_host_memory=9, kept_host_memory=2)])
    history.record([Verdict("a", outcome, peak_host_memory=peak)])
    assert history.read()["a"].host == remembered


@pytest.mark.parametrize("figures", [{}, {"cores": "8"}, {"host_memory": -1}, {"host_memory": float("nan")}])
def test_a_history_without_the_figures_opens_and_one_with_wrong_figures_is_set_aside(tmp_path, figures):
    tests = {"a": {"seconds": 2, "memory": 3, **figures}}
    (tmp_path / "history.json").write_text(json.dumps({"version": 1, "models": {"CPU": {"full": tests}}}))
    assert History(tmp_path, "CPU").read() == ({} if figures else {"a": HistoryEntry(2, 3)})
