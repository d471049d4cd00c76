"""Which process collects, and where each worker is forked from, as the dispatcher decides it."""

import signal
from dataclasses import replace

import pytest

from kernlane._config.settings import CapabilitySettings, Settings
from kernlane._devices.claims import Claim, State
from kernlane._devices.device import Need
from kernlane._model.causes import Cause
from kernlane._model.results import Outcome, Verdict
from kernlane._model.targets import parse_target
from kernlane._runner.controller import events
from kernlane._runner.controller.dispatcher import TEARDOWN_SECONDS, Resources
from kernlane._runner.protocol import messages, orders
from kernlane._state.collection import LastCollection, read_collection, store_collection
from kernlane._state.history import HistoryEntry
from pretend_run import CPU, GPU, REPORTER, PretendRun, listing

UNFORKABLE = messages.Unforkable("importing a.py starts CUDA", ("a.py",))
TWO_EARLY = Resources(early_workers=lambda: 2)


def test_the_reporter_collects_under_a_lease_and_every_worker_is_its_fork():
    run = PretendRun(others=[Claim(("cpu-0",), State.BUSY, 0.0, exclusive=True)], isolate="test")
    assert not run.sent(REPORTER, orders.Collector), "an import may use the device"
    run.others.clear()
    run.tick(7)
    assert run.sent(REPORTER, orders.Collector)[0].role.lists
    run.collect(listing("a", "b"))
    run.run_test(run.workers[0])
    assert [spawn.parent for spawn in run.done(events.Spawn)] == [REPORTER, REPORTER]
    assert run.verdicts["a"].wait_seconds == pytest.approx(7)


def test_each_view_of_the_devices_has_a_collector_of_its_own():
    run = PretendRun(devices=(GPU, replace(GPU, id="1", key="GPU-1", selector="GPU-1")))
    run.collect(listing(pair=Need(count=2)))
    [collector] = run.spawned(orders.Collector)
    assert (collector.setup.env["CUDA_VISIBLE_DEVICES"], collector.setup.role.lists) == ("GPU-0,GPU-1", False)
    assert not run.workers
    run.hear(collector.setup.number, messages.Ready())
    assert run.spawned()[0].parent == collector.setup.number


def test_each_target_is_listed_before_any_test_runs():
    run = PretendRun(devices=(), compile_only=tuple(map(parse_target, ("sm_80", "sm_90"))))
    run.collect(listing("a"))
    assert not run.done(events.Select) + run.workers
    run.collect(listing("a", "new"), run.spawned(orders.Collector)[0].setup.number)
    assert list(map(str, run.done(events.Select)[0].tests)) == ["a [sm_80]", "a [sm_90]", "new [sm_90]"]


def test_timeouts_keep_running_while_a_template_imports():
    run = PretendRun(devices=(GPU,))
    run.collect(listing("hangs", newer=Need(requires=parse_target("sm_100a"))))
    run.start(run.workers[0], limit=2)
    run.tick(2.1)
    assert run.spawned(orders.Collector)
    assert run.done(events.Dump) == [events.Dump(run.workers[0])]


def test_a_chain_of_imports_may_be_long_but_a_conftest_may_not_hang():
    run = PretendRun(timeout=20)
    for _ in range(5):
        run.tick(19)
        run.hear(REPORTER, messages.Collecting(None))
    assert not run.done(events.Dump)
    run.tick(21)
    run.dumped(REPORTER, "in baton")
    run.exit(REPORTER, -9)
    assert run.stops == [(3, "pytest took over 20 s, and was killed before it had finished\n\nin baton")]
    assert run.dispatcher.is_over


def test_a_file_is_blamed_for_its_second_crash():
    run = PretendRun()
    blamed = []
    for reporter in range(2):
        number = run.spawned(orders.Reporter)[-1].setup.number if reporter else REPORTER
        run.hear(number, messages.Collecting("test_a.py"))
        run.exit(number, -signal.SIGSEGV)
        blamed.append(run.sent(run.spawned(orders.Reporter)[-1].setup.number, orders.Collector)[0].fatal_imports)
    assert blamed == [{}, {"test_a.py": "Importing this, the process was killed by SIGSEGV (Segmentation fault)"}]
    assert not run.stops


