"""Measuring what each test and its child processes use of the host's cores and memory."""

import json
import sys

import pytest

from kernlane._model.results import Outcome, Span, Verdict
from kernlane._model.units import MIB
from kernlane._os import host
from kernlane._os.footprint import Footprint
from kernlane._runner.controller.host_use import HostUse
from kernlane._runner.worker import oom

WORKER, CHILD = 1, 2


def figures(*surveys, before=(), threads=1, **verdict):
    """The surveys are a second apart, and the worker held 100 bytes as the test began."""
    use, before = HostUse(resident=100), dict(before)
    for now, processes in enumerate(surveys):
        use.surveyed(processes, before, WORKER, threads, now)
        before = processes
    return use.figures(Verdict("a", Outcome.PASSED, **verdict))


def test_the_threads_that_kernlane_allows_count_as_one_core():
    assert figures(*[{WORKER: Footprint(8, 100), CHILD: Footprint(5, 0)}] * 3, threads=8).cores == 2


@pytest.mark.parametrize(("spans", "seconds"), [([(2.5, 5.5)], 3), ([(2.5, 2.6)], 3)], ids=["all", "cut short"])
def test_the_time_of_compiling_is_left_out(spans, seconds):
    surveys = [{WORKER: Footprint(1, 110)}] * 3 + [{WORKER: Footprint(16, 900)}] * 3
    compiling = tuple(Span("compiling", *span) for span in spans)
    assert figures(*surveys, spans=compiling, compile_seconds=seconds) == (1, 10, 0)


def test_a_process_that_an_earlier_test_left_counts_only_as_far_as_it_grows():
    assert figures({WORKER: Footprint(0, 100), CHILD: Footprint(0, 530)}, before={CHILD: Footprint(0, 500)}).peak == 30


def test_a_childs_peak_between_two_surveys_counts_once():
    fallen = Footprint(0, 10, high_water=500, fallen=490)
    surveys = [{CHILD: Footprint(0, 10, 10)}, {CHILD: fallen}, {CHILD: fallen, 3: Footprint(0, 300, 300)}]
    assert figures(*surveys).peak == 500


@pytest.mark.parametrize(
    ("message", "kills", "explains"),
    [
        ("CalledProcessError: Command 'x' died with <Signals.SIGKILL: 9>.", 1, True),
        ("ProcessExitedException: process 0 terminated with signal SIGKILL", 1, True),
        ("assert -9 == 0", 1, True),
        ("Command 'x' returned non-zero exit status 137.", 1, True),
        ("assert -9 == 0", 0, False),
        ("assert 0.137 < 1e-9", 1, False),
    ],
)
def test_a_failure_is_the_oom_killers_only_if_it_ran_and_the_message_fits(monkeypatch, message, kills, explains):
    monkeypatch.setattr(oom, "oom_kills", iter([5, 5 + kills]).__next__)
    assert oom.OomKills().explain(Verdict("a", Outcome.FAILED, message)) is explains


# Real processes. Each child says when it is ready, and the test then keeps it for long enough to be surveyed.

SUITE = """
    import mmap, multiprocessing, os, signal, subprocess, sys, time
    import pytest

    MIB = 2**20
    SPIN = "print(flush=True)\\nwhile True: pass"
    HOLD = "import time; held = b'x' * 200 * 2**20; print(flush=True); time.sleep(600)"
    SPIKE = "import time; b'x' * int('300') * 2**20; print(flush=True); time.sleep(600)"

    def keep(count, code, *before, program=sys.executable):
        command = [*before, program, "-S", "-c", f"import os; print(os.getpid(), end='')\\n{code}"]
        children = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)]
        pids = [int(child.stdout.readline()) for child in children]
        time.sleep(2)
        for pid, child in zip(pids, children):
            os.kill(pid, signal.SIGKILL)
            child.communicate()

    def stay(ready, shared=None):
        if shared:
            shared[::4096]
        own = b"x" * 20 * MIB
        ready.release()
        time.sleep(600)

    def keep_forks(*args):
        context = multiprocessing.get_context("fork")
        ready = context.Semaphore(0)
        forks = [context.Process(target=stay, args=(ready, *args)) for _ in range(3)]
        for fork in forks:
            fork.start()
            ready.acquire()
        time.sleep(2)
        for fork in forks:
            fork.kill()
            fork.join()

    @pytest.fixture(scope="module")
    def table(): return b"x" * 200 * MIB

    def test_empty(): pass
    def test_sleeps(): time.sleep(2)
    def test_ranks(): keep(6, SPIN)
    def test_daemons(): keep(6, SPIN, "setsid", "--fork")
    def test_compilers(): keep(6, SPIN, program="./ptxas")
    def test_helpers(): keep(6, SPIN, "nice", "-n", "19")
    def test_children(): keep(2, HOLD)
    def test_brief_child(): subprocess.run([sys.executable, "-S", "-c", "b'x' * int('600') * 2**20"])
    def test_childs_spike(): keep(1, SPIKE)
    def test_spike(): assert len(b"x" * 300 * MIB)
    def test_forks():
        held = b"x" * 300 * MIB
        keep_forks()
    def test_shared_memory():
        with mmap.mmap(-1, 200 * MIB) as shared:
            shared[::4096] = b"x" * (200 * MIB // 4096)
            keep_forks(shared)
    def test_fixture(table): pass
    def test_fixture_again(table): pass
"""


