"""Timeouts are enforced from outside. Limits are short only for code that never ends."""

import pytest

from harness import every_runner, is_alive

HOLDS_THE_GIL = """
    import ctypes, signal, pytest
    from signal_box import *
    def hang():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print("about to hang")
        tell("hung")
        mutex = ctypes.create_string_buffer(64)
        while True: ctypes.PyDLL(None).pthread_mutex_lock(mutex)
"""


@pytest.fixture(autouse=True)
def _hang(project):
    project.write(hanging=HOLDS_THE_GIL)


@pytest.mark.parametrize(
    ("marker", "ini", "args"),
    [
        ("", "", ["--timeout", "2"]),
        ("@pytest.mark.timeout(2)", "addopts = --strict-markers", []),
        ("@pytest.mark.timeout(timeout=2, func_only=True)", "addopts = -p timeout", []),
        ("", "addopts = -p timeout\ntimeout = 2", []),
    ],
    ids=["flag", "marker", "marker-with-plugin", "ini"],
)
def test_c_code_that_holds_the_gil_and_ignores_signals(project, marker, ini, args):
    tests = f"{marker}\ndef test_hangs(): hang()\n@pytest.mark.timeout(0)\ndef test_after(): pass"
    project.write({"pytest.ini": f"[pytest]\n{ini}"}, test_a=f"from hanging import *\n{tests}")
    run = project.run("--workers", "1", *args).expect(1, "The test took over 2 s")
    assert run.outcomes == {"test_hangs": "timeout", "test_after": "passed"}
    assert "in hang\n" in run.tests["test_hangs"]["message"]
    assert "about to hang" in run.tests["test_hangs"]["output"]
    assert not is_alive(project.told("hung"))


def test_a_marker_can_also_lengthen_the_limit(project):
    project.write(test_a="import time, pytest\n@pytest.mark.timeout(300)\ndef test_it(): time.sleep(0.5)")
    project.run("--timeout", "0.1").expect(0)


def test_a_hang_at_import_is_one_error_for_that_file(project):
    project.write(
        test_a="from hanging import *\nhang()", test_b="import pytest\n@pytest.mark.timeout(0)\ndef test_b(): pass"
    )
    run = project.run("--timeout", "1").expect(1, "The import took over 10 s", "in hang")
    assert run.outcomes == {"test_a.py": "error", "test_b": "passed"}


def test_a_hang_in_a_conftest_is_bounded_and_shows_its_stack(project):
    project.write(conftest="from hanging import *\nhang()", test_a="def test_a(): pass")
    project.run("--timeout", "1").expect(3, "pytest took over 10 s", "in hang", "about to hang")
    assert not is_alive(project.told("hung"))


def test_a_hang_at_exit(project):
    project.write(
        test_a="import atexit\nfrom hanging import *\n@pytest.mark.timeout(0)\ndef test_it(): atexit.register(hang)"
    )
    run = project.run("--timeout", "1").expect(0)
    assert "after its last test, worker gw0 took over 5 s" in run.notes
    assert not is_alive(project.told("hung"))


def test_waiting_for_a_device_does_not_count(project):
    project.write(
        test_a="""
        import time, pytest
        pytestmark = pytest.mark.kernlane(memory="1GiB")
        @pytest.mark.timeout(0)
        def test_holds(): time.sleep(3)
        def test_waits(): pass
        """
    )
    project.run("--devices", "cpu:1x1GiB", "--workers", "2", "--timeout", "2").expect(0, "2 passed")


@every_runner
def test_the_time_limit(project, runner):
    project.write(
        {"lib.py": "x = 1"},
        test_a="""
        import lib
        from hanging import *
        def test_before(): pass
        def test_hangs(): hang()
        def test_after(): pass
        """,
    )
    one_worker = () if "0" in runner else ("--workers", "1")
    started = project.start("run", *runner, *one_worker, "--coverage", "--time-limit", "3000")
    project.wait_for("hung")
    started.process.send_signal(14)  # The limit's own alarm, at a known moment.
    run = started.finish()
    assert run.code == 124
    assert run.outcomes == {"test_before": "passed", "test_hangs": "timeout", "test_after": "not-run"}
    assert (run.tests["test_hangs"]["cut_off"], "to reproduce" in run.output) == (True, False)
    assert "while running test_a.py::test_hangs" in run.results["reason"]
    assert ("lib.py", 1) in run.covered
    assert {"junit.xml", "summary.md"} <= {path.name for path in run.out.iterdir()}
    assert not is_alive(project.told("hung"))


def test_the_time_limit_covers_the_build(project):
    project.write({"CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\nexecute_process(COMMAND sleep 3000)"})
    assert project.run("--time-limit", "1").expect(124, "time limit of 1 s").results["exit_code"] == 124


def test_a_stalled_reporter_times_no_test_out(project):
    project.write(
        conftest="""
        from signal_box import *
        def pytest_runtest_logfinish(nodeid):
            if "test_first" in nodeid and "PYTEST_XDIST_WORKER" not in os.environ:
                tell("stalled")
                time.sleep(6)
        """,
        test_a="""
        from hanging import *
        @pytest.mark.timeout(0)
        def test_first(): wait_for("second")
        def test_second(): tell("second"); wait_for("stalled")
        """,
    )
    project.run("--workers", "2", "--timeout", "5").expect(0, "2 passed")