def test_a_lost_template_is_replaced():
    run = PretendRun(workers=1)
    run.collect(listing("a"))
    run.event(events.Lost(REPORTER))
    run.exit(run.workers[0], -9)
    run.hear(collector := run.spawned(orders.Collector)[0].setup.number, messages.Ready())
    assert run.spawned()[-1].parent == collector


def test_an_unforkable_reporter_is_replaced_and_workers_start_once_it_has_gone():
    run = PretendRun(resources=TWO_EARLY)
    run.hear(REPORTER, UNFORKABLE, messages.Stopping(2, "KeyboardInterrupt"))
    assert not run.done(events.Spawn)
    run.exit(REPORTER)
    assert run.sent(run.spawned(orders.Reporter)[0].setup.number, orders.LeaveCollecting)
    assert [(spawn.parent, spawn.setup.role.lists) for spawn in run.spawned()] == [(None, True), (None, False)]
    assert "each worker collects for itself, which is slower, since importing a.py starts CUDA" in run.notes
    run.collect(listing("a"), run.workers[0], preloadable=("torch",))
    assert (run.dispatcher.templates.learned, run.stops) == (
        LastCollection(UNFORKABLE.reason, ("torch",), ("a.py",)),
        [],
    )


def test_a_collector_that_stops_the_run_is_not_interrupted_but_has_a_limit():
    run = PretendRun(workers=1)
    run.collect(listing("a"))
    run.event(events.Lost(REPORTER))
    run.exit(run.workers[0], -9)
    run.hear(collector := run.spawned(orders.Collector)[0].setup.number, messages.Stopping(11, "Exit: unfit"))
    assert (run.stops, run.signals(collector)) == ([(11, "Exit: unfit")], [])
    run.tick(TEARDOWN_SECONDS + 0.1)
    assert run.signals(collector) == [signal.SIGKILL]


def test_the_last_runs_finding_starts_them_at_once():
    run = PretendRun(resources=replace(TWO_EARLY, last_collection=LastCollection("it did", ("torch",))))
    [preloader] = run.spawned(orders.Preloader)
    run.hear(preloader.setup.number, messages.Ready())
    assert preloader.setup.preload == ("torch",)
    assert [spawn.parent for spawn in run.spawned()] == [preloader.setup.number] * 2
    assert "since it did" in run.notes


def test_an_error_beside_early_workers_has_the_tests_collected_again_alone():
    run = PretendRun(collect="each", resources=TWO_EARLY)
    run.hear(run.workers[0], messages.Uncollected(error := Verdict("a.py", Outcome.ERROR)), messages.Ready())
    for worker in run.workers:
        assert (len(run.workers), run.verdicts) == (2, {})
        run.exit(worker)
    run.hear(run.workers[2], messages.Uncollected(error), messages.Ready())
    assert (run.verdicts, len(run.workers), run.stops) == ({"a.py": error}, 3, [])


def test_libraries_are_preloaded_for_that_second_listing_while_the_early_workers_leave():
    run = PretendRun(collect="each", resources=TWO_EARLY)
    error, ready = Verdict("a.py", Outcome.ERROR), messages.Ready(listing("b"), preloadable=("torch",))
    run.hear(run.workers[0], messages.Uncollected(error), ready)
    [preloader] = run.spawned(orders.Preloader)
    run.hear(preloader.setup.number, messages.Ready())
    for worker in run.workers:
        assert len(run.workers) == 2
        run.exit(worker)
    assert run.spawned()[2].parent == preloader.setup.number


