"""Retries, reruns for memory and rechecks: when they run, and what becomes of the verdict."""

import pytest

from kernlane._config.settings import Settings
from kernlane._model.causes import Cause
from kernlane._model.results import Outcome, Verdict
from kernlane._runner.controller.retries import Again, Circumstances, RetryPolicy
from kernlane._runner.protocol import messages, orders
from kernlane._runner.scheduler.backlog import Job
from pretend_run import REPORTER, PretendRun, listing

RESULTS = ".kernlane/out/default/results.json"


def ruled(retries, *tries):
    policy, job = RetryPolicy(retries), Job("t")
    for word in tries:
        around = Circumstances(Cause.OUT_OF_MEMORY, shared=True) if word == "memory" else Circumstances()
        ruling = policy.rule(job, Verdict("t", Outcome("failed" if word == "memory" else word), word), around)
        job = ruling.job if isinstance(ruling, Again) else None
    return ruling.outcome.value, [attempt.message for attempt in ruling.attempts], ruling.flaky


@pytest.mark.parametrize(
    ("retries", "tries", "verdict"),
    [
        (1, ["failed", "passed"], ("passed", ["failed"], True)),
        (1, ["failed", "skipped"], ("failed", ["skipped"], False)),
        (1, ["crashed", "xfailed"], ("crashed", ["xfailed"], False)),
        (2, ["failed", "skipped", "passed"], ("passed", ["failed", "skipped"], True)),
        (0, ["memory", "passed"], ("passed", ["memory"], False)),
        (0, ["memory", "skipped"], ("failed", ["skipped"], False)),
        (1, ["memory", "failed", "passed"], ("passed", ["memory", "failed"], True)),
    ],
)
def test_only_a_success_clears_a_failure_and_every_try_is_kept(retries, tries, verdict):
    assert ruled(retries, *tries) == verdict


def play(run, outcome_of, seconds=0.0):
    """To the end, with all workers in step. Gives the tests of each step."""
    steps, gone, started = [], set(), dict.fromkeys(range(99), 0)
    while not run.sent(REPORTER, orders.Finish):
        live = [worker for worker in run.workers if worker not in gone]
        for worker in live:
            if run.sent(worker, orders.Retire):
                gone.add(worker)
                run.exit(worker)
        busy = [w for w in live if w not in gone and (not started[w] or len(run.sent(w, orders.Run)) > started[w])]
        tests = [run.start(worker) for worker in busy]
        for worker, test in zip(busy, tests, strict=True):
            started[worker] += 1
            run.hear(worker, messages.Asking(run.now))
            verdict = Verdict(test, outcome_of(test, tests), seconds=seconds)
            run.hear(worker, messages.Finished(verdict))
            run.hear(REPORTER, *[messages.Replayed()] * run.dispatcher._tests.failures_to_replay)
        steps += [tests] * bool(tests)
        run.tick(1)
    return steps


def clashing(_test, together):
    return Outcome.FAILED if len(together) > 1 else Outcome.PASSED


def test_retries_come_last_and_one_at_a_time():
    run = PretendRun(retries=1)
    run.collect(listing("a", "b"))
    assert play(run, clashing) == [["a", "b"], ["a"], ["b"]]
    assert {(each.flaky, each.fails_only_in_parallel, each.remedy) for each in run.verdicts.values()} == {
        (True, True, "--workers 1")
    }


def test_a_few_failures_are_rechecked_alone_and_stay_failures():
    run = PretendRun(workers=4, settings=Settings(rechecks=2))
    run.collect(listing("a", "b", "c", "d"))
    assert [len(step) for step in play(run, clashing)] == [4, 1, 1]
    assert {each.outcome for each in run.verdicts.values()} == {Outcome.FAILED}
    assert sum(each.fails_only_in_parallel for each in run.verdicts.values()) == 2
    assert len(run.sent(REPORTER, orders.ReplayTest)) == 4


def test_what_fails_alone_too_is_rechecked_after_the_earlier_tests_of_its_file():
    run = PretendRun()
    run.collect(tuple(each._replace(file="test_a.py") for each in listing("writes", "reads")))
    reading = iter([Outcome.FAILED, Outcome.FAILED, Outcome.PASSED])
    steps = play(run, lambda test, _: next(reading) if test == "reads" else Outcome.PASSED)
    assert steps[1:] == [["reads"], ["writes"], ["reads"]]
    (failure,) = (each for each in run.verdicts.values() if each.outcome is Outcome.FAILED)
    assert [(each.how, each.outcome.value) for each in failure.rechecks] == [
        ("alone", "failed"),
        ("in order", "passed"),
    ]
    assert failure.remedy == "--isolate file"


@pytest.mark.parametrize(("flags", "seconds"), [({"settings": Settings(rechecks=0)}, 0), ({}, 61), ({"workers": 1}, 0)])
def test_no_recheck_where_it_is_unwanted_dear_or_pointless(flags, seconds):
    run = PretendRun(**flags)
    run.collect(listing("a", "b"))
    assert sum(play(run, lambda *_: Outcome.FAILED, seconds), []) == ["a", "b"]  # noqa: RUF017


CLASH = """
    import pytest
    from signal_box import *
    def test_holder():
        tell("held")
        wait_for("tried")
    def test_clash():
        wait_for("held")
        before = told("tried")
        tell("tried")
        assert before
    def test_broken(): assert False
"""


def test_a_failure_only_in_parallel_is_named_with_a_flag_and_keeps_the_exit_code(project):
    project.write(test_a=CLASH)
    line = "fails only in parallel: test_a.py::test_clash: it passed when it ran alone. Try --workers 1."
    run = project.run("--workers", "2").expect(1, line, "2 failed, 1 passed")
    assert [name for name, test in run.tests.items() if test["fails_only_in_parallel"]] == ["test_clash"]
    assert run.tests["test_clash"]["rechecks"] == [{"how": "alone", "outcome": "passed", "message": ""}]
    assert all("Fails only in parallel" in (run.out / name).read_text() for name in ("summary.md", "report.html"))


def test_with_x_a_failure_is_retried_before_the_rest_runs(project):
    project.write(test_a="from signal_box import *\ndef test_a(): log('a'); assert False\ndef test_b(): log('b')")
    run = project.run("--workers", "1", "--retries", "1", "--", "-x").expect(1)
    assert (project.log, run.outcomes) == (["a", "a"], {"test_a": "failed", "test_b": "not-run"})


def test_a_failure_that_skips_under_rerun_failed_is_not_green(project):
    project.write(test_a="import pytest, signal_box\ndef test_a(): signal_box.told('busy') and pytest.skip(); 1 / 0")
    project.run().expect(1)
    project.tell("busy")
    project.run("--rerun-failed", RESULTS).expect(5, "1 test that had failed skipped this time")


def test_rerun_failed_finds_a_test_behind_a_link(project):
    project.write({"common/checks.py": "def test_a(): assert False"})
    (project.root / "test_link.py").symlink_to("common/checks.py")
    project.run().expect(1)
    assert project.run("--rerun-failed", RESULTS).expect(1).outcomes == {"test_a": "failed"}
