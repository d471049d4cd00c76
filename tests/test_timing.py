"""The ``time_kernel`` fixture, and the statistics of the speed gate."""

import math
import random
from types import SimpleNamespace

import pytest

from kernlane._commands.bench.comparison import Finding
from kernlane._commands.bench.interval import speed_up, student_t
from kernlane._commands.bench.scores import Scores
from kernlane._model.results import Outcome, Verdict
from kernlane._plugin.fixtures import timing
from kernlane._util.text import format_seconds
from samples import TIMED


def test_plain_pytest_shows_the_median_and_a_run_only_calls(project):
    test = """
        import itertools, clock, pytest
        from signal_box import *

        def test_kernel(time_kernel):
            costs = itertools.chain([9.0], itertools.cycle([0.002, 0.002, 0.002, 0.05]))
            assert time_kernel(lambda x: log("call") or clock.spend(next(costs)) or x, 7) == 7
            with pytest.raises(ValueError, match="a name of its own"):
                time_kernel(print)
    """
    project.write(TIMED, test_speed=test)
    project.run().expect(0)
    assert project.log == ["call"]
    project.start_module("pytest", "-p", "kernlane").finish().expect(0, "2.00 ms  test_speed.py::test_kernel")


@pytest.mark.not_quick
def test_on_a_device_the_cache_is_flushed_before_each_pair_of_events(monkeypatch):
    """The stand-in is a stream that logs its work, and counts 100 µs for a flush and 300 µs for the kernel."""
    torch, stream = pytest.importorskip("torch"), []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at = 0.1 * stream.count("F") + 0.3 * stream.count("K")
            stream.append("|")

        def elapsed_time(self, end):
            assert stream[-1] == "S"
            return end.at - self.at

    monkeypatch.setattr(torch, "empty", lambda *_, **__: SimpleNamespace(zero_=lambda: stream.append("F")))
    monkeypatch.setattr(timing.timeit, "timeit", lambda call, number: call() or 0.00012)
    backend = SimpleNamespace(__name__="torch.cuda", Event=Event, synchronize=lambda: stream.append("S"))
    samples = timing.on_the_device(lambda: stream.append("K"), backend)
    *_, warm_up, timed, _ = "".join(stream).split("S")
    assert (timed, warm_up.count("K")) == ("FFF|K|" * len(samples), 41)
    assert samples == pytest.approx([0.0003] * 166)


def test_on_a_real_gpu_the_clock_follows_the_tensors(real_gpu_project):
    test = """
        import torch
        from kernlane._plugin.fixtures import timing

        def test_clocks(time_kernel, monkeypatch):
            used = []
            for name in ("on_the_device", "on_the_host"):
                real = getattr(timing, name)
                monkeypatch.setattr(timing, name, lambda *args, f=real: used.append(f.__name__) or f(*args))
            x = torch.ones(1000, device="cuda")
            time_kernel(torch.exp, x)
            time_kernel(torch.exp, x.cpu(), name="cpu")
            time_kernel(torch.exp, x, name="launch", clock="host")
            assert used == ["on_the_device", "on_the_host", "on_the_host"]
    """
    real_gpu_project.write(test_a=test)
    real_gpu_project.start_module("pytest", "-p", "kernlane").finish().expect(0, "test_clocks launch")


@pytest.mark.parametrize(
    ("freedom", "risk", "value"), [(1, 0.05, 12.706), (2, 0.05, 4.303), (4, 0.01, 4.604), (9, 0.001, 4.781)]
)
def test_students_t_matches_the_tables(freedom, risk, value):
    assert student_t(freedom, risk) == pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize("rounds", [5, 8, 20])
def test_an_interval_holds_the_truth_as_often_as_it_says(rounds):
    noise = random.Random(rounds)
    found = (speed_up([math.exp(noise.gauss(0, 0.1)) for _ in range(rounds)], [1] * rounds, 0.1) for _ in range(1000))
    assert 870 < sum(each.low < 1 < each.high for each in found) < 930


def play(benchmarks, ratio):
    scores = Scores(5)
    scores.base.listed = scores.current.listed = tests = [f"t{number}" for number in range(benchmarks)]
    for number in range(20):
        for test in tests:
            scores.base.add(Verdict(test, Outcome.PASSED), {test: 1 + number})
            scores.current.add(Verdict(test, Outcome.PASSED), {test: (1 + number) * ratio(number)})
        tests = scores.unsettled()
    return {benchmark.finding for benchmark in scores.findings()}


def test_noise_raises_no_alarm_in_a_long_table_and_one_bad_round_hides_nothing():
    noise = random.Random(0)
    assert play(60, lambda _: math.exp(noise.gauss(0, 0.15))) <= {Finding.TOO_NOISY, Finding.SAME}
    assert play(5, lambda number: 0.3 if number == 2 else noise.gauss(1.1, 0.01)) == {Finding.SLOWER}
    assert play(5, lambda number: 3 if number == 2 else noise.gauss(1, 0.01)) == {Finding.SAME}


def test_times_have_three_figures():
    times = (2.5e-10, 9.996e-7, 1.234e-5, 0.1, 1234.5)
    assert list(map(format_seconds, times)) == ["0.250 ns", "1.00 µs", "12.3 µs", "100 ms", "1234 s"]
