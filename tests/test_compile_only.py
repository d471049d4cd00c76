"""``--compile-only``: what becomes of each kind of test, for each target."""

import os
import shutil
import xml.etree.ElementTree as ET

import pytest

pytestmark = pytest.mark.usefixtures("toyjit")

KINDS = """
    import multiprocessing, subprocess, sys, unittest, pytest, toyjit
    from toyjit import run, tune, BROKEN
    from concurrent.futures import ThreadPoolExecutor

    def test_two_kernels(): run("//1"); run("//2"); run("//1")
    def test_value_check(): assert run() == "real"
    def test_second_is_broken(): run(); run(BROKEN)
    def test_bug_after_a_launch(): run(); len(1)
    def test_too_much_shared_memory(): run(shared_memory=200 * 1024)
    def test_untouched_passes(): pass
    def test_untouched_fails(): assert False
    def test_skips_itself(): run(); pytest.skip("its own")
    def test_converges():
        while run() != "real": pass

    def test_swallows():
        run()
        try: run(BROKEN)
        except RuntimeError: pass
    @pytest.mark.kernlane(allow_faults=True)
    def test_may_swallow(): test_swallows()
    def test_skips_what_is_broken():
        try: run(BROKEN)
        except RuntimeError: pytest.skip("unsupported")
    @pytest.fixture
    def checked_afterwards(): yield; return 1 / (run() == "real")
    def test_teardown_checks(checked_afterwards): run()
    def test_expects():
        run()
        with pytest.raises(RuntimeError): run(BROKEN)
    def test_no_kernel():
        with pytest.raises(RuntimeError): run(BROKEN)
    @pytest.mark.xfail(strict=True)
    def test_wrong_on_a_real_gpu(): run()
    @pytest.mark.xfail
    def test_known_not_to_compile(): run(BROKEN)

    def test_some_discarded(): tune(BROKEN, "//1", "//2")
    def test_all_discarded(): tune(BROKEN, BROKEN + " ")

    @pytest.fixture(scope="module")
    def result(): return run("//shared")
    @pytest.mark.parametrize("i", range(2))
    def test_shared_fixture(result, i): assert result == "real"
    @pytest.fixture
    def checked(): return 1 / (run() == "real")
    def test_fixture_checks(checked): raise SystemError

    def test_thread(): ThreadPoolExecutor().submit(run).result()
    def test_child(): subprocess.run([sys.executable, "-c", "import toyjit; toyjit.run()"], check=True)
    def test_broken_in_a_fork():
        child = multiprocessing.get_context("fork").Process(target=test_swallows); child.start(); child.join()

    class TestCase(unittest.TestCase):
        def test_unittest(self): self.assertEqual(run(), "real")
        def test_unittest_expects(self):
            run(); self.assertRaises(RuntimeError, run, BROKEN)
"""
EXPECTED = {
    "compiled": """two_kernels value_check converges may_swallow expects wrong_on_a_real_gpu some_discarded
        shared_fixture[0] shared_fixture[1] fixture_checks thread child unittest unittest_expects teardown_checks""",
    "failed": """second_is_broken bug_after_a_launch too_much_shared_memory untouched_fails swallows all_discarded
        broken_in_a_fork skips_what_is_broken""",
    "passed": "untouched_passes",
    "skipped": "skips_itself no_kernel",
    "xfailed": "known_not_to_compile",
}


def test_a_decorated_test_is_excused_for_a_shared_fixture_that_an_earlier_test_set_up(project):
    project.write({"pytest.ini": "[pytest]\npython_functions = check_*"})
    project.write(
        test_a="""
        import functools, pytest, toyjit
        def decorated(test): return functools.wraps(test)(lambda *args, **kwargs: test(*args, **kwargs))
        @pytest.fixture(scope="module")
        def result(): return toyjit.run()
        def check_first(result): pass
        @decorated
        def check_values(result): assert result == "real"
        def test_sign(result): assert result > 0
        def check_wrong_anyway(result): test_sign(-1)
        """
    )
    outcomes = project.run("--compile-only", "sm_80", "--workers", "1").outcomes
    assert outcomes == {"check_first": "compiled", "check_values": "compiled", "check_wrong_anyway": "failed"}


