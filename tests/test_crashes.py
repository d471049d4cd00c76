"""A test that kills its process is named, and takes nothing else with it."""

import signal

import pytest

from kernlane._os.processes import describe_exit

DEATHS = {
    "ctypes.string_at(0)": "killed by SIGSEGV",
    "os.abort()": "killed by SIGABRT",
    "os._exit(0)": "exited with code 0",
    "os.kill(os.getpid(), 9)": "killed by SIGKILL",
    "os.killpg(0, 15)": "killed by SIGTERM",
}


def write_suite(project, death):
    project.write(
        test_a=f"""
        import ctypes, os
        def test_before(): pass
        def test_guilty():
            print("so far")
            os.write(2, b"from C")
            {death}
        def test_after(): pass
        """
    )


@pytest.mark.parametrize(("death", "cause"), DEATHS.items())
def test_the_rest_of_the_file_still_runs(project, death, cause):
    write_suite(project, death)
    run = project.run("--workers", "1").expect(1, "1 failed, 2 passed")
    assert run.outcomes == {"test_before": "passed", "test_guilty": "crashed", "test_after": "passed"}
    guilty = run.tests["test_guilty"]
    assert cause in guilty["message"].splitlines()[0]
    assert "so far" in guilty["output"]
    assert "from C" in guilty["output"]
    assert ("line 7 in test_guilty" in guilty["message"]) == (death in ("ctypes.string_at(0)", "os.abort()"))


def test_the_oom_killer_is_named_only_when_it_ran():
    assert "OOM killer" in describe_exit(-signal.SIGKILL, out_of_memory=True)
    assert "OOM" not in describe_exit(-signal.SIGKILL) + describe_exit(-signal.SIGSEGV, out_of_memory=True)


def test_under_xdist(project):
    write_suite(project, "os._exit(0)")
    run = project.run("--runner", "xdist", "--workers", "1").expect(1)
    assert run.outcomes == {"test_before": "passed", "test_guilty": "crashed", "test_after": "passed"}


def test_in_one_process_the_rest_is_not_run(project):
    write_suite(project, "os._exit(0)")
    run = project.run("--workers", "0").expect(1)
    assert run.outcomes == {"test_before": "passed", "test_guilty": "crashed", "test_after": "not-run"}


@pytest.mark.parametrize("scope", ["function", "module"])
@pytest.mark.parametrize("body", ["os.abort(); yield", "yield; os.abort()"], ids=["setup", "teardown"])
def test_in_a_fixture(project, scope, body):
    fixture = f"import os, pytest\n@pytest.fixture(scope={scope!r})\ndef fatal(): {body}"
    project.write(test_a=f"{fixture}\ndef test_guilty(fatal): pass", test_b="def test_after(): pass")
    run = project.run("--workers", "1", "--", "--junitxml=own.xml").expect(1)
    is_the_fixtures = scope == "module" and body.startswith("yield")
    guilty = {"fatal (teardown)": "crashed", "test_guilty": "passed"} if is_the_fixtures else {"test_guilty": "crashed"}
    assert run.outcomes == {**guilty, "test_after": "passed"}


@pytest.mark.parametrize(("file", "blamed"), [("b/test_b.py", "b/test_b.py"), ("b/conftest.py", "b")])
def test_at_import_it_is_one_error_for_that_file(project, file, blamed):
    project.write({"a/test_a.py": "def test_a(): pass", "b/test_b.py": "", "c/test_c.py": "def test_c(): pass"})
    project.write({file: "import os\nprint('importing', flush=True)\nos.abort()"})
    run = project.run("--workers", "2").expect(1, "SIGABRT", "importing")
    assert run.outcomes == {blamed: "error", "test_a": "passed", "test_c": "passed"}


def test_a_worker_killed_once_during_an_import_blames_no_file(project):
    project.write(
        test_a="""
        from signal_box import *
        if not told("killed"):
            tell("killed")
            os.kill(os.getpid(), 9)
        def test_it(): pass
        """
    )
    project.run().expect(0, "1 passed")


def test_workers_that_can_never_start_end_the_run(project):
    project.write(conftest="import os\nif 'PYTEST_XDIST_WORKER' in os.environ: os.abort()", test_a="def test_a(): pass")
    project.run().expect(3, "workers can't start", "SIGABRT")


def test_a_conftest_that_kills_the_reporter_is_never_green(project):
    project.write(conftest="import os\nos._exit(0)", test_a="def test_a(): pass")
    project.run().expect(3, "pytest exited with code 0 before it had finished")


@pytest.mark.parametrize("workers", ["1", "0"])
def test_a_crash_at_exit_fails_the_run_and_blames_no_test(project, workers):
    project.write(test_a="import atexit, os\ndef test_it(): atexit.register(os.abort)")
    assert project.run("--workers", workers).expect(1, "was killed by SIGABRT").outcomes == {"test_it": "passed"}


def test_under_xdist_a_crash_at_import_fails_the_run(project):
    project.write(test_a="import os\nos._exit(0)")
    project.run("--runner", "xdist", "--workers", "1").expect(1, "died while collecting")


def test_a_fork_that_runs_on_reports_nothing(project):
    project.write(test_a="import os\ndef test_forks():\n    assert os.fork()\n    os.wait()\ndef test_after(): pass")
    assert project.run("--workers", "1").expect(0).outcomes == {"test_forks": "passed", "test_after": "passed"}


def test_the_loss_of_the_template_or_of_a_keeper(project):
    project.write(
        test_a="""
        import psutil, time
        def test_kills_the_template(): psutil.Process().parent().parent().kill()
        def test_kills_its_keeper():
            psutil.Process().parent().kill()
            time.sleep(600)
        def test_after(): pass
        """
    )
    assert list(project.run("--workers", "1").expect(1).outcomes.values()) == ["passed", "crashed", "passed"]
