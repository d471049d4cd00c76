"""Workers collect side by side, unless the suite can't bear it."""

import pytest

OTHER = "def test_other(): pass"


def run_with_a_spare(project, at_import):
    header = "import fcntl, pytest\nfrom signal_box import *\nME = os.environ['PYTEST_XDIST_WORKER']"
    project.write(test_a=f"{header}\n{at_import}\ndef test_it(): pass", test_b=OTHER)
    return project.run("--workers", "2")


def test_workers_collect_side_by_side(project):
    run_with_a_spare(project, "tell(ME); wait_for('gw0'); wait_for('gw1')").expect(0, "2 passed")


@pytest.mark.parametrize("flags", [("--manual", "exclude"), ("--max-cases", "1"), ("--shard", "1/2")], ids=" ".join)
def test_the_tests_that_a_run_leaves_out_cost_it_no_spare(project, flags):
    project.write(
        test_a="""
            import os, pathlib, pytest
            pathlib.Path(os.environ["PYTEST_XDIST_WORKER"]).touch()

            @pytest.mark.manual
            @pytest.mark.parametrize("case", range(4))
            def test_it(case): pass
        """,
        test_b=OTHER,
    )
    run = project.run("--workers", "2", "--manual", "include", "--out", ".kernlane/out/default", *flags).expect(0)
    assert run.notes == ""
    assert {path.name for path in project.root.glob("gw*")} == {"gw0", "gw1"}


def test_what_every_worker_meets_in_collection_is_reported_once(project):
    project.write(test_a="raise ValueError", test_b="import os; os.abort()", test_c="def test_it(): pass")
    run = project.run("--workers", "3").expect(1, "1 passed, 2 errors")
    assert run.notes == ""


def test_the_first_worker_is_replaced_if_it_dies_after_a_spare_is_ready(project):
    project.write(conftest="from signal_box import *\ndef pytest_collection_finish(): tell('collected')")
    run_with_a_spare(project, "if ME == 'gw0': wait_for('collected'); os.kill(os.getpid(), 9)").expect(0, "2 passed")


@pytest.mark.parametrize("loser", ["gw0", "gw1"])
def test_losing_a_race_in_an_import_fails_no_test(project, loser):
    run_with_a_spare(project, f"assert ME != {loser!r}").expect(0, "2 passed")


def test_a_list_that_a_spare_contradicts_is_made_again_or_else_doubted(project):
    project.write(conftest="from signal_box import *\ndef pytest_collection_finish(): tell('collected')")
    lacking = "if ME == 'gw0': wait_for('collected'); time.sleep(0.5); pytest.skip(allow_module_level=True)"
    run = run_with_a_spare(project, lacking).expect(0)
    assert ("test_it" in run.outcomes) != ("collected other tests" in run.notes)


def test_a_list_that_the_last_hook_has_cut_is_made_again_or_else_doubted(project):
    project.write(
        conftest="""
            import pytest
            from signal_box import *

            @pytest.hookimpl(wrapper=True, tryfirst=True)
            def pytest_collection_modifyitems(items):
                yield
                if os.environ["PYTEST_XDIST_WORKER"] == "gw0":
                    wait_for("collected"); time.sleep(0.5); del items[0]

            def pytest_collection_finish(): tell("collected")
        """
    )
    run = run_with_a_spare(project, "").expect(0)
    assert ("test_it" in run.outcomes) != ("collected other tests" in run.notes)


def test_a_spare_gives_up_a_lock_that_the_first_worker_waits_for(project):
    locking = "ME == 'gw0' and wait_for('gw1')\nfcntl.flock(LOCK := (HOME / 'lock').open('w'), fcntl.LOCK_EX); tell(ME)"
    run_with_a_spare(project, locking).expect(0, "2 passed")
