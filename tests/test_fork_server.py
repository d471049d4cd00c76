"""Preloading, workers' lives, and threads."""

import pytest

from kernlane._os import host

PIDS = """
    import pytest
    from signal_box import *
    @pytest.mark.parametrize("i", range(6))
    def test_it(i): log(os.getpid())
"""


def preload(project, *modules):
    project.write({"pyproject.toml": f"[tool.kernlane]\npreload = {list(modules)}"})


def test_workers_live_long_and_a_preloaded_module_is_imported_once(project):
    preload(project, "heavy")
    project.write(heavy="from signal_box import log\nlog('import')", test_a=f"\n    import heavy{PIDS}", test_b=PIDS)
    project.run("--workers", "2").expect(0, "12 passed")
    assert project.log.count("import") == 1
    assert len(set(project.log[1:])) <= 2


def test_the_controller_collects_nothing_and_the_server_loads_no_conftest(project):
    project.write(
        conftest="from signal_box import *\nlog('conftest')",
        test_a="from signal_box import *\nlog('module')\ndef test_it(): pass",
    )
    project.run("--workers", "2").expect(0)
    assert project.log == ["conftest", "conftest", "module"]


def test_a_module_that_starts_cuda_is_named_and_left_to_pinned_workers(gpu_project):
    preload(gpu_project, "json", "eager")
    gpu_project.write(
        eager="import os, gpu\ngpu.start()\nPID, DEVICES = os.getpid(), os.environ['KERNLANE_DEVICES']",
        test_a="""
        import os, eager, gpu
        def test_it():
            assert (eager.PID, eager.DEVICES) == (os.getpid(), "0")
            gpu.work()
        """,
    )
    assert (
        "eager is not preloaded, so each worker imports it: importing it starts CUDA"
        in gpu_project.run().expect(0).notes
    )


@pytest.mark.parametrize("module", ["curious", "torch"])
def test_a_refused_launch_is_caught_after_preloading(gpu_project, module):
    """On the real driver, a fork of `curious` loses the error log's listener, and crashes."""
    preload(gpu_project, module)
    gpu_project.write(
        curious="import pynvml\npynvml.nvmlInit()",
        test_a=f"import {module}, gpu\ndef test_it(): gpu.launch(threads=4096)",
    )
    run = gpu_project.run().expect(1)
    assert "The driver refused this launch" in run.output
    assert ("so each worker imports it: importing it loads NVML" in run.notes) is (module == "curious")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()", "starts a thread"),
        ("import os\nassert 'PYTEST_VERSION' not in os.environ or 'PYTEST_XDIST_WORKER' in os.environ", "raised"),
        ("import os\n'PYTEST_XDIST_WORKER' in os.environ or os.abort()", "SIGABRT"),
    ],
    ids=["thread", "exception", "crash"],
)
def test_other_modules_that_spoil_the_server(project, source, reason):
    preload(project, "spoiler")
    project.write(spoiler=source, test_a="import spoiler\ndef test_it(): pass")
    assert reason in project.run().expect(0).notes


def test_torch_is_preloaded_unasked_and_openmp_survives_the_fork(project):
    project.env["OMP_NUM_THREADS"] = "2"
    project.write(
        warm="import torch\ntorch.ones(10**7).sin()",
        test_a="""
        import sys
        PRELOADED = "torch" in sys.modules
        import torch
        def test_it():
            assert PRELOADED and torch.get_num_threads() == 2
            assert torch.ones(10**7).cos().min() > 0
        """,
    )
    project.run().expect(0)
    preload(project, "warm")
    project.run("--timeout", "120").expect(0)


def test_a_setting_that_a_conftest_makes_precedes_preloading(project):
    preload(project, "reader")
    project.write(
        reader="import os\nSEEN = os.environ.get('TRITON_INTERPRET')",
        conftest="import os\nos.environ['TRITON_INTERPRET'] = '1'",
        test_a="import reader\ndef test_it(): assert reader.SEEN == '1'",
    )
    project.run().expect(0)


@pytest.mark.parametrize("runner", ["pool", "xdist"])
@pytest.mark.parametrize(("workers", "own"), [(1, None), (3, None), (2, "5")])
def test_threads_fit_the_cpus_unless_the_user_chose(project, runner, workers, own):
    project.env |= {"OMP_NUM_THREADS": own} if own else {}
    project.write(test_a="from signal_box import *\ndef test_it(): tell('threads', os.environ['OMP_NUM_THREADS'])")
    project.run("--runner", runner, "--workers", workers).expect(0)
    assert project.told("threads") == (own or str(max(1, host.cpu_count() // workers)))


def test_the_history_starts_the_longest_test_first(project):
    project.write(
        test_a=PIDS,
        test_b="""
        from signal_box import *
        def test_long(): tell('worker', os.environ['PYTEST_XDIST_WORKER']); log('long')
        """,
    )
    seconds = '{"test_b.py::test_long": {"seconds": 60}, "test_a.py::test_it[0]": {"seconds": 0}}'
    project.write({".kernlane/history.json": f'{{"version": 1, "models": {{"CPU": {{"full": {seconds}}}}}}}'})
    project.run("--workers", "2").expect(0)
    assert project.told("worker") == "gw0"
    assert "test_a.py::test_it[5]" in (project.root / ".kernlane/history.json").read_text()
