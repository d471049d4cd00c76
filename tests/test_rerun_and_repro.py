"""``--rerun-failed``, ``kernlane repro``, and what a failure says of how to repeat it."""

import copy
import json
import shlex

import pytest

RESULTS = ".kernlane/out/default/results.json"
TESTS = """
    import kernlane, pytest, random
    from signal_box import *

    @pytest.mark.parametrize("name", ["fine", "it's $(broken)"])
    def test_a(name):
        log(f"{name} {kernlane.size()} {random.random()}")
        assert name == "fine" or told("mended")
    @pytest.mark.manual
    def test_manual(): assert told("mended")
    def test_skipped(): pytest.skip()
"""
BROKEN = "test_a[it's $(broken)]"


@pytest.fixture
def project(project):
    project.write(test_a=TESTS)
    project.commit()
    return project


@pytest.fixture(scope="module")
def results_of_a_run(module_project):
    module_project.write(test_a=TESTS)
    module_project.commit()
    return module_project.run().results


def test_rerun_failed_runs_just_those_and_then_nothing(project):
    project.write(test_b="import signal_box\nassert signal_box.told('mended')\ndef test_b(): pass")
    project.run("--manual", "include", "--size", "small").expect(1)
    project.tell("mended")
    run = project.run("--rerun-failed", RESULTS).expect(0, "size small")
    assert run.outcomes == {BROKEN: "passed", "test_manual": "passed", "test_b": "passed"}
    project.run("--rerun-failed", RESULTS).expect(0, "--rerun-failed leaves no test")


def test_rerun_failed_is_never_green_for_tests_that_are_gone_or_never_began(project):
    project.run("--out", "out").expect(1)
    project.write(test_a="def test_other(): pass")
    project.run("--rerun-failed", "out/results.json").expect(5, "names 1 test that can't be found here")
    project.run("--devices", "cuda").expect(11)
    project.run("--rerun-failed", RESULTS).expect(0, "1 passed", "every test runs")


def test_ids_that_start_below_the_projects_root(project):
    project.write({"tests/pytest.ini": "", "tests/test_b.py": "def test_b(): assert False"})
    assert project.run("tests").tests["test_b"]["command"].startswith("kernlane run tests/test_b.py::test_b ")
    project.run("--rerun-failed", RESULTS).expect(1, "1 failed in")


def test_each_failure_has_a_command_that_repeats_it(project):
    run = project.run("--seed", "7", "--size", "small", "--manual", "include")
    command = run.tests[BROKEN]["command"]
    assert (f"to reproduce: {command}" in run.output, command in (run.out / "summary.md").read_text()) == (True, True)
    manual, first = run.tests["test_manual"]["command"], [line for line in project.log if "broken" in line]
    assert project.kernlane(*shlex.split(command)[1:]).outcomes == {BROKEN: "failed"}
    assert {project.log[-1]} == set(first)
    assert project.kernlane(*shlex.split(manual)[1:]).outcomes == {"test_manual": "failed"}


def test_repro_repeats_a_shard_elsewhere_and_says_what_differs(project):
    ci = project.clone("ci")
    ci.env = {**ci.env, "CI": "true"}
    run = ci.run(
        ci.root / "test_a.py", "--seed", "3", "--shard", "2/2", "--out", "out", "--", "-k", "test_a and not skipped"
    )
    results = run.results
    results["origin"]["versions"]["pytest"], results["origin"]["model"] = "1.0", "NVIDIA H100"
    project.commit()
    project.write({"out/ci.json": json.dumps(results)})
    differences = ("the commit was", "pytest was 1.0", "the device was NVIDIA H100, and is CPU")
    project.kernlane("repro", "out/ci.json", "--dry-run").expect(0, "$ kernlane run ./test_a.py", *differences)
    assert project.log == []
    project.kernlane("repro", "out/ci.json", "--workers", "0").expect(run.code)
    assert project.log == ci.log != []


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ({"pytest_args": ["-p", "evil", "-pevil", "--basetemp=precious", "@arguments", "-k", "@arguments"]}, 4),
        ({"pytest_args": ["-o", "addopts=-pevil", "--junitxml", "precious/x", "evil.py"], "out": "precious"}, 1),
        ({"paths": ["../evil.py"]}, 4),
        ({"paths": ["-pevil"]}, 4),
        ({"devices": "cpu; touch signals/evil", "workers": "1 -- -pevil"}, 4),
        ({"dirs": ["../.."]}, 4),
    ],
)
def test_repro_executes_nothing_from_the_file(project, results_of_a_run, flags, code):
    results = copy.deepcopy(results_of_a_run)
    results["origin"]["flags"] |= flags
    results["origin"]["commit"] = "\x1b[2J"
    project.write({"out/r.json": json.dumps(results), "precious/file": "", "arguments": "x\n-pevil"})
    project.write(evil="import signal_box; signal_box.tell('evil')")
    run = project.kernlane("repro", "out/r.json").expect(code)
    assert (project.told("evil"), [path.name for path in (project.root / "precious").iterdir()]) == (None, ["file"])
    assert "\x1b" not in run.output


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 1, "exit_code": 1, "tests": [{"id": 1, "outcome": "failed"}]}']
)
def test_a_file_that_is_not_results(inline, text):
    inline.write({"r.json": text})
    inline.kernlane("repro", "r.json").expect(4, "not a whole results file")


def test_no_secret_reaches_a_report(project):
    token, password = "ghp_" + "s3cr3tT0" * 12 + "end0fToken", "hunter2hunter2"
    project.env |= {"DEPLOY_TOKEN": token, "MIRROR": f"https://me:{password}@localhost/simple", "SSH_KEY": "short"}
    project.env["MYSQL_PWD"] = f"a\\b {password[:7]} {token[4:12]}"
    project.write(test_a="import os\ndef test_a(): print(dict(os.environ)); assert os.environ['DEPLOY_TOKEN'] is None")
    run = project.run("--", "-o", f"cache_dir={token}").expect(1)
    for report in run.out.iterdir():
        assert ("s3cr3tT0" in (text := report.read_text()), "end0fToken" in text, password in text) == (False,) * 3
    assert "'DEPLOY_TOKEN': '***'" in run.tests["test_a"]["output"]
