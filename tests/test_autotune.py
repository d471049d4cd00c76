"""``--autotune`` with a tuner that comes with its own adapter, and needs no GPU."""

import json

import pytest

from harness import STANDINS, every_runner

KERNELS = """
    import os, time
    from toytuner import tuned

    @tuned(16, 32, 64, 2048)
    def sound(block): return block
    @tuned(16, 32, 64)
    def negate(block): return 1 if block == 32 else -1
    @tuned(16, 32, 64)
    def dies(block): return block != 32 or os.abort()
    @tuned(2048, 4096)
    def huge(block): pass
"""


def set_up(project, settings="", **tests):
    adapter = 'adapters = {toytuner = "toytuner:attach"}'
    project.write({"pyproject.toml": f"[tool.kernlane]\nrechecks = 0\n[tool.kernlane.autotune]\n{adapter}\n{settings}"})
    project.write(toytuner=(STANDINS / "toytuner.py").read_text(), kernels=KERNELS, **tests)


def logged(project, prefix=""):
    lines = (project.root / "signals/log").read_text().splitlines() if (project.root / "signals/log").exists() else []
    return [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]


def test_one_follows_the_seed_and_times_nothing(project):
    set_up(
        project,
        test_a="""
        from kernels import *
        AT_IMPORT = sound()
        def test_a(): assert sound(1) == sound(2) == AT_IMPORT
        def test_none_fits(): huge()
        """,
    )
    runs = [
        project.run("--autotune", "one", "--seed", seed, "--out", f"out{n}").expect(1) for n, seed in enumerate("002")
    ]
    chosen = [run.tests["test_a"]["configs"] for run in runs]
    assert all(run.outcomes == {"test_a": "passed", "test_none_fits": "failed"} for run in runs)
    assert chosen[0] == chosen[1]
    assert len({config for [config] in chosen}) > 1
    assert "does not fit" in runs[0].tests["test_none_fits"]["message"]
    assert not logged(project)


def test_a_failure_under_one_names_the_configuration_and_the_way_back(project):
    set_up(project, test_a="from kernels import *\ndef test_a(): assert sound() == 64")
    run = project.run("--autotune", "one", "--seed", "none").expect(1, "sound(16)", "`--autotune tune` leaves")
    assert "--autotune one" in run.tests["test_a"]["command"]
    assert "sound(16)" in run.tests["test_a"]["message"]
    assert project.run().expect(0).tests["test_a"]["configs"] == []


SUITE = """
    import random, subprocess, sys, unittest, pytest
    from kernels import *
    from signal_box import log

    @pytest.fixture(scope="module")
    def shared():
        log("shared up")
        yield
        log("shared down")
    @pytest.fixture
    def own(request, tmp_path):
        yield []
        log(f"own {request.node.report_of_call.outcome}")

    def test_sound(shared, own, capsys):
        own.append(block := sound())
        print("once")
        assert (len(own), capsys.readouterr().out) == (1, "once\\n")
        log(f"sound {block} {random.random()}")
    def test_wrong(): assert sound() and negate() == -1
    def test_no_tuner(): log("plain")
    def test_in_a_child():
        subprocess.run([sys.executable, "-c", "import kernels; exit(kernels.negate() + 1)"], check=True)
    @pytest.mark.xfail(strict=True)
    def test_expected(): assert negate() == 0
    class TestClass:
        def test_fresh_instance(self):
            assert not vars(self)
            self.block = sound()
    class Case(unittest.TestCase):
        def setUp(self): self.blocks = []
        def test_case_wrong(self): self.assertEqual(negate(), -1)
        def test_case_sound(self):
            self.blocks.append(sound())
            self.assertEqual(len(self.blocks), 1)
"""
KEEPS_REPORTS = """
    import pytest
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(item):
        report = yield
        setattr(item, f"report_of_{report.when}", report)
        return report
"""


@every_runner
def test_all_fails_only_the_tests_of_the_wrong_configuration(project, runner):
    set_up(project, test_a=SUITE, conftest=KEEPS_REPORTS)
    run = project.run("--autotune", "all", *runner).expect(1, "wrong configuration: test_a.py::test_wrong: negate(32)")
    wrong = {"test_wrong", "test_in_a_child", "test_case_wrong"}
    assert {name: test["configs_at_fault"] for name, test in run.tests.items() if test["outcome"] == "failed"} == {
        name: ["negate(32)"] for name in wrong
    }
    assert sorted(set(run.outcomes.values())) == ["failed", "passed", "xfailed"]
    assert "3 failed, 4 passed, 1 xfailed" in run.output
    sound = run.tests["test_sound"]
    assert (sound["configs_checked"], sound["configs_unchecked"]) == (3, 0)
    assert "2048 does not fit" in sound["discarded"][0]
    blocks, numbers = zip(*map(str.split, logged(project, "sound ")), strict=True)
    assert (set(blocks), len(set(numbers))) == ({"16", "32", "64"}, 1)
    assert logged(project, "own ") == ["passed"] * len(blocks)
    assert (logged(project, "shared "), logged(project, "plain"), logged(project, "timed")) == (
        ["up", "down"],
        [""],
        [],
    )


