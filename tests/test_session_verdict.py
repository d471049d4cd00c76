"""What a conftest decides about the session in a worker reaches the exit code, and no rerun forgets it."""

import pytest

RESULTS = ".kernlane/out/default/results.json"
CONFTEST = """
import pytest
LEAKS = []
@pytest.fixture
def buffer(): LEAKS.append(1)
"""
WRAPPER = "@pytest.hookimpl(wrapper=True)\ndef "
MEANS = {
    "the status": (7, "def pytest_sessionfinish(session):\n    if LEAKS: session.exitstatus = 7"),
    "exit": (8, "def pytest_sessionfinish():\n    if LEAKS: pytest.exit('leak', 8)"),
    "the summary": (9, "def pytest_terminal_summary():\n    if LEAKS: pytest.exit('leak', 9)"),
    "the count": (1, "def pytest_runtest_teardown(item): item.session.testsfailed += len(LEAKS)"),
    "unconfigure": (
        6,
        "def pytest_unconfigure(config):\n    if LEAKS: config.pluginmanager.get_plugin('session').exitstatus = 6",
    ),
    "the loop": (1, f"{WRAPPER}pytest_runtestloop(session):\n    yield\n    if LEAKS: raise session.Failed()"),
    "the command": (13, f"{WRAPPER}pytest_cmdline_main():\n    code = yield\n    return 13 if LEAKS else code"),
}


@pytest.mark.parametrize("means", MEANS)
def test_by_any_means(project, means):
    code, hook = MEANS[means]
    project.write(conftest=CONFTEST + hook, test_a="def test_a(buffer): pass", test_b="def test_b(): pass")
    run = project.run("--isolate", "file").expect(code)
    assert (set(run.outcomes.values()), run.results["failed_itself"]) == ({"passed"}, True)


@pytest.mark.parametrize("flags", [("--collect", "each"), ("--runner", "xdist")], ids=" ".join)
def test_under_the_other_runners(project, flags):
    project.write(conftest=CONFTEST + MEANS["exit"][1], test_a="def test_a(buffer): pass")
    project.run("--workers", "2", *flags).expect(8, "a hook called pytest.exit as the session ended: leak")


@pytest.mark.parametrize(
    "hook", ["pytest_sessionfinish(): LEAKS and exit(1)", "pytest_unconfigure(): assert not LEAKS"]
)
def test_an_xdist_worker_that_ends_with_an_exception(project, hook):
    project.write(conftest=f"{CONFTEST}def {hook}", test_a="def test_a(buffer): pass")
    run = project.run("--workers", "1", "--runner", "xdist")
    assert (run.code, "as the session ended" in run.results["reason"]) == (1, True)


def test_changed_runs_the_tests_of_a_run_that_failed_itself(project):
    project.write(conftest=CONFTEST + MEANS["exit"][1], lib="X = 1", test_a="import lib\ndef test_a(buffer): pass")
    project.commit()
    project.run("--coverage").expect(8)
    project.run("--changed", "HEAD").expect(8, "1 passed")


def test_neither_a_retry_nor_a_rerun_of_a_failed_test_clears_it(project):
    project.write(
        conftest=CONFTEST + "def pytest_sessionfinish(session):\n    if LEAKS: session.exitstatus = 1",
        test_a="""
        from signal_box import *
        def test_leaks(buffer): pass
        def test_flaky():
            before = told("tried")
            tell("tried")
            assert before
        """,
    )
    project.run("--workers", "1", "--retries", "1").expect(
        1, "2 passed (1 only on a retry)", "set the exit status to 1"
    )
    (project.root / "signals/tried").unlink()
    project.run("--workers", "1").expect(1, "1 failed")
    project.run("--rerun-failed", RESULTS).expect(1, "2 passed", "every test runs")


def test_a_worker_that_ran_only_skips_does_not_fail_the_run(project):
    project.write(
        conftest="import pytest\ndef pytest_terminal_summary(terminalreporter):\n"
        "    if not terminalreporter.stats.get('passed'): pytest.exit('nothing ran', 5)",
        test_a="def test_a(): pass",
        test_b="import pytest\ndef test_b(): pytest.skip()",
    )
    project.run("--isolate", "file").expect(0)


@pytest.mark.parametrize("collect", ["once", "each"])
def test_xdists_hooks_hear_of_each_worker_and_its_output(project, collect):
    project.write(
        conftest="""
        from signal_box import *
        def pytest_configure_node(node): node.workerinput["ticket"] = node.ticket = id(node)
        def pytest_testnodedown(node, error):
            output = getattr(node, "workeroutput", {"ran": None, "ticket": node.ticket})
            if "ran" in output: log(f"{node.gateway.id} {output['ran']} {error or output['ticket'] == node.ticket}")
        """,
        test_a="""
        import os, pytest
        @pytest.mark.parametrize("n", range(3))
        def test_a(request, n, worker_id):
            assert worker_id == "gw0" and os.environ["PYTEST_XDIST_WORKER_COUNT"] == "1"
            request.config.workeroutput.update(ran={n}, ticket=request.config.workerinput["ticket"])
            if n == 1: os._exit(9)
        """,
    )
    project.run("--workers", "1", "--isolate", "test", "--collect", collect, "--", "-p", "xdist").expect(1, "2 passed")
    assert project.log == ["gw0 {0} True", "gw0 None the worker exited with code 9", "gw0 {2} True"]