@pytest.fixture(scope="module")
def measured(module_project):
    module_project.write(test_a=SUITE)
    (module_project.root / "ptxas").symlink_to(sys.executable)
    module_project.env["OMP_NUM_THREADS"] = "1"
    return module_project.run("--workers", "1").expect(0).tests


@pytest.mark.parametrize(
    ("test", "least", "most"),
    [("sleeps", 0, 0.5), ("ranks", 3, 7), ("daemons", 3, 7), ("compilers", 0, 1.4), ("helpers", 0, 1.4)],
)
def test_cores_are_what_a_test_wants_and_not_what_it_gets(measured, test, least, most):
    assert least <= measured[f"test_{test}"]["cores"] <= most


@pytest.mark.parametrize(
    ("test", "peak", "kept"),
    [
        ("empty", 0, 0),
        ("spike", 300, 0),
        ("childs_spike", 300, 0),
        ("children", 400, 0),
        ("forks", 360, 0),
        ("shared_memory", 260, 0),
        ("fixture", 200, 200),
        ("fixture_again", 0, 0),
    ],
)
def test_each_page_counts_once_however_brief_the_peak(measured, test, peak, kept):
    entry = measured[f"test_{test}"]
    assert (entry["peak_host_memory"] / MIB, entry["kept_host_memory"] / MIB) == pytest.approx((peak, kept), abs=40)


def test_a_child_that_ends_at_its_peak_counts(measured):
    assert 500 < measured["test_brief_child"]["peak_host_memory"] / MIB < 640


# Two cases that fail if they meet. Each holds a lock for as long as its children spin.
APART = """
    import fcntl, os, subprocess, sys, time, pytest
    @pytest.mark.parametrize("case", range(2))
    def test_it(case):
        with open("lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            children = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range({children})]
            time.sleep(2)
            for child in children:
                child.kill()
                child.wait()
"""


@pytest.mark.skipif(host.cpu_count() > 16, reason="filling so many cores would hold up the other tests")
def test_what_shards_have_measured_keeps_wide_tests_apart_after_a_merge(project):
    project.write(test_a=APART.format(children=2 * host.cpu_count()))
    project.commit()
    for shard in (1, 2):
        project.run("--shard", f"{shard}/2", "--out", f"out{shard}", "--workers", "1").expect(0)
    project.kernlane("merge", "out1", "out2", "--out", "out").expect(0)
    run = project.run("--workers", "2").expect(0, "2 passed")
    assert " s for cores: it uses " in (run.out / "run.log").read_text()


@pytest.mark.parametrize("share", [0.6, 5])
def test_tests_whose_peaks_do_not_fit_run_one_at_a_time(project, share):
    project.write(test_a=APART.format(children=0))
    entry = {"seconds": 5, "host_memory": int(share * host.memory_available())}
    history = {"version": 1, "models": {"CPU": {"full": {"test_a.py::test_it[0]": entry}}}}
    project.write({".kernlane/history.json": json.dumps(history)})
    run = project.run("--workers", "2").expect(0, "2 passed")
    assert " s for host memory: it needs " in (run.out / "run.log").read_text()


def test_a_test_whose_child_the_oom_killer_took_is_rerun_alone(project):
    project.write(
        conftest="""
        from kernlane._runner.worker import oom
        from signal_box import told
        oom.oom_kills = lambda: int(bool(told("killed")))
        """,
        test_a="""
        import subprocess
        from signal_box import *
        def test_victim():
            if not told("killed"):
                wait_for("neighbour")
                tell("killed")
                subprocess.run("kill -9 $$", shell=True, check=True)
        """,
        test_b="from signal_box import *\ndef test_neighbour(): tell('neighbour'); wait_for('killed')",
    )
    entry = project.run("--workers", "2").expect(0, "2 passed").tests["test_victim"]
    assert (entry["reran_alone"], entry["flaky"], len(entry["attempts"])) == (True, False, 1)