def test_each_kind_of_test(project):
    project.write(test_a=KINDS)
    run = project.run("--compile-only", "sm_80,sm_90a").expect(1, "discarded by an autotuner")
    ampere, hopper = run.compiled_for("sm_80"), run.compiled_for("sm_90a")
    expected = {f"test_{name}": outcome for outcome, names in EXPECTED.items() for name in names.split()}
    assert {name: test["outcome"] for name, test in ampere.items()} == expected
    assert [name for name in expected if hopper[name]["outcome"] != expected[name]] == ["test_too_much_shared_memory"]
    assert (hopper["test_two_kernels"]["kernels"], hopper["test_two_kernels"]["stopped_early"]) == (2, False)
    assert (hopper["test_value_check"]["kernels"], hopper["test_value_check"]["stopped_early"]) == (1, True)
    assert (hopper["test_some_discarded"]["kernels"], len(hopper["test_some_discarded"]["discarded"])) == (2, 1)
    assert hopper["test_teardown_checks"]["stopped_early"]
    for name, phrase in {
        "second_is_broken": "It does not compile for sm_80: RuntimeError: ptxas",
        "swallows": "Something caught the error",
        "all_discarded": "no.such",
        "too_much_shared_memory": "needs 204800 bytes of shared memory, and sm_80 has 166912",
        "no_kernel": "reached no kernel",
    }.items():
        assert phrase in ampere[f"test_{name}"]["message"]


def test_a_cached_kernel_counts_and_the_reports_never_say_passed(project):
    project.write(test_a="import toyjit\ndef test_a(): toyjit.run()")
    for _cache in ("cold", "warm"):
        run = project.run("--compile-only", "sm_80,sm_90a", "--", "-v")
        run.expect(0, "2 compiled", "test_a [sm_90a] COMPILED", "compiled for sm_80: 1 test with 1 kernel")
        assert "passed" not in run.output.lower()
    cases = list(ET.parse(run.out / "junit.xml").iter("testcase"))
    assert [case.get("name") for case in cases] == ["test_a [sm_80]", "test_a [sm_90a]"]
    assert [child.tag for child in cases[0]] == ["properties"]
    properties = {each.get("name"): each.get("value") for each in cases[0].iter("property")}
    assert properties == {"kernlane_outcome": "compiled", "target": "sm_80", "kernels": "1"}


def test_a_strict_autotuner(project):
    project.configure("strict_autotune = true")
    project.write(test_a="import toyjit\ndef test_a(): toyjit.tune('', toyjit.BROKEN)")
    project.run("--compile-only", "sm_80").expect(1, "strict_autotune forbids", "no.such")


def test_each_target_collects_for_itself(project):
    project.write(
        test_a="""
        import pytest, toyjit
        if toyjit.target() == "sm_80": pytest.skip("too old", allow_module_level=True)
        @pytest.mark.parametrize("target", [toyjit.target()])
        def test_a(target): toyjit.run()
        """
    )
    run = project.run("--compile-only", "sm_80,sm_90a,sm_100a", "--workers", "1").expect(0)
    assert [(test["id"], test["target"], test["outcome"]) for test in run.results["tests"]] == [
        ("test_a.py", "sm_80", "skipped"),
        ("test_a.py::test_a[sm_90a]", "sm_90a", "compiled"),
        ("test_a.py::test_a[sm_100a]", "sm_100a", "compiled"),
    ]


