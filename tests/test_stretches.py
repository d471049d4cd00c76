"""Quick tests are handed out many at a time, and each still has its own verdict."""

import signal

import pytest

from harness import eventually

# However slow the host is, the tests count as quick.
ALWAYS_QUICK = """
    import kernlane._pool.worker as worker
    worker._QUICK_SECONDS = worker.messages.SECONDS_WITHOUT_ASKING = 1e6
"""
COUNT = 200
GUILTY = 10


@pytest.fixture
def suite(project):
    def write(deed):
        project.write(
            conftest=ALWAYS_QUICK,
            test_a=f"""
            import pytest
            from signal_box import *
            @pytest.mark.parametrize("i", range({COUNT}))
            def test_it(i):
                log(i)
                if i == {GUILTY}:
                    {deed}
            """,
        )

    return write


def ran(project):
    return list(map(int, project.log))


@pytest.mark.parametrize(
    ("deed", "outcome"),
    [
        ("assert False", "failed"),
        ("os._exit(0)", "crashed"),
        ("wait_for('ever')", "timeout"),
        ("pytest.skip()", "skipped"),
    ],
)
def test_one_tests_fate_leaves_the_rest_to_run_once_and_in_order(project, suite, deed, outcome):
    suite(deed)
    run = project.run("--workers", "1", "--timeout", "3").expect(0 if outcome == "skipped" else 1)
    assert {name: each for name, each in run.outcomes.items() if each != "passed"} == {f"test_it[{GUILTY}]": outcome}
    assert ran(project) == list(range(COUNT))


def test_a_device_fault_is_charged_to_its_test(gpu_project, suite):
    suite("import gpu; gpu.launch(address=8)")
    run = gpu_project.run("--workers", "1").expect(1, f"1 failed, {COUNT - 1} passed")
    assert run.outcomes[f"test_it[{GUILTY}]"] != "passed"
    assert ran(gpu_project) == list(range(COUNT))


def test_maxfail_stops_at_the_failure(project, suite):
    suite("assert False")
    project.run("--workers", "1", "--", "-x").expect(1, f"1 failed, {GUILTY} passed")
    assert ran(project) == list(range(GUILTY + 1))


def test_a_retry_repeats_only_the_failure(project, suite):
    suite("told('tried') or tell('tried') or os.abort()")
    assert project.run("--workers", "2", "--retries", "1").expect(0).tests[f"test_it[{GUILTY}]"]["flaky"]
    assert sorted(ran(project)) == sorted([*range(COUNT), GUILTY])


def test_shared_fixtures_last_as_long_as_under_plain_pytest(project):
    project.write(
        conftest=ALWAYS_QUICK,
        test_a="""
        import pytest
        from signal_box import *
        @pytest.fixture(scope="class")
        def shared(request):
            log(f"up {request.cls.__name__}")
            yield
            log(f"down {request.cls.__name__}")
        class TestA:
            @pytest.mark.parametrize("i", range(45))
            def test_it(self, shared, i): log(i)
        class TestB(TestA): pass
        """,
    )
    project.start_module("pytest").finish().expect(0)
    plain = project.log
    project.run("--workers", "1").expect(0)
    assert project.log == plain * 2


def test_a_slow_test_does_not_keep_the_rest_from_other_workers(project):
    test = f"""
        import pytest
        from signal_box import *
        @pytest.mark.parametrize("i", range({COUNT}))
        def test_it(i):
            log(i)
            while i == {GUILTY} and len(told("log").split()) < {COUNT}:
                time.sleep(0.01)
    """
    project.write(conftest="import kernlane._pool.worker as worker\nworker._QUICK_SECONDS = 1e6", test_a=test)
    project.run("--workers", "2", "--timeout", "60").expect(0, f"{COUNT} passed")
    assert sorted(ran(project)) == list(range(COUNT))


def test_every_test_that_ran_before_an_interruption_is_accounted_for(project):
    test = """
        import pytest
        from signal_box import *
        @pytest.mark.parametrize("i", range(5000))
        def test_it(i): log(i); time.sleep(0.001)
    """
    project.write(conftest="import kernlane._pool.worker as worker\nworker._QUICK_SECONDS = 1e6", test_a=test)
    started = project.start("run", "--workers", "1")
    eventually(lambda: len(project.log) > 50)
    started.process.send_signal(signal.SIGINT)
    outcomes = started.finish().expect(2).outcomes
    assert [name for name, each in outcomes.items() if each == "passed"] == [f"test_it[{i}]" for i in ran(project)]
