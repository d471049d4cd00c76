"""What a user of pytest types without thinking, and the last lines of a run."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kernlane._cli.parser import parse_run
from kernlane._commands.run.findings import annotated
from kernlane._model.request import RunRequest
from kernlane._model.results import Outcome, Results, Span, Verdict
from kernlane._reports.terminal import print_summary
from kernlane._state.history import HistoryEntry
from kernlane._state.journal import JournalState


@pytest.mark.parametrize(
    ("words", "for_pytest"),
    [
        (["-k", "a and b", "tests", "-m", "slow"], ("-k", "a and b", "-m", "slow")),
        (["-xvvs", "tests"], ("-x", "-v", "-v", "-s")),
        (
            ["tests", "-q", "--lf", "--pdb", "-kfast", "--", "--tb=short"],
            ("--tb=short", "-q", "--lf", "--pdb", "-k", "fast"),
        ),
    ],
)
def test_pytests_flags_need_no_dashes(words, for_pytest):
    request = parse_run(words)
    assert (request.paths, request.pytest_args) == (("tests",), for_pytest)


def test_pdb_picks_one_process_and_a_breakpoint_in_a_worker_says_so(project):
    project.write(test_a="def test_stops():\n    secret = 41\n    breakpoint()\ndef test_after(): print('captured')")
    run = project.run().expect(1, "Run this test with --pdb", "1 passed")
    assert "captured" not in run.output
    command = [sys.executable, "-m", "kernlane", "run", "--pdb", "-k", "stops", "--timeout", "9"]
    done = subprocess.run(
        command, cwd=project.root, env=project.env, input="p secret + 1\nc\n", capture_output=True, text=True
    )
    assert (done.returncode, "(Pdb) 42" in done.stdout) == (0, True), done.stdout + done.stderr


def test_rerun_failed_alone_means_the_last_run(project):
    project.write(test_a="def test_good(): pass\ndef test_bad(): assert False")
    project.run("--rerun-failed").expect(4, "there is no last run")
    project.run("--out", "elsewhere").expect(1)
    assert list(project.run("--rerun-failed", "-x").expect(1).tests) == ["test_bad"]


def test_inv_test_runs_the_tests_and_device_test_points_to_it(project):
    project.write(tasks="from kernlane.tasks import namespace", test_a="def test_a(): pass\ndef test_b(): assert 0")
    project.start_module("invoke", "device-test").finish().expect(4, "Use `inv test`")
    project.start_module("invoke", "test", "--paths", "test_a.py").finish().expect(1, "1 failed, 1 passed")
    project.start_module("invoke", "test", "--rerun-failed").finish().expect(1, "kernlane: 1 failed in")
    project.start_module("invoke", "test", "-x", "-k", "not test_b").finish().expect(0, "kernlane: 1 passed in")


def last_lines(capsys, tmp_path, *tests, code=1):
    print_summary(Results(code, tests, seconds=5), tmp_path)
    return [line.removeprefix("kernlane: ") for line in capsys.readouterr().out.splitlines()]


def failure(name, message, outcome=Outcome.FAILED):
    return Verdict(name, outcome, message, command=f"run {name}")


def test_a_green_run_ends_in_two_lines_with_no_zeros(capsys, tmp_path):
    test = Verdict("a", Outcome.PASSED, seconds=3, held_seconds=3, spans=(Span("running", 2, 5, "gw0"),))
    time, counts = last_lines(capsys, tmp_path, test, code=0)
    assert (time, counts.partition(";")[0]) == ("time: 2.0 s start-up, 3.0 s running", "1 passed in 5.0 s")


def test_a_red_run_ends_with_what_to_look_at_first(capsys, tmp_path):
    alike = [failure(f"b{n}", f"ValueError: size {n}") for n in range(30)]
    lines = last_lines(capsys, tmp_path, failure("a", "KeyError: x"), *alike)
    assert lines[-3:-1] == [
        "look first at b0: ValueError: size 0 (29 more tests failed in this way; 1 other cause is in report.html)",
        "to reproduce: run b0",
    ]
    assert (lines[0], len(lines)) == ("to reproduce: run a", 14)
    assert "look first at c: " in last_lines(capsys, tmp_path, *alike, failure("c", "x", Outcome.ERROR))[-3]


def test_tests_that_were_cut_off_are_told_from_a_hang(capsys, tmp_path):
    def ended(name, seconds):
        return Verdict(name, Outcome.TIMEOUT, "The test was still running", seconds, cut_off=True)

    past = {"usual": HistoryEntry(70, None), "stuck": HistoryEntry(1, None)}
    request = replace(RunRequest(), time_limit=100)
    plan = SimpleNamespace(project=SimpleNamespace(root=tmp_path), request=request, past=past)
    ran = [ended("usual", 60), ended("stuck", 20), ended("new", 2), ended("new_and_long", 80)]
    tests = annotated(ran, JournalState(), plan, 0)
    assert (
        [test.id for test in tests if test.command]
        == [t.id for t in tests if not t.cut_off]
        == ["stuck", "new_and_long"]
    )
    text = "\n".join(last_lines(capsys, tmp_path, *tests))
    assert "the time limit cut off 2 running tests" in text
    assert "look first at stuck: The test was still running. It may hang: it ran for 20 s, and it took 1.0 s" in text


def test_xdist_runs_the_tests_where_a_variable_has_loaded_it(project):
    project.env["PYTEST_PLUGINS"] = "xdist.plugin"
    project.write(test_a="def test_a(worker_id): assert worker_id == 'gw0'")
    project.run("--runner", "xdist", "--workers", "1").expect(0, "1 passed")
