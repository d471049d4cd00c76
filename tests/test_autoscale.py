"""How many workers start, and when they leave."""

import json
from itertools import pairwise

import pytest

from kernlane._devices.device import Device
from kernlane._runner.protocol.cost import Cost, Counters
from kernlane._runner.scheduler.autoscale import Autoscale
from kernlane._runner.scheduler.backlog import Backlog, Job
from kernlane._runner.scheduler.decisions import Assign, Retire, Start
from kernlane._runner.scheduler.scheduler import Scheduler

GPU = Device("cuda", "0", "GPU-0", "test", 100, context=1)


def simulate(count, *, expected, actual, computing=1.0, queueing=0.0, tick=0.01):
    """When each of up to 16 workers starts and leaves, by a pretend clock. Times are one for all, or one for each.

    A test computes for the share `computing` of its time. It also waits `queueing` seconds for each running test.
    A worker's first test takes longer.
    """
    expected, actual = (times if isinstance(times, list) else [times] * count for times in (expected, actual))
    scheduler = Scheduler([GPU], 16)
    scheduler.autoscale = Autoscale(start_up=0.5, has_contexts=True)
    scheduler.add(Job(str(number), str(number), expected[number]) for number in range(count))
    starts, exits, running, warm, now = [], [], {}, set(), 0.0

    def begin(worker, job):
        own = actual[int(job.id)] + 0.4 * (worker not in warm)
        warm.add(worker)
        running[worker] = job, now, Cost(own + queueing * len(running), own * computing)

    while not scheduler.done:
        for worker, (job, began, cost) in list(running.items()):
            if began + cost.seconds <= now:
                del running[worker]
                scheduler.measured(worker, job, cost, now)
                scheduler.finished(worker)
        for decision in scheduler.plan((), now):
            match decision:
                case Start(worker, _, first):
                    starts.append(now)
                    begin(worker, first.job)
                case Assign(worker, job):
                    begin(worker, job)
                case Retire(worker):
                    exits.append(now)
                    scheduler.gone(worker)
        now += tick
        assert now < sum(actual) + 60, "livelock"
    return starts, exits


@pytest.mark.parametrize(
    ("count", "expected", "actual", "fewest", "most"),
    [(20, 0.01, 0.01, 1, 1), (200, 0.05, 0.05, 4, 8), (200, 2, 2, 16, 16), (200, 0, 2, 16, 16), (200, 2, 0.01, 1, 3)],
    ids=["tiny", "warm", "cold", "no history", "warmer than the history"],
)
def test_workers_start_as_the_work_can_feed_them(count, expected, actual, fewest, most):
    starts, _ = simulate(count, expected=expected, actual=actual)
    assert fewest <= len(starts) <= most


def test_tests_that_queue_for_the_driver_do_not_call_for_ever_more_workers():
    starts, _ = simulate(400, expected=0.2, actual=0.005, queueing=0.015)
    assert len(starts) <= 5


@pytest.mark.parametrize(
    ("system", "faults", "computing"),
    [(0.5, 200_000, 0.75), (0.5, 0, 0.25), (0.5, 10_000, 0.28), (0.0, 200_000, 0.25)],
    ids=["paging", "spinning", "both", "quick faults"],
)
def test_time_in_the_kernel_is_work_as_far_as_page_faults_explain_it(system, faults, computing):
    cost = Counters(11, 5.25, 2 + system, 1000 + faults).since(Counters(10, 5, 2, 1000))
    assert cost == pytest.approx(Cost(1, computing))


def test_tests_that_sleep_still_run_side_by_side():
    _, exits = simulate(300, expected=1, actual=1, computing=0)
    assert exits[-1] < 300 / 13


def test_a_history_that_is_too_hopeful_is_overruled():
    starts, exits = simulate(100, expected=0.001, actual=3)
    assert len(starts) == 16
    assert exits[-1] < 2 * 100 * 3 / 16


def test_contexts_are_made_one_at_a_time_and_the_first_leaves_before_the_end():
    starts, exits = simulate(1000, expected=0.1, actual=0.1)
    assert min(later - earlier for earlier, later in pairwise(starts)) > 0.1
    assert exits[-1] - exits[0] > 0.5


def test_a_worker_that_starts_late_does_not_put_off_the_next():
    prompt, late = (simulate(200, expected=2, actual=2, tick=tick)[0] for tick in (0.01, 0.15))
    assert late[15] == pytest.approx(prompt[15], abs=0.16)


def test_each_long_test_gets_a_worker_at_once():
    starts, _ = simulate(14, expected=10, actual=10)
    assert starts == [0.0] * 14


def test_with_no_history_a_few_quick_tests_do_not_stand_for_all():
    starts, _ = simulate(300, expected=0, actual=[0.01] * 5 + [6] * 295)
    all_slow, _ = simulate(300, expected=0, actual=6)
    assert starts[15] < all_slow[15] + 0.5


def test_a_run_of_quick_tests_sends_no_worker_away_while_most_are_to_come():
    autoscale = Autoscale(start_up=0.5, has_contexts=True)
    (backlog := Backlog(16)).add(Job(str(number)) for number in range(20))
    leaves = []
    for _ in range(30):
        autoscale.finished(0, Job("quick"), Cost(0.001, 0.001), 16, 1.0)
        leaves.append(autoscale.has_one_too_many([1.0] * 15, backlog, 1.0))
    assert leaves == [False] * 21 + [True] * 9


def test_the_quick_tests_are_not_left_to_workers_that_are_deep_in_slow_ones():
    times = [10] * 12 + [3] * 4 + [0.03] * 100
    _, exits = simulate(len(times), expected=times, actual=times)
    assert exits[-1] < 10.5


@pytest.mark.parametrize("count", [33, 35])
def test_no_worker_leaves_only_for_another_to_start(count):
    starts, _ = simulate(count, expected=3, actual=3)
    assert len(starts) == 16


def remember(project, seconds):
    tests = {test: {"seconds": each} for test, each in seconds.items()}
    project.write({".kernlane/history.json": json.dumps({"version": 1, "models": {"CPU": {"full": tests}}})})


def test_a_test_that_outlasts_its_history_does_not_hold_the_next_one_up(project):
    project.write(test_a="from signal_box import *\ndef test_1(): wait_for('2')\ndef test_2(): tell('2')")
    remember(project, {"test_a.py::test_1": 0.001, "test_a.py::test_2": 0.001})
    project.run("--workers", "2").expect(0, "2 passed")
