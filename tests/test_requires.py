"""``requires`` and `target_scope`: compiling some tests in a run where the others really run."""

import os
import shutil

import pytest

from harness import RUNNERS

pytestmark = pytest.mark.usefixtures("toyjit")

MARKED = """
    import pytest, toyjit
    from signal_box import *

    @pytest.mark.parametrize("target", [
        pytest.param(target, marks=pytest.mark.kernlane(requires=target, memory="1GiB"))
        for target in ("sm_80", "sm_90a", "sm_100", "sm_100f", "sm_100a")
    ])
    def test_marked(target):
        log(f"{target} {os.environ['KERNLANE_DEVICES'] or 'nothing'}")
        assert toyjit.run() == "real"
    @pytest.mark.parametrize("i", range(4))
    def test_plain(i): assert toyjit.run() == "real"
"""


@pytest.mark.parametrize("flags", [("--workers", "1"), ("--workers", "3"), ("--isolate", "file")])
def test_what_no_device_can_run_is_compiled(standin_project, flags):
    standin_project.env |= {"STANDIN_CAPABILITY": "75", "STANDIN_LATER_CAPABILITY": "103"}
    standin_project.write(test_a=MARKED)
    run = standin_project.run(*flags).expect(0, "7 passed, 2 compiled")
    assert {name: test["target"] for name, test in run.tests.items() if test["outcome"] == "compiled"} == {
        "test_marked[sm_90a]": "sm_90a",
        "test_marked[sm_100a]": "sm_100a",
    }
    assert set(standin_project.log) == {"sm_80 1", "sm_100 1", "sm_100f 1", "sm_90a nothing", "sm_100a nothing"}


def test_with_no_compiler_it_is_skipped(project):
    project.write(test_a=MARKED.replace('def test_plain(i): assert toyjit.run() == "real"', "def test_plain(i): pass"))
    project.env["PATH"] = ":".join(d for d in os.get_exec_path() if not shutil.which("ptxas", path=d))
    project.run().expect(0, "4 passed, 5 skipped", "skipped: toyjit finds no CUDA compiler")


def test_an_adapter_that_cannot_hook_never_reports_compiled(project):
    project.write(test_a=MARKED)
    with (project.root / "toyjit.py").open("a") as file:
        file.write("del attempt\n")
    project.run().expect(0, "4 passed, 5 skipped", "skipped: the adapter for toyjit can't hook it")


@pytest.mark.parametrize("runner", ["xdist", "single"])
def test_without_the_pool_it_is_skipped(standin_project, runner):
    standin_project.write(test_a=MARKED)
    standin_project.run(*RUNNERS[runner]).expect(0, "6 passed, 3 skipped", "The pool would compile it")


def test_a_wrong_marker_fails_the_compile_only_lane(project):
    project.write(
        test_a="""
        import pytest, toyjit
        @pytest.mark.kernlane(requires="sm_90")
        def test_wrong(): toyjit.run(toyjit.NEEDS_SM_100A)
        @pytest.mark.kernlane(requires="sm_120a")
        def test_unchecked(): toyjit.run()
        """
    )
    run = project.run("--compile-only", "sm_80,sm_90a,sm_100a").expect(1, "some tests require sm_120a")
    wrong = [test for test in run.results["tests"] if "wrong" in test["id"]]
    assert [test["outcome"] for test in wrong] == ["skipped", "failed", "compiled"]
    assert "marked requires='sm_90', which promises that it runs on sm_90a" in wrong[1]["message"]
    assert "tcgen05" in wrong[1]["message"].partition("\n")[0]


SCOPES = """
    import functools, kernlane, toyjit
    remembered = functools.cache(lambda: toyjit.target())

    def test_nests():
        with kernlane.target_scope("sm_100a"):
            with kernlane.target_scope("sm_90a"):
                toyjit.run(toyjit.NEEDS_SM_90A)
            toyjit.run(toyjit.NEEDS_SM_100A)
            remembered()
        assert (toyjit.target(), toyjit.run()) == ("sm_90", "real")
    def test_unaffected(): assert remembered() == "sm_90"
    def test_value_check_inside():
        with kernlane.target_scope("sm_80"): assert toyjit.run() == "real"
    def test_real_failure_outside():
        with kernlane.target_scope("sm_80"): toyjit.run()
        assert toyjit.run() == "wrong"
"""


def test_target_scope_in_a_normal_run(project):
    project.write(test_a=SCOPES)
    run = project.run("--workers", "1")
    assert list(run.outcomes.values()) == ["compiled", "passed", "compiled", "failed"]
    assert run.tests["test_nests"]["kernels"] == 2


def test_target_scope_under_plain_pytest(project):
    project.write(test_a=SCOPES)
    project.start_module("pytest", "-k", "nests").finish().expect(0, "1 passed")
