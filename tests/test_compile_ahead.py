"""``--compile-ahead``: kernels are built with no lease, and only the device pass judges."""

import pytest

from harness import eventually
from kernlane._os.host import cpu_count

TESTS = """
    import pytest, toyjit, kernels
    from signal_box import *
    AHEAD = not os.environ["KERNLANE_DEVICES"]

    @pytest.mark.parametrize("i", range(4))
    def test_kernel(i):
        log("ahead" if AHEAD else "device")
        assert toyjit.run(f"//{kernels.NAME} {i}") == "real"
"""


@pytest.fixture
def gpu(standin_project, toyjit):
    standin_project.write(test_a=TESTS, kernels="NAME = 'first'")
    return standin_project


def rehearsals(project, *flags):
    (project.root / "signals" / "log").unlink(missing_ok=True)
    project.run("--compile-ahead", *flags).expect(0, "4 passed", "left 0 kernels to compile under a lease")
    assert project.log.count("device") == 4
    return project.log.count("ahead")


def test_without_it_kernels_are_compiled_under_a_lease(gpu):
    assert [test["kernels_under_lease"] for test in gpu.run().expect(0).tests.values()] == [1] * 4


@pytest.mark.parametrize("flags", [("--workers", "1"), ("--workers", "3"), ("--isolate", "file")])
def test_only_a_cold_cache_is_filled(gpu, flags):
    assert [rehearsals(gpu, *flags), rehearsals(gpu, *flags)] == [4, 0]


@pytest.mark.parametrize("flags", [("--compile-ahead",), ("--compile-only", "sm_80,sm_86,sm_90", "--collect", "each")])
def test_worker_numbers_stay_below_the_count(gpu, flags):
    gpu.write(
        conftest="""
        from signal_box import *
        def pytest_runtest_setup():
            log(f"number {os.environ['PYTEST_XDIST_WORKER'][2:]} {os.environ['PYTEST_XDIST_WORKER_COUNT']}")
        """,
        test_a=TESTS.replace(' == "real"', ""),
    )
    gpu.run("--workers", "1", *flags).expect(0)
    numbers = [line.split()[1:] for line in gpu.log if line.startswith("number")]
    assert len(numbers) >= 8
    assert all(int(number) < int(count) for number, count in numbers)


def test_what_makes_a_cache_cold(gpu):
    rehearsals(gpu)
    gpu.write(kernels="NAME = 'the second'")
    assert rehearsals(gpu) == 4
    next(
        file for file in sorted((gpu.root / "cache").iterdir(), key=lambda f: -f.stat().st_mtime_ns) if not file.suffix
    ).unlink()
    assert rehearsals(gpu) == 1
    gpu.env["TOY_CACHE"] = "elsewhere"
    assert rehearsals(gpu) == 4
    gpu.write({".kernlane/compiled.json": "[damaged"})
    assert rehearsals(gpu) == 4


def test_a_change_that_it_cannot_see_costs_one_run(gpu):
    gpu.write(kernels="import os\nNAME = os.environ.get('NAME')")
    rehearsals(gpu)
    gpu.env["NAME"] = "another"
    gpu.run("--compile-ahead").expect(0, "left 4 kernels to compile under a lease")
    assert rehearsals(gpu) == 4


def test_the_device_pass_does_not_wait_for_the_whole_suite(gpu):
    gpu.write(
        test_a=f"""{TESTS}
    def test_slow_to_compile():
        if AHEAD: tell("compiling"); wait_for("go")
    """
    )
    started = gpu.start("run", "--compile-ahead", "--workers", "1")
    gpu.wait_for("compiling")
    eventually(lambda: "device" in gpu.log)
    gpu.tell("go")
    started.finish().expect(0, "5 passed")


@pytest.mark.skipif(cpu_count() < 2, reason="needs a worker with several threads")
@pytest.mark.parametrize(
    ("variable", "statement", "while_compiling"),
    [
        ({}, "", 1),
        ({"OMP_NUM_THREADS": "2"}, "", None),
        ({}, "torch.set_num_threads(torch.get_num_threads() + 1)", None),
    ],
    ids=["Kernlane's number", "the user's", "the suite's"],
)
def test_the_device_pass_has_one_thread_while_the_cores_compile(gpu, variable, statement, while_compiling):
    gpu.env.pop("OMP_NUM_THREADS", None)
    gpu.env |= variable
    gpu.write(
        test_a=f"""
        import torch
        from signal_box import *
        {statement}
        AHEAD, THREADS = not os.environ["KERNLANE_DEVICES"], torch.get_num_threads()

        def test_early():
            if not AHEAD:
                threads = torch.get_num_threads()
                tell("go")
                assert threads == ({while_compiling} or THREADS)

        def test_last_to_compile():
            wait_for("go")
            assert AHEAD or torch.get_num_threads() == THREADS
        """
    )
    gpu.run("--compile-ahead", "--workers", "1").expect(0, "2 passed")


def test_it_decides_no_verdict(gpu):
    gpu.write(
        test_a=f"""{TESTS}
    def test_crashes(): AHEAD and os.abort()
    def test_hangs(): AHEAD and time.sleep(1000)
    def test_fails(): assert not AHEAD
    def test_exits(): AHEAD and pytest.exit("stop")
    def test_skips(): AHEAD and pytest.skip()
    @pytest.mark.parametrize("where", [AHEAD])
    def test_has_another_id(where): pass
    def test_really_broken(): toyjit.run(toyjit.BROKEN)
    @pytest.mark.kernlane(requires="sm_100a")
    def test_newer(): toyjit.run(toyjit.NEEDS_SM_100A)
    """
    )
    run = gpu.run("--compile-ahead", "--timeout", "5").expect(1, "1 failed, 10 passed, 1 compiled")
    assert run.outcomes["test_really_broken"] == "failed"
    assert "compiling test_a.py::test_crashes ahead, the worker" in run.notes


@pytest.mark.parametrize("trouble", ["os.abort()", "raise SystemError"])
def test_a_suite_that_cannot_start_on_the_stand_in_still_runs(gpu, trouble):
    gpu.write(conftest=f"import os\nif not os.environ['KERNLANE_DEVICES']: {trouble}")
    gpu.run("--compile-ahead").expect(0, "4 passed", "the remaining tests are not compiled ahead", "left 4 kernels")


def test_tests_with_a_capability_still_come_last(gpu):
    gpu.configure("[tool.kernlane.capabilities.sdma]")
    gpu.write(
        test_0="""
        import os, pytest, signal_box
        @pytest.mark.kernlane(capability="sdma")
        def test_sdma(): os.environ["KERNLANE_DEVICES"] and signal_box.log("sdma")
        """
    )
    gpu.run("--compile-ahead").expect(0, "5 passed")
    assert gpu.log[-1] == "sdma"


def test_with_no_gpu_it_says_that_it_did_nothing(project):
    project.write(test_a="def test_a(): pass")
    project.run("--compile-ahead").expect(0, "--compile-ahead did nothing")
