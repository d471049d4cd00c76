from itertools import chain

import pytest

from harness import every_runner


@every_runner
def test_nothing_ran(project, runner):
    project.run(*runner).expect(5, "no test was selected")


@every_runner
def test_all_skipped_is_exit_5_and_skips_are_counted_by_reason(project, runner):
    project.write(
        test_a="""
        import pytest
        @pytest.mark.skip('no Hopper')
        @pytest.mark.parametrize('i', range(3))
        def test_it(i): pass
        """,
        test_b="import pytest\npytest.skip('no Triton', allow_module_level=True)",
    )
    run = project.run(*runner).expect(5, "every test was skipped", "skipped: no Hopper (3)")
    assert run.results["skip_reasons"] == {"no Hopper": 3, "no Triton": 1}


def test_a_conftest_cannot_turn_a_failure_green(project):
    project.write(conftest="def pytest_sessionfinish(session): session.exitstatus = 0")
    project.run().expect(5)
    project.write(test_a="def test_it(): assert False")
    project.run().expect(1)


def test_an_earlier_runs_reports_never_pass_for_this_ones(project):
    project.write(test_a="def test_it(): pass")
    project.run("--coverage", "--coverage-sources", "signal_box.py")
    run = project.run("--devices", "cuda").expect(11, "--devices cpu")
    assert run.results["tests"] == []
    assert not (run.out / "coverage").exists()


EXCLUSIONS = [
    "--ignore=tests/gone",
    "--ignore-glob=*_old.py",
    "--deselect=tests/test_a.py::test_gone",
    "--deselect=gone.py",
]


@pytest.fixture
def suite(project):
    project.write({"tests/test_a.py": "def test_a(): pass\ndef test_b(): pass", "more/test_c.py": "def test_c(): pass"})
    return project


def test_an_exclusion_that_matches_nothing_is_an_error_when_typed(suite):
    typed = [exclusion.split("=") for exclusion in (*EXCLUSIONS, "--deselect=./tests/test_a.py")]
    errors = [f"{flag} {value!r} matches nothing. Correct it" for flag, value in typed]
    suite.run("--", *chain.from_iterable(typed)).expect(4, *errors)


def test_and_a_warning_in_an_ini_file(suite):
    suite.write({"pytest.ini": f"[pytest]\naddopts = {' '.join(EXCLUSIONS)}"})
    assert suite.run().expect(0).notes.count("pytest.ini matches nothing") == len(EXCLUSIONS)


def test_exclusions_that_match_also_serve_a_narrowed_run(suite):
    exclusions = [
        "--ignore=more",
        "--ignore-glob=*_c.py",
        "--deselect=more/test_c.py::test_c",
        "--deselect=tests/test_a.py::test_b",
    ]
    assert suite.run("tests", "--", *exclusions).expect(0).outcomes == {"test_a": "passed"}


def test_two_tests_with_one_id_are_refused(project):
    project.write(
        {"ci/pytest.ini": "", "a/test_k.py": "def test_x(): assert False", "b/test_k.py": "def test_x(): pass"}
    )
    project.run("a", "b", "--", "-c", "ci/pytest.ini").expect(4, "two tests in", "--rootdir")


def test_a_workers_hook_can_fail_the_run(project):
    project.write(
        conftest="leaks = []\ndef pytest_sessionfinish(session):\n    if leaks: session.exitstatus = 1",
        test_a="import conftest\ndef test_it(): conftest.leaks.append(1)",
    )
    project.run().expect(1, "hook set the exit status to 1")