def test_a_conftest_sees_the_stand_in_in_the_main_process_too(project):
    project.write(
        conftest="import toyjit\nassert toyjit.target() == 'sm_80'", test_a="from toyjit import run as test_a"
    )
    project.run("--compile-only", "sm_80", "--collect", "each").expect(0, "1 compiled")


def test_a_crash_retries_and_last_failed_go_by_target(project):
    project.write(
        test_a="""
        import os, toyjit
        def test_crash(): toyjit.run(); toyjit.target() == "sm_80" and os.abort()
        def test_fine(): toyjit.run()
        """
    )
    run = project.run("--compile-only", "sm_80,sm_90a", "--retries", "1", "--isolate", "file").expect(1, "3 compiled")
    assert [(t["target"], t["outcome"], len(t["attempts"])) for t in run.results["tests"] if "crash" in t["id"]] == [
        ("sm_80", "crashed", 1),
        ("sm_90a", "compiled", 0),
    ]
    assert project.run("--compile-only", "sm_90a", "--", "--lf").outcomes == {"test_crash": "compiled"}


def test_a_preloaded_module_still_sees_the_stand_in(project):
    project.configure('[tool.kernlane]\npreload = ["early"]')
    project.write(early="import toyjit\nTARGET = toyjit.target()")
    project.write(test_a="import early\ndef test_a(): assert early.TARGET == 'sm_80'")
    project.run("--compile-only", "sm_80").expect(0, "1 passed", "no test was compiled")


def test_an_installed_package_brings_its_adapter_through_an_entry_point(project):
    project.write({"pyproject.toml": "", "toy-1.dist-info/METADATA": "Name: toy\nVersion: 1\n"})
    project.write({"toy-1.dist-info/entry_points.txt": "[kernlane.jits]\ntoyjit = toyjit:attach\n"})
    project.write(test_a="import toyjit\ndef test_a(): toyjit.run()")
    project.run("--compile-only", "sm_80").expect(0, "1 compiled")


@pytest.fixture
def tests_that_log(project):
    """The JIT is imported only inside a test."""
    project.write(
        test_a="from signal_box import *\ndef test_a(): log('ran')\ndef test_b():\n import toyjit; toyjit.run()"
    )


@pytest.mark.usefixtures("tests_that_log")
class TestBeforeAnyTest:
    def test_a_toolchain_that_is_too_old(self, project):
        project.write({"bin/ptxas": '#!/bin/sh\necho "release 12.4, V12"\n[ "$1" != -arch=sm_100a ]\n'})
        (project.root / "bin/ptxas").chmod(0o755)
        project.env["PATH"] = f"{project.root / 'bin'}:{project.env['PATH']}"
        project.run("--compile-only", "sm_80,sm_100a").expect(11, "does not know sm_100a. Use CUDA 12.8 or later")
        assert project.log == []

    def test_no_compiler(self, project):
        project.env["PATH"] = ":".join(d for d in os.get_exec_path() if not shutil.which("ptxas", path=d))
        project.run("--compile-only", "sm_80").expect(11, "toyjit finds no CUDA compiler")
        assert project.log == []

    def test_a_release_that_the_adapter_cannot_hook(self, project):
        with (project.root / "toyjit.py").open("a") as file:
            file.write("__version__ = '9.9'\ndel attempt\n")
        project.run("--compile-only", "sm_80").expect(11, "the adapter for toyjit 9.9 can't hook it", "'attempt'")
        assert project.log == []


@pytest.mark.parametrize(
    ("flags", "code", "phrase"),
    [
        (["sm_90x"], 4, "'sm_90x' is not a target"),
        (["sm_199"], 11, "sm_199 is unknown"),
        (["sm_80", "--runner", "xdist"], 4, "--compile-only needs the pool"),
        (["sm_80", "--compile-ahead"], 4, "Drop --compile-ahead"),
    ],
)
def test_bad_flags(project, flags, code, phrase):
    project.write(test_a="def test_a(): pass")
    project.run("--compile-only", *flags).expect(code, phrase)
