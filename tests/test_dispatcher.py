"""Tests, timeouts, reruns and endings, as the dispatcher decides them. No process runs, and no time passes."""

import signal

import pytest

from kernlane._devices.claims import Claim, State
from kernlane._devices.device import Need
from kernlane._jits.warm_cache import WarmCache
from kernlane._model.causes import Cause
from kernlane._model.results import Outcome, Verdict
from kernlane._runner.controller import events
from kernlane._runner.controller.dispatcher import HEEDING_SECONDS, TEARDOWN_SECONDS, Resources
from kernlane._runner.protocol import messages, orders
from pretend_run import GPU, REPORTER, PretendRun, listing


def collected(*tests, **options):
    run = PretendRun(**options)
    run.collect(listing(*tests))
    return run


def test_a_whole_run():
    run = collected("a", "b", workers=1)
    [worker] = run.workers
    assert [run.run_test(worker), run.run_test(worker)] == ["a", "b"]
    assert [order.key.id for order in run.sent(REPORTER, orders.ReplayTest)] == ["a", "b"]
    assert run.sent(worker, orders.Retire)
    assert not run.sent(REPORTER, orders.Finish), "the suite's last hooks come after every worker has gone"
    run.exit(worker)
    assert run.sent(REPORTER, orders.Finish) == [orders.Finish(None)]
    run.hear(REPORTER, messages.Leaving())
    run.exit(REPORTER)
    assert run.dispatcher.is_over
    assert (run.stops, run.notes, run.dispatcher.claims()) == ([], "", {})


@pytest.mark.parametrize(("outcome", "is_over"), [(Outcome.PASSED, True), (Outcome.FAILED, False)])
def test_the_summary_does_not_wait_for_a_context_to_be_freed_but_a_retry_does(outcome, is_over):
    run = collected("a", retries=1)
    run.run_test(worker := run.workers[0], outcome)
    run.hear(worker, messages.Output({}), messages.Leaving())
    assert (bool(run.sent(REPORTER, orders.Finish)), run.workers) == (is_over, [worker])
    assert run.sent(REPORTER, orders.Gone) == [orders.Gone(worker, {}, None)]


def test_a_worker_goes_on_under_the_lease_that_it_holds_with_no_look_at_the_ledger():
    run = collected("a", "b", workers=1)
    run.start(worker := run.workers[0])
    run.event(events.Heard(worker, messages.Asking(run.now)))
    assert ([order.test for order in run.sent(worker, orders.Run)], run.dispatcher.has_news) == (["a", "b"], False)


@pytest.mark.parametrize(
    ("need", "others"), [(Need(memory=1), []), (Need(), [Claim(("cpu-0",), State.WAITING, 1e9, extra=1)])]
)
def test_but_not_if_it_needs_more_or_another_run_waits(need, others):
    run = PretendRun(workers=1, others=others)
    run.collect(listing("a", b=need))
    run.start(worker := run.workers[0])
    run.event(events.Heard(worker, messages.Asking(run.now)))
    assert (len(run.sent(worker, orders.Run)), run.dispatcher.has_news) == (1, True)


def test_a_test_too_quick_for_a_look_at_the_device_is_still_known_to_have_shared_it():
    run = collected("a", "b", workers=1, others=[Claim(("cpu-0",), State.BUSY, 0.0)])
    run.start(worker := run.workers[0])
    for message in (
        messages.Asking(run.now),
        messages.Finished(Verdict("a", Outcome.PASSED)),
        messages.Started(("b.py", 1, "b"), 600),
        messages.Finished(Verdict("b", Outcome.FAILED), Cause.OUT_OF_MEMORY),
    ):
        run.event(events.Heard(worker, message))
    run.others.clear()
    run.tick()
    assert [order.test for order in run.sent(worker, orders.Run)] == ["a", "b", "b"]


def test_a_hang_gets_its_stack_and_then_the_kill():
    run = collected("hangs", "next", workers=1)
    run.start(worker := run.workers[0], limit=5)
    run.tick(4.9)
    assert not run.done(events.Dump)
    run.tick(0.2)
    assert (run.done(events.Dump), run.signals(worker)) == ([events.Dump(worker)], [])
    run.finish(worker, "hangs")
    run.dumped(worker, "in spin")
    assert run.signals(worker) == [signal.SIGKILL]
    run.exit(worker, -9)
    assert run.verdicts["hangs"].outcome is Outcome.TIMEOUT, "a word that comes too late changes nothing"
    assert run.verdicts["hangs"].message == "The test took over 5 s, and was killed\n\nin spin"


