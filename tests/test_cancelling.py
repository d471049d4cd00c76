"""However a run is stopped, no process and no lease outlives it."""

import os
import signal
import subprocess
import sys

import pytest

from harness import eventually, every_runner, is_alive
from kernlane._devices.ledger import Ledger


@pytest.fixture(autouse=True)
def _suite(project):
    project.write(
        {
            "examples/test_a.py": """
            import subprocess, pytest
            from signal_box import *
            @pytest.fixture(scope="session")
            def server():
                yield
                tell("torn down")
            def test_before(): pass
            @pytest.mark.kernlane(memory="1MiB")
            def test_waits(server):
                if not told("running"):
                    detach = "trap '' TERM; sleep 3000 >/dev/null 2>&1 & echo $!"
                    tell("daemon", int(subprocess.check_output(["sh", "-c", detach], start_new_session=True)))
                    tell("running")
                    wait_for("never")
            def test_after(): pass
            """,
            "noxfile.py": "from kernlane.nox import lane\nlane('default', workers=1)",
            "tasks.py": "from kernlane.tasks import namespace",
        }
    )


def nothing_is_left(project):
    with Ledger(project.ledger).transaction() as claims:
        return not claims and not any(is_alive(project.told(name)) for name in ("running", "daemon"))


def start(project, entrance):
    if entrance == "nox":
        return project.start_module("nox")
    if entrance == "invoke":
        return project.start_module("invoke", "device-test", "--workers", "1", "--out", ".kernlane/out/default")
    return project.start("run", "--workers", "1")


@pytest.mark.parametrize("entrance", ["cli", "nox", "invoke"])
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], ids=["ctrl-c", "term"]
)
def test_cancelling_leaves_partial_reports(project, entrance, send, number):
    started = start(project, entrance)
    project.wait_for("running")
    assert not nothing_is_left(project)
    send(started.process.pid, number)
    run = started.finish().expect(130 if entrance == "nox" else 2)
    assert nothing_is_left(project)
    assert run.outcomes == {"test_before": "passed", "test_waits": "not-run", "test_after": "not-run"}
    assert run.results["reason"] == f"cancelled by {number.name} while running examples/test_a.py::test_waits"
    assert project.told("torn down")


def test_a_worker_that_is_still_starting_leaves_quietly(project):
    worker = "if os.getenv('PYTEST_XDIST_WORKER'): tell('starting'); wait_for('never')"
    project.write(conftest=f"from signal_box import *\n{worker}")
    project.configure("[tool.kernlane]\ncollect = 'each'")
    started = start(project, "cli")
    project.wait_for("starting")
    started.process.terminate()
    assert "signal_box" not in started.finish().expect(2).output, "that is where it was interrupted"


@every_runner
def test_after_sigkill_the_next_run_works(project, runner):
    started = project.start("run", *runner)
    project.wait_for("running")
    os.killpg(started.process.pid, signal.SIGKILL)
    eventually(lambda: nothing_is_left(project))
    project.run(*runner).expect(0, "3 passed")
    assert not list((project.root / ".kernlane/runs").iterdir())


@pytest.mark.parametrize("entrance", ["nox", "invoke"])
def test_killing_nox_or_invoke_cancels_the_run(project, entrance):
    started = start(project, entrance)
    project.wait_for("running")
    started.process.kill()
    eventually((project.root / ".kernlane/out/default/results.json").exists)
    assert nothing_is_left(project)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_during_the_build(project, number):
    hang = 'execute_process(COMMAND sh -c "echo $$ > signals/pid; mv signals/pid signals/compiler; exec sleep 3000")'
    project.write({"CMakeLists.txt": f"cmake_minimum_required(VERSION 3.18)\n{hang}"})
    started = project.start("run")
    compiler = project.wait_for("compiler")
    started.process.send_signal(number)
    eventually(lambda: not is_alive(compiler))
    assert started.finish().code == (2 if number == signal.SIGTERM else -number)


def test_a_worker_that_is_leaving_already_finishes_its_exit_functions(project):
    project.write(
        test_b="""
        import atexit, signal
        from signal_box import *
        def interrupted(): signal.raise_signal(signal.SIGINT); tell("finished")
        def test_it(): atexit.register(interrupted)
        """
    )
    project.run("test_b.py").expect(0)
    assert project.told("finished")


def test_a_process_that_is_interrupted_as_it_is_forked_leaves_quietly():
    script = """if True:
        import os, signal
        from kernlane._os.processes import fork
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.register_at_fork(after_in_child=lambda: signal.raise_signal(signal.SIGINT))
        print(os.waitstatus_to_exitcode(os.waitpid(fork(lambda: print("carried on")), 0)[1]))
        print(signal.pthread_sigmask(signal.SIG_BLOCK, ()))
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout.split(), done.stderr) == (["2", "set()"], "")
