"""What goes wrong in a shared fixture's teardown belongs to the fixture, and no other test's rerun clears it."""

import shlex

import pytest

from harness import every_runner

RESULTS = ".kernlane/out/default/results.json"
POOL = """
    import os, time, pytest
    from signal_box import *
    @pytest.fixture(scope="session")
    def pool():
        yield
        print("closing the pool")
        if not told("mended"): {fault}
"""
TESTS = "import pytest\ndef test_user(pool): pass\n@pytest.mark.xfail\ndef test_last(): assert False"
ENTRY = "pool (teardown)"


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [("raise RuntimeError('CUDA out of memory')", "error"), ("os.abort()", "crashed"), ("time.sleep(600)", "timeout")],
)
def test_it_has_an_entry_of_its_own_which_no_retry_clears(project, fault, outcome):
    project.write(conftest=POOL.format(fault=fault), test_a=TESTS)
    run = project.run("--workers", "1", "--retries", "2", "--timeout", "3").expect(1, f"ERROR conftest.py::{ENTRY}")
    assert run.outcomes == {ENTRY: outcome, "test_user": "passed", "test_last": "xfailed"}
    entry = run.tests[ENTRY]
    assert "closing the pool" in entry["output"] + entry["message"]
    assert (entry["runs_with"], shlex.split(entry["command"])[2]) == (["test_a.py::test_user"], "test_a.py::test_user")


@every_runner
def test_rerun_failed_runs_its_users_until_it_is_mended(project, runner):
    project.write(conftest=POOL.format(fault="raise ValueError('leak')"), test_a=TESTS)
    entry = project.run(*runner).expect(1).tests[ENTRY]
    assert (entry["outcome"], entry["failed_at"]) == ("error", ["conftest.py", 8])
    assert project.run("--rerun-failed", RESULTS).expect(1).outcomes == {ENTRY: "error", "test_user": "passed"}
    project.tell("mended")
    assert project.run("--rerun-failed", RESULTS).expect(0).outcomes == {"test_user": "passed"}


def test_pytests_own_last_failed_and_report_have_it_too(project):
    project.write(conftest=POOL.format(fault="raise ValueError('leak')"), test_a=TESTS)
    project.run("--", "--junitxml=own.xml").expect(1)
    assert 'errors="1"' in (project.root / "own.xml").read_text()
    assert project.run("--", "--lf").expect(1).outcomes == {ENTRY: "error", "test_user": "passed"}


def test_every_workers_instance_is_one_entry(project):
    project.write(
        conftest=POOL.format(fault="raise ValueError('leak')"),
        test_a="from signal_box import *\ndef test_a(pool): tell('a'); wait_for('b')",
        test_b="from signal_box import *\ndef test_b(pool): tell('b'); wait_for('a')",
    )
    run = project.run("--workers", "2").expect(1, "2 passed, 1 error")
    assert sorted(run.tests[ENTRY]["runs_with"]) == ["test_a.py::test_a", "test_b.py::test_b"]


@pytest.mark.parametrize("fault", ["assert False", "os.abort()"])
def test_all_kinds_of_shared_teardown(project, fault):
    project.write(
        test_a=f"""
        import os, unittest, pytest
        @pytest.fixture(scope="module", params=[1, 2])
        def switching(request):
            yield
            if request.param == 1: {fault}
        def test_switch(switching): pass
        class TestUnit(unittest.TestCase):
            def test_unit(self): pass
            @classmethod
            def tearDownClass(cls): {fault}
        """,
        test_b=f"import os\ndef teardown_module(): {fault}\ndef test_module(): pass",
        test_c=f"import os\ndef bad(): {fault}\ndef test_node(request): request.node.parent.addfinalizer(bad)",
    )
    tests = project.run("--workers", "1", "--retries", "1").expect(1, "5 passed").results["tests"]
    assert [test["id"].removesuffix(" (teardown)") for test in tests if test["outcome"] != "passed"] == [
        "test_a.py::switching",
        "test_a.py::TestUnit::class",
        "test_b.py::module",
        "test_c.py::finalizers",
    ]
    assert not any(test["flaky"] for test in tests)


def test_a_finalizer_of_the_session_is_rerun_with_every_test_that_may_have_added_it(project):
    project.write(
        test_a="def test_a(request): request.session.addfinalizer(lambda: 1 / 0)", test_b="def test_b(): pass"
    )
    project.run("--workers", "1").expect(1, "ERROR session::finalizers (teardown)")
    project.run("--rerun-failed", RESULTS).expect(1, "2 passed, 1 error")


def test_a_user_that_asks_at_run_time_and_an_error_in_del(project):
    project.write(
        test_a="""
        import pytest
        class Leaky:
            def __del__(self): raise ValueError("leak")
        @pytest.fixture(scope="module")
        def engine(): yield Leaky()
        def test_first(engine): pass
        def test_dynamic(request): request.getfixturevalue("engine")
        def test_other(): pass
        """
    )
    run = project.run("--workers", "1", "--retries", "1", "--", "-W", "error").expect(1, "3 passed")
    assert run.tests["engine (teardown)"]["runs_with"] == ["test_a.py::test_first", "test_a.py::test_dynamic"]


def test_a_device_fault_goes_to_whoever_caused_it(gpu_project):
    fixture = (
        "import gpu, pytest\n@pytest.fixture(scope='module', params={})\ndef engine(request):\n    yield\n    {}\n"
    )
    gpu_project.write(
        test_a=fixture.format([0], "gpu.launch(address=16)") + "def test_innocent(engine): gpu.work()",
        test_b=fixture.format([0], "gpu.work()") + "def test_guilty(engine): gpu.launch(address=16)",
        test_c=fixture.format([16, 0], "gpu.launch(address=request.param)") + "def test_next(engine): gpu.work()",
    )
    tests = gpu_project.run("--workers", "1").expect(1, "3 passed").results["tests"]
    guilty = {test["id"]: test["message"] for test in tests if test["outcome"] != "passed"}
    assert list(guilty) == ["test_a.py::engine (teardown)", "test_c.py::engine (teardown)", "test_b.py::test_guilty[0]"]
    assert all(message.startswith("CUDA_ERROR_ILLEGAL_ADDRESS") for message in guilty.values())
