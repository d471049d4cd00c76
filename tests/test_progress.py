"""What a run shows while it goes on, and the timeline and advice that it leaves."""

import os
import pty
import subprocess
import sys

import pytest

from harness import eventually, every_runner
from kernlane._model.results import Key, Origin, Outcome, Results, Span, Verdict
from kernlane._reports.advice import advise
from kernlane._runner.reporter.progress import describe_progress
from kernlane._state.history import HistoryEntry
from kernlane._state.journal import Journal, JournalReader, JournalState

WAITS = "from signal_box import *\ndef test_a(): pass\ndef test_b(): wait_for('go')"


def test_the_time_left_goes_by_the_history():
    account = JournalState([Key("a"), Key("b"), Key("c")], {Key("b")}, {Key("a"): Verdict("a", Outcome.FAILED)})
    past = {"a": HistoryEntry(10, 0), "b": HistoryEntry(50, 0)}
    assert describe_progress(account, past, 20) == "1 of 3 done in 20 s, 1 failed, about 2 min 40 s left, running b"
    assert describe_progress(JournalState(), past, 3700) == "collecting for 1 h 1 min"


def test_an_event_that_is_half_written_is_read_once_it_is_whole(tmp_path):
    Journal(path := tmp_path / "journal").started(Key("a"))
    reader = JournalReader(path)
    with path.open("ab", buffering=0) as file:
        file.write(b'\n["started", [["b",')
        assert reader.catch_up().running.keys() == {Key("a")}
        file.write(b" null], 1.0]]")
    assert reader.catch_up().running.keys() == {Key("a"), Key("b")}


def test_a_terminal_has_a_live_line(project):
    project.write(test_a=WAITS)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "kernlane", "run", "--workers", "1"]
    env = {**project.env, "TERM": "xterm"}
    project.started.append(subprocess.Popen(command, cwd=project.root, env=env, stdout=theirs, stderr=theirs))
    os.close(theirs)
    seen = b""
    while b"left, running test_a.py::test_b" not in seen:
        seen += os.read(ours, 4096)
    project.tell("go")
    while b"reports are in" not in seen:
        seen += os.read(ours, 4096)
    os.close(ours)
    assert b"1 of 2 done" in seen
    assert b"\x1b[J" in seen.rpartition(b"\x1b8")[2], "the last status line was left on the screen"


@pytest.mark.parametrize("runner", ["pool", "xdist"])
def test_a_log_stays_plain_and_shows_a_sign_of_life(project, runner):
    project.write(
        test_a=WAITS, conftest="from kernlane._runner.reporter import progress\nprogress.SIGN_OF_LIFE_SECONDS = 0.1"
    )
    started = project.start("run", "--workers", "1", "--runner", runner)
    eventually(lambda: "\nkernlane: 1 of 2 done" in started.output)
    project.tell("go")
    assert not {"\x1b", "\r"} & set(started.finish().expect(0).output)


@every_runner
def test_each_test_has_its_place_in_the_timeline(project, runner):
    project.write(test_a="import subprocess\ndef test_a(): subprocess.run(['cc', '--version'])")
    run = project.run(*runner).expect(0)
    spans = {kind: (start, end, worker) for kind, start, end, worker in run.tests["test_a"]["spans"]}
    assert spans["holding"] == spans["running"]
    assert (
        0
        < spans["running"][0]
        <= spans["compiling"][0]
        <= spans["compiling"][1]
        <= spans["running"][1]
        <= run.results["seconds"]
    )
    assert spans["running"][2]


def test_advice_comes_from_the_figures():
    def advice(*spans, flags=None, size="full", **figures):
        test = Verdict("t", Outcome.PASSED, seconds=100, spans=tuple(Span(*span) for span in spans), **figures)
        origin = Origin(None, "", {}, "GPU", flags or {})
        return " ".join(advise(Results(0, (test,), seconds=100, size=size, origin=origin)))

    assert advice(("holding", 0, 100), held_seconds=100) == ""
    held_for_a_reference = ("holding", 0, 100), ("reference", 0, 81)
    assert "Only the pool" in advice(*held_for_a_reference, held_seconds=100, flags={"runner": "xdist"})
    assert "Only the pool" not in advice(*held_for_a_reference, held_seconds=100)
    assert "81% of test time. Use --size small" in advice(reference_seconds=81)
    assert "--size" not in advice(reference_seconds=81, size="small")
    compiling = ("holding", 0, 100), ("compiling", 0, 50)
    assert (
        advice(*compiling, held_seconds=100)
        == "Compiling took 50% of device time. Keep the kernel caches between runs."
    )
    assert "Use --compile-ahead" in advice(*compiling, held_seconds=100, wait_seconds=20)
    assert "waited 70 s" in advice(wait_seconds=70)


@pytest.mark.parametrize(
    ("reason", "is_advised"),
    [
        ("needs >=2 CUDA devices", True),
        ("requires two Hopper GPUs", True),
        ("Multi-GPU only", True),
        ("bfloat16 is not supported on this GPU", False),
        ("for compute capability 8.6 devices", False),
    ],
)
def test_a_skip_for_want_of_devices_is_advised_where_the_run_has_several(reason, is_advised):
    def advice(has, leased):
        test = Verdict("t", Outcome.SKIPPED, reason, devices=leased)
        return " ".join(advise(Results(0, (test,), devices=has)))

    assert ("count=2" in advice(has=("a", "b"), leased=("a",))) is is_advised
    assert advice(has=("a",), leased=("a",)) == advice(has=("a", "b"), leased=("a", "b")) == ""


def test_the_advice_on_such_skips_is_printed(project):
    project.write(
        test_ranks="""
        import pytest
        @pytest.mark.skipif(True, reason="needs 2 GPUs")
        def test_plain(): pass
        @pytest.mark.kernlane(count=2)
        @pytest.mark.skipif(True, reason="needs 4 GPUs")
        def test_marked(): pass
        def test_other(): pass
        """
    )
    run = project.run("--devices", "cpu:2x1GiB")
    assert "advice: 1 test skipped for want of several devices, and this run has 2." in run.output
