"""What pytest offers a suite still works when the suite runs on the pool."""

import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest

from harness import every_runner

THREE_TESTS = """
    def test_a(): pass
    def test_b(): assert 1 == 2
    def test_c(): pass
"""


@every_runner
def test_each_kind_of_outcome(project, runner):
    project.write(
        test_kinds="""
        import pytest, unittest

        @pytest.fixture
        def broken(): raise OSError("no fixture")
        @pytest.fixture
        def messy():
            yield
            raise OSError("no teardown")

        def test_passes(): pass
        def test_fails():
            print("some output")
            assert [1] == [2]
        def test_setup(broken): pass
        def test_teardown(messy): pass
        def test_skips(): pytest.skip("not today")
        @pytest.mark.xfail(reason="known")
        def test_xfails(): assert False
        @pytest.mark.xfail
        def test_xpasses(): pass
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass
        def test_subtests(subtests):
            for i in range(3):
                with subtests.test(i=i):
                    assert i != 1
        class Old(unittest.TestCase):
            def test_unittest(self):
                with self.subTest("fine"):
                    pass
        """,
        test_unimportable="import no_such_module",
    )
    run = project.run(*runner).expect(1)
    assert run.outcomes == {
        "test_unimportable.py": "error",
        "test_passes": "passed",
        "test_fails": "failed",
        "test_setup": "error",
        "test_teardown": "error",
        "test_skips": "skipped",
        "test_xfails": "xfailed",
        "test_xpasses": "xpassed",
        "test_strict": "failed",
        "test_subtests": "failed",
        "test_unittest": "passed",
    }
    assert run.tests["test_fails"]["message"].startswith("assert [1] == [2]")
    assert "some output" in run.tests["test_fails"]["output"]
    assert run.tests["test_unimportable.py"]["message"].startswith("ModuleNotFoundError")
    assert run.tests["test_passes"]["devices"] == ["0"]
    assert "some output" in run.output
    assert "kernlane/_" not in run.output, "the harness stays out of tracebacks"


def test_conftest_options_and_hooks(project):
    project.write(
        conftest="""
        def pytest_addoption(parser): parser.addoption("--sizes")
        def pytest_generate_tests(metafunc): metafunc.parametrize("size", metafunc.config.option.sizes.split())
        def pytest_collection_modifyitems(items): items[:] = [item for item in items if "drop" not in item.name]
        def pytest_terminal_summary(terminalreporter):
            terminalreporter.write_line(f"conftest saw {len(terminalreporter.stats['passed'])}")
        """,
        test_a="def test_size(size): assert size.isdigit()",
    )
    run = project.run("--", "--sizes", "1 2 drop").expect(0, "conftest saw 2")
    assert list(run.outcomes) == ["test_size[1]", "test_size[2]"]
    assert run.output.count("conftest saw") == 1


def test_one_worker_sets_fixtures_up_and_down_exactly_as_pytest_does(project):
    fixtures = "".join(
        f"@pytest.fixture(scope='{scope}', autouse=True)\ndef _{scope}():\n"
        f"    log('up {scope}')\n    yield\n    log('down {scope}')\n"
        for scope in ("session", "package", "module", "class", "function")
    )
    tests = "class TestA:\n    def test_1(self): pass\n    def test_2(self): pass\ndef test_3(): pass"
    project.write({"pkg/conftest.py": f"import pytest\nfrom signal_box import log\n{fixtures}", "pkg/__init__.py": ""})
    project.write({"pkg/test_a.py": tests, "pkg/test_b.py": tests, "test_outside.py": tests})
    project.start_module("pytest").finish().expect(0)
    expected = project.log
    project.run("--workers", "1").expect(0)
    assert project.log == expected * 2


def test_a_shared_fixture_that_fails_to_tear_down_is_reported(project):
    project.write(
        test_a="""
        import pytest
        @pytest.fixture(scope="session")
        def shared():
            yield
            print("last words")
            raise OSError("stuck")
        @pytest.mark.parametrize("i", range(8))
        def test_it(shared, i): pass
        """
    )
    run = project.run("--workers", "2").expect(1, "OSError: stuck", "last words")
    assert 1 <= list(run.outcomes.values()).count("error") <= 2