@pytest.mark.parametrize(("seconds", "at_once"), [(None, 4), (1.0, 1)], ids=["no history", "a history"])
def test_early_workers_take_turns_for_their_contexts_only_where_the_caches_may_be_warm(seconds, at_once):
    tests = listing(*"abcdefgh")
    past = {test.id: HistoryEntry(seconds, 0) for test in tests if seconds}
    run = PretendRun(4, [GPU], resources=Resources(early_workers=lambda: 4), past=past, collect="each")
    for worker in run.workers[1:]:
        run.hear(worker, messages.Ready())
    run.collect(tests, run.workers[0])
    assert sum(bool(run.sent(worker, orders.Run)) for worker in run.workers) == at_once


def test_a_test_that_an_early_worker_lacks_gets_another_worker():
    run = PretendRun(collect="each", resources=TWO_EARLY)
    run.hear(run.workers[1], messages.Ready())
    run.collect(listing("a", "b"), run.workers[0])
    for worker in (1, 2):
        assert not run.verdicts
        test = run.run_test(run.workers[worker], Outcome.ERROR, cause=Cause.NOT_COLLECTED, retiring=True)
        run.exit(run.workers[worker])
    assert run.verdicts[test].outcome is Outcome.ERROR


@pytest.mark.parametrize(
    "options",
    [{"collect": "each"}, {"settings": Settings(collect="each")}, {"devices": (replace(CPU, one_process=True),)}],
    ids=["flag", "setting", "one process"],
)
def test_a_worker_lists_the_tests_where_the_reporter_must_not(options):
    run = PretendRun(**options)
    assert run.sent(REPORTER, orders.LeaveCollecting)
    assert [(spawn.parent, spawn.setup.role.lists) for spawn in run.spawned()] == [(None, True)]
    run.collect(listing("a"), run.workers[0])
    assert run.run_test(run.workers[0]) == "a"


def test_insisting_on_once_where_no_fork_could_work_is_refused():
    run = PretendRun(collect="once", settings=Settings(collect="each"))
    assert run.sent(REPORTER, orders.Collector)[0].insists
    run.hear(REPORTER, UNFORKABLE)
    run.exit(REPORTER)
    assert ([code for code, _ in run.stops], run.dispatcher.is_over) == ([4], True)
    assert "importing a.py starts CUDA" in run.stops[0][1]
    assert not run.workers


def test_a_capabilitys_hook_comes_before_its_workers_collection():
    capabilities = {"hooked": CapabilitySettings({"A": "1"}, "m:f")}
    run = PretendRun(settings=Settings(capabilities=capabilities))
    run.collect(listing(a=Need(capability="hooked")))
    assert [(spawn.parent, spawn.setup.env["A"]) for spawn in run.done(events.Spawn)] == [(None, "1")]


@pytest.mark.parametrize(
    ("values", "by_a_conftest", "preloaded_with"),
    [(["1"], True, ["1"]), (["1", "11"], True, ["1"]), (["1"], False, [])],
)
def test_a_variable_that_came_too_late_for_a_preloaded_module(values, by_a_conftest, preloaded_with):
    run = PretendRun(workers=1, collect="each", settings=Settings(preload=("torch",)))
    for value in values:
        run.hear(run.spawned(orders.Preloader)[-1].setup.number, messages.Ready())
        run.hear(run.workers[-1], messages.PreloadedTooSoon({"TORCH_LOGS": value}, by_a_conftest))
        run.exit(run.workers[-1])
    assert [spawn.setup.env["TORCH_LOGS"] for spawn in run.spawned(orders.Preloader)[1:]] == preloaded_with
    assert (run.spawned()[-1].parent is None) is (values != preloaded_with)
    assert not run.notes


def test_the_finding_is_kept_for_each_choice_of_paths_and_damage_loses_only_the_hint(tmp_path):
    store_collection(tmp_path, ["a"], finding := LastCollection("why", ("torch",)))
    assert (read_collection(tmp_path, ["a"]), read_collection(tmp_path, ["b"])) == (finding, LastCollection())
    (tmp_path / "collection.json").write_text('{"version": 1, "paths": {"a": 3}}')
    assert read_collection(tmp_path, ["a"]) == LastCollection()