def test_what_was_said_in_time_counts_however_late_the_controller_is():
    run = collected("a", workers=1)
    run.start(run.workers[0], limit=5)
    run.event(events.Tick(heard_until=run.now + 4, wall_time=run.now + 60))
    assert not run.done(events.Dump)


def test_waiting_for_the_device_stops_the_clock():
    run = PretendRun()
    run.collect(listing(kernel=Need(memory=60, deferred=True)))
    run.start(worker := run.workers[0], limit=5)
    run.others.append(Claim(("cpu-0",), State.BUSY, 0.0, extra=60))
    run.hear(worker, messages.Acquiring(run.now))
    run.tick(1000)
    assert not run.sent(worker, orders.Grant) + run.done(events.Dump)
    assert "waiting for" in run.sent(REPORTER, orders.Say)[0].line
    run.others.clear()
    run.tick()
    run.tick(4)
    assert (len(run.sent(worker, orders.Grant)), run.done(events.Dump)) == (1, [])
    run.finish(worker, "kernel")
    assert run.verdicts["kernel"].wait_seconds == 1000


def test_a_crash_is_charged_to_its_test_and_the_next_test_goes_to_a_new_worker():
    run = collected("dies", "next", workers=1)
    run.start(first := run.workers[0])
    run.hear(first, messages.Asking(run.now))
    run.exit(first, -signal.SIGSEGV, stderr="last words")
    run.hear(REPORTER, messages.Replayed())
    assert run.verdicts["dies"].outcome is Outcome.CRASHED
    assert "SIGSEGV" in run.verdicts["dies"].headline
    assert "last words" in run.verdicts["dies"].output
    assert run.run_test(run.workers[1]) == "next"
    assert [spawn.setup.env["PYTEST_XDIST_WORKER"] for spawn in run.spawned()] == ["gw0", "gw0"]


def test_a_retry_is_a_fork_and_keeps_the_first_attempt():
    run = collected("a", retries=1)
    run.run_test(run.workers[0], Outcome.FAILED)
    assert run.verdicts["a"].outcome is Outcome.FAILED, "it stands if the retry never runs"
    assert not run.sent(REPORTER, orders.ReplayTest)
    run.exit(run.workers[0])
    run.tick()
    run.run_test(run.workers[1])
    assert (run.verdicts["a"].flaky, len(run.verdicts["a"].attempts)) == (True, 1)
    assert [spawn.parent for spawn in run.spawned()] == [REPORTER, REPORTER]


@pytest.mark.parametrize(
    ("cause", "shared", "again"),
    [(Cause.OUT_OF_MEMORY, True, True), (Cause.OUT_OF_MEMORY, False, False), (Cause.OTHER, True, False)],
)
def test_only_a_lack_of_memory_on_a_shared_device_is_rerun_alone(cause, shared, again):
    run = collected("a", others=[Claim(("cpu-0",), State.BUSY, 0.0)] * shared)
    run.run_test(run.workers[0], Outcome.FAILED, cause=cause)
    assert run.verdicts["a"].reran_alone is again
    assert [claim.exclusive for claim in run.dispatcher.queue()] == [True] * again


@pytest.mark.parametrize(
    ("report", "again"),
    [
        ({"status": -signal.SIGKILL, "oom_killed": True}, True),
        ({"status": -signal.SIGABRT, "stderr": "terminate called after\n  what():  CUDA out of memory"}, True),
        ({"status": -signal.SIGABRT, "stderr": "RuntimeError: CUDA out of memory"}, False),
        ({"status": -signal.SIGKILL}, False),
    ],
)
def test_a_death_for_want_of_memory_counts_too(report, again):
    run = collected("a", others=[Claim(("cpu-0",), State.BUSY, 0.0)])
    run.start(run.workers[0])
    run.exit(run.workers[0], **report)
    assert run.verdicts["a"].reran_alone is again


def test_nothing_starts_after_a_failure_until_pytest_has_had_its_say():
    run = collected("a", "b", workers=1)
    run.finish(worker := run.workers[0], run.start(worker), Outcome.FAILED, replayed=False)
    assert len(run.sent(worker, orders.Run)) == 1
    run.hear(REPORTER, messages.Enough(), messages.Replayed())
    assert (len(run.sent(worker, orders.Run)), len(run.sent(worker, orders.Retire))) == (1, 1)


def test_a_broken_device_excuses_its_test_and_ends_a_run_that_has_no_other():
    run = collected("a", devices=(GPU,))
    run.run_test(run.workers[0], Outcome.FAILED, retiring=True, broken_device=(GPU, "ECC"))
    assert not run.verdicts
    assert "fails every fresh process: ECC" in run.notes
    assert run.stops[0][0] == 11