def test_warnings_and_properties_of_any_type_reach_the_controller(project):
    project.write(
        test_a="""
        import threading, warnings
        class Odd(UserWarning):
            def __init__(self, a, b): super().__init__(f"{a} and {b}")
        warnings.warn("while importing")
        def test_it(record_property):
            record_property("lock", threading.Lock())
            record_property("speed", 1.5)
            warnings.warn(Odd("this", "that"))
        """
    )
    run = project.run("--", "--junitxml=own.xml").expect(0, "Odd: this and that", "while importing", "3 warnings")
    for report in (project.root / "own.xml", run.out / "junit.xml"):
        assert ET.parse(report).find(".//property[@name='speed']").get("value") == "1.5"


def test_warnings_as_errors_find_none_of_ours(project):
    del project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
    project.write(test_a=THREE_TESTS)
    project.run("--", "-W", "error", "--strict-markers", "-k", "not test_b").expect(0, "2 passed, 1 deselected")


def test_exitfirst_runs_nothing_after_the_failure(project):
    project.write(test_a=THREE_TESTS)
    run = project.run("--workers", "1", "--", "-x").expect(1, "stopping after 1 failures")
    assert run.outcomes == {"test_a": "passed", "test_b": "failed", "test_c": "not-run"}


def test_last_failed_and_durations(project):
    project.write(test_a=THREE_TESTS)
    project.run("--", "--durations=1", "-vv").expect(1, "slowest 1 durations")
    assert project.run("--", "--lf").outcomes == {"test_b": "failed"}


def test_last_failed_runs_the_rest_on_any_worker_if_the_failure_is_left_out(project):
    project.write(
        test_a="""
            import pytest

            @pytest.mark.manual
            def test_bad(): assert False
            def test_one(): pass
            def test_two(): pass
        """
    )
    project.run("--manual", "only", "--out", ".kernlane/out/default").expect(1)
    run = project.run("test_a.py", "--manual", "exclude", "--isolate", "test", "--", "--lf")
    assert run.outcomes == {"test_one": "passed", "test_two": "passed"}


def test_no_capture_prints_straight_through(project):
    project.write(test_a="def test_it(): print('straight through')")
    assert "straight through" not in project.run().expect(0).output
    project.run("--", "-s").expect(0, "straight through")


def test_workers_have_their_own_temporary_folders(project):
    project.write(
        test_a="""
        from signal_box import *
        def test_a(tmp_path_factory):
            tell("a", tmp_path_factory.getbasetemp())
            assert wait_for("b") != told("a")
        def test_b(tmp_path_factory): tell("b", tmp_path_factory.getbasetemp())
        """
    )
    project.run("--workers", "2").expect(0)


def test_a_suites_own_xdist_and_cov_options(project):
    del project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
    project.write(
        {"pytest.ini": "[pytest]\naddopts = -n 3 --dist loadfile --cov=."},
        test_a="""
        import pytest
        seen = []
        @pytest.mark.parametrize("i", range(20))
        def test_in_order(i, worker_id):
            assert seen == list(range(i)) and worker_id.startswith("gw")
            seen.append(i)
        """,
    )
    run = project.run().expect(0, "up to 3 workers")
    assert "--cov is ignored" in run.notes


def test_an_xdist_group_stays_on_one_worker_across_files(project):
    source = "import pytest\nfrom signal_box import *\n@pytest.mark.xdist_group('db')\ndef test_it(): log(os.getpid())"
    project.write(test_a=source, test_b=source, test_c=source)
    project.run("--workers", "3", "--", "-p", "xdist").expect(0, "3 passed")
    assert len(set(project.log)) == 1


def test_pytest_exit_stops_the_run_and_is_never_green(project):
    project.write(test_a="import pytest\ndef test_a(): pytest.exit('enough', 0)\ndef test_b(): pass")
    assert project.run("--workers", "1").expect(2, "enough").outcomes == {"test_a": "not-run", "test_b": "not-run"}