def test_a_crash_names_the_configuration(project):
    set_up(project, test_a="from kernels import *\ndef test_dies(): dies()\ndef test_next(): sound()")
    tests = project.run("--autotune", "all").expect(1).tests
    assert (tests["test_dies"]["outcome"], tests["test_dies"]["configs"]) == ("crashed", ["dies(32)"])
    assert "dies(32)" in tests["test_dies"]["message"]
    assert tests["test_next"]["outcome"] == "passed"


def test_what_is_left_unchecked_is_said(project):
    set_up(
        project,
        "max_runs = 2",
        test_a="""
        import pytest
        from toytuner import tuned
        many = tuned(1, 2, 3, 4, 5)(abs)
        @pytest.fixture(scope="module")
        def shared(): return many()
        def test_bounded(): many()
        def test_out_of_reach(shared): pass
        """,
    )
    project.run("--autotune", "all").expect(
        0, "not checked: test_a.py::test_bounded: 3 of 5", "not checked: test_a.py::test_out_of_reach: 4 of 5"
    )


def test_a_teardown_that_fails_between_runs_is_not_lost(project):
    set_up(
        project,
        test_a="""
        import pytest
        from kernels import *
        @pytest.fixture
        def outputs():
            yield (outputs := [])
            assert outputs == [-1], "found in the teardown"
        def test_a(outputs): outputs.append(negate())
        """,
    )
    test = project.run("--autotune", "all", "--seed", "none").expect(1).tests["test_a"]
    assert "found in the teardown" in test["message"]
    assert test["configs"] == ["negate(32)"]


def test_an_exempt_test_tunes_whatever_ran_before_it(project):
    set_up(
        project,
        'exempt = ["test_a.py::test_tuner"]',
        test_a="""
        import pytest
        from kernels import *
        def test_before(): assert sound() == 16
        @pytest.mark.parametrize("case", [1])
        def test_tuner(case): assert sound() == 64
        def test_tuner_not(): assert sound() == 16
        """,
    )
    project.run("--autotune", "one", "--seed", "none", "--workers", "1").expect(0, "3 passed")


def test_a_choice_of_one_worker_serves_the_others(project):
    set_up(
        project,
        test_a="""
        from kernels import *
        from signal_box import tell, wait_for
        def test_a(): tell("a"); wait_for("b"); assert sound() == 64
        def test_b(): tell("b"); wait_for("a"); assert sound() == 64
        """,
    )
    for runs in (1, 2):
        project.run("--workers", "2").expect(0)
        assert len(logged(project, "timed sound")) == runs


@pytest.mark.parametrize(("mode", "code"), [("tune", 0), ("all", 11)])
def test_an_adapter_that_does_not_fit(project, mode, code):
    set_up(project, test_a="from kernels import *\ndef test_a(): assert sound() == 64")
    (file := project.root / "toytuner.py").write_text(file.read_text().replace('"search")', '"renamed")'))
    run = project.run("--autotune", mode).expect(code)
    assert "can't hook it: AttributeError" in (run.output if code else (run.out / "run.log").read_text())


def test_all_keeps_a_history_of_its_own_and_a_rerun_says_if_it_differs(project):
    set_up(project, test_a="from kernels import *\ndef test_a(): assert negate() == -1")
    project.run("--autotune", "all", "--size", "full", "--out", "out").expect(1)
    project.run("--rerun-failed", "out/results.json").expect(0, "the earlier run had --autotune all")
    [sizes] = json.loads((project.root / ".kernlane/history.json").read_text())["models"].values()
    assert {size: tests["test_a.py::test_a"]["failed"] for size, tests in sizes.items()} == {
        "full, autotune all": True,
        "full": False,
    }


def test_the_lanes_of_init(inline):
    inline.write({"kernels/__init__.py": "import triton", "tests/test_a.py": "def test_a(): pass"})
    lanes = inline.kernlane("init", "--dry-run").expect(0).output
    assert (lanes.count('autotune="one", tags=["pr"]'), lanes.count('autotune="all", tags=["nightly"]')) == (3, 1)


def test_the_bench_tunes_as_the_library_does(project):
    set_up(
        project,
        test_a="""
        import os, sys
        from kernels import *
        def test_a(time_kernel):
            assert time_kernel(sound) == 64 and "kernlane._tuning.tuning" not in sys.modules
        """,
    )
    project.commit()
    run = project.kernlane("bench", "--base", "HEAD", "--max-rounds", "5", "--threshold", "1000").expect(0)
    assert logged(project, "timed"), run.output