@pytest.mark.parametrize(("status", "stops"), [(-signal.SIGABRT, [1]), (-signal.SIGKILL, []), (0, [])])
def test_a_death_after_the_last_test_blames_no_test(status, stops):
    run = collected("a")
    run.run_test(run.workers[0])
    run.exit(run.workers[0], status)
    assert run.verdicts["a"].outcome is Outcome.PASSED
    assert [code for code, _ in run.stops] == stops


def test_workers_that_never_start_end_the_run():
    run = collected("a")
    while not run.stops:
        assert len(run.workers) <= 10
        run.exit(run.workers[-1], 1)
    assert "workers can't start" in run.stops[0][1]
    assert run.sent(REPORTER, orders.Finish)


def test_at_the_time_limit_a_running_test_gets_a_verdict_with_its_stack():
    run = collected("a", "b", workers=1)
    run.start(worker := run.workers[0])
    run.event(events.Interrupted(out_of_time=True))
    assert run.signals(worker) == [], "a teardown would change the stack and take the output away"
    run.dumped(worker, "in spin")
    assert run.verdicts["a"].message == "The test was still running when the time limit ran out\n\nin spin"
    assert (list(run.verdicts), run.signals(worker)) == (["a"], [signal.SIGINT])


@pytest.mark.parametrize("heeds", [False, True])
def test_a_cancel_waits_only_for_a_worker_that_is_tearing_down(heeds):
    run = collected("a")
    run.start(worker := run.workers[0])
    run.event(events.Interrupted(out_of_time=False))
    run.hear(worker, *[messages.Stopping(2, "KeyboardInterrupt")] * heeds)
    run.tick(HEEDING_SECONDS + 0.1)
    assert (signal.SIGKILL in run.signals(worker)) is not heeds
    run.tick(TEARDOWN_SECONDS)
    assert run.signals(worker) == [signal.SIGINT, signal.SIGKILL]
    assert run.sent(REPORTER, orders.Finish) == [orders.Finish("cancelled")], "without waiting for the driver"
    assert (run.verdicts, run.stops) == ({}, [])


def test_a_cancelled_runs_summary_does_not_wait_for_a_context_to_be_freed():
    run = collected("a")
    run.start(worker := run.workers[0])
    run.event(events.Interrupted(out_of_time=False))
    run.hear(worker, messages.Stopping(2, "KeyboardInterrupt"))
    assert not run.sent(REPORTER, orders.Finish)
    run.hear(worker, messages.Leaving())
    assert (run.sent(REPORTER, orders.Finish), run.dispatcher.is_over) == ([orders.Finish("cancelled")], False)


def test_the_loss_of_the_reporter_ends_the_run_and_is_never_green():
    run = collected("a")
    run.start(run.workers[0])
    run.exit(REPORTER, 0)
    assert run.stops == [(3, "pytest exited with code 0 before it had finished")]
    assert run.signals(run.workers[0]) == [signal.SIGINT]


@pytest.fixture
def precompiling(tmp_path):
    run = PretendRun(devices=(GPU,), resources=Resources(precompiling=(1, WarmCache(tmp_path, (), {}))))
    run.collect(listing("a", "b"))
    return run


def test_a_test_gets_its_device_once_it_is_precompiled_and_has_no_verdict_from_that(precompiling):
    run, [collector] = precompiling, precompiling.spawned(orders.Collector)
    assert (collector.setup.role.standin.name, run.dispatcher.claims()) == ("H100", {})
    run.hear(collector.setup.number, messages.Ready())
    assert run.run_test(run.workers[0], Outcome.FAILED) == "a"
    assert not run.verdicts
    assert [claim.label for claim in run.dispatcher.claims().values()] == ["a"]
    run.run_test(run.workers[1])
    assert run.sent(run.workers[1], orders.Run)[0].threads == 1, "the cores are still precompiling"
    assert run.verdicts["a"].spans[0].kind == "ahead"


def test_a_suite_that_cannot_be_collected_on_the_stand_in_still_runs(precompiling):
    run = precompiling
    for _ in range(3):
        run.exit(run.spawned(orders.Collector)[-1].setup.number, 4)
    run.tick()
    assert "the remaining tests are not compiled ahead" in run.notes
    assert (len(run.spawned(orders.Collector)), run.stops) == (3, [])
    assert run.run_test(run.workers[0]) == "a"
    assert run.verdicts["a"].outcome is Outcome.PASSED