def test_an_id_that_differs_between_workers_is_an_error_and_not_a_loss(project):
    project.write(
        test_a="""
        import os, pytest
        @pytest.mark.parametrize("pid", [os.getpid()])
        def test_it(pid): pass
        """
    )
    run = project.run("--isolate", "test", "--collect", "each").expect(1, "give it explicit ids")
    assert list(run.outcomes.values()) == ["error"]


@pytest.mark.parametrize(("flag", "phrase"), [("--collect-only", "<Function test_b>"), ("--markers", "mark.kernlane")])
def test_pytest_flags_that_only_inform(project, flag, phrase):
    project.write(test_a=THREE_TESTS)
    project.run("--", flag).expect(0, phrase)


def test_plain_pytest_gets_the_marker_and_nothing_else(project):
    del project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
    project.env = {name: value for name, value in project.env.items() if not name.startswith("KERNLANE")}
    project.write(
        test_a="""
        import sys, pytest
        @pytest.mark.kernlane(memory="9999GiB")
        def test_it():
            loaded = {name for name in sys.modules if name.startswith(("kernlane", "torch"))}
            assert loaded == {"kernlane", "kernlane._plugin"}
        """
    )
    project.start_module("pytest", "--strict-markers").finish().expect(0, "1 passed")
    assert not (project.root / ".kernlane").exists()


def test_xdists_hook_for_telling_workers_things(project):
    project.write(
        conftest="def pytest_configure_node(node): node.workerinput['port'] = 8000",
        test_a="def test_it(pytestconfig): assert pytestconfig.workerinput['port'] == 8000",
    )
    project.run("--", "-p", "xdist").expect(0)


def test_output_from_c_belongs_to_the_test_that_printed_it(project):
    project.write(test_a="import ctypes\ndef test_it(): ctypes.CDLL(None).printf(b'from C'); assert False")
    assert "from C" in project.run().expect(1).tests["test_it"]["output"]


@pytest.mark.parametrize("flags", ["--workers 0", "--workers 1", "--workers 0 --coverage"])
def test_a_file_that_a_plugin_leaves_open_is_flushed(project, flags):
    conftest = """
        class Logger:
            def __init__(self, config): self.config, self.file = config, open("signals/log", "a")
            def pytest_runtest_logstart(self, nodeid): print(nodeid, file=self.file)
        def pytest_configure(config):
            if not hasattr(config, "workerinput"):
                config.pluginmanager.register(Logger(config))
    """
    project.write({"src/lib/__init__.py": "X = 1"}, conftest=conftest, test_a="import lib\ndef test_it(): pass")
    project.run(*flags.split()).expect(0)
    assert project.log == ["test_a.py::test_it"]


@pytest.mark.parametrize("collect", ["once", "each"])
def test_files_that_the_tests_leave_open_are_flushed(project, collect):
    test_a = """
        files = [open("signals/log", "a")]
        def test_it():
            files.append(open("signals/log", "a"))
            for file, opener in zip(files, ["the module", "the test"]):
                print(opener, file=file)
    """
    project.write(test_a=test_a)
    project.run("--workers", "1", "--collect", collect).expect(0)
    assert sorted(project.log) == ["the module", "the test"]


def test_a_test_may_collect(project):
    project.write(
        test_a="def test_it(request): (m := request.node.parent).ihook.pytest_make_collect_report(collector=m)"
    )
    project.run().expect(0, "1 passed")


@pytest.mark.parametrize("setting", ["", "gc.set_threshold(0)", "gc.set_threshold(500, 5, 7)"])
def test_the_garbage_collector_is_as_the_suite_left_it(project, setting):
    usual = subprocess.check_output([sys.executable, "-c", "import gc; print(gc.get_threshold())"], text=True)
    project.write(
        conftest=f"USUAL = {usual}",
        test_a=f"""
        import gc, conftest
        {setting}
        def test_it():
            found = gc.get_threshold()
            gc.set_threshold(*conftest.USUAL)
            {setting}
            assert found == gc.get_threshold()
        """,
    )
    project.run().expect(0, "1 passed")
