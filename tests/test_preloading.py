"""Preloading, for forks and for workers that collect for themselves, and threads."""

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


@pytest.mark.parametrize("collect", ["once", "each"])
def test_workers_live_long_and_a_preloaded_module_is_imported_once(project, collect):
    preload(project, "heavy")
    project.write(heavy="from signal_box import log\nlog('import')", test_a=PIDS, test_b=PIDS)
    project.run("--workers", "2", "--collect", collect).expect(0, "12 passed")
    assert project.log.count("import") == 1
    assert len(set(project.log[1:])) <= 2


def test_a_module_that_does_not_exist_is_a_mistake_in_the_settings(project):
    preload(project, "absent")
    project.write(test_a="def test_it(): pass")
    for collect in ("once", "each"):
        project.run("--collect", collect).expect(4, "tool.kernlane.preload: there is no module 'absent'")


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
        ("import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()", "starts the thread"),
        ("import os\nassert 'PYTEST_XDIST_WORKER' in os.environ", "raised"),
        ("import os\n'PYTEST_XDIST_WORKER' in os.environ or os.abort()", "SIGABRT"),
    ],
    ids=["thread", "exception", "crash"],
)
def test_other_modules_that_spoil_the_preloader(project, source, reason):
    preload(project, "spoiler")
    project.write(spoiler=source, test_a="import spoiler\ndef test_it(): pass")
    assert reason in project.run("--collect", "each").expect(0).notes


def test_a_library_that_the_suite_imports_is_preloaded_unasked_for_later_workers(project):
    project.write({"../installed/numpy.py": "import os\nPID = os.getpid()"})
    project.env["PYTHONPATH"] = str(project.root.parent / "installed")
    project.write(test_a="import os, numpy\ndef test_it(): assert numpy.PID != os.getpid()")
    project.run("--collect", "each", "--isolate", "file", "--workers", "1").expect(0)
    project.run("--collect", "each").expect(0)


def test_the_projects_own_copy_of_a_library_wins(project):
    project.configure('[tool.kernlane]\npreload = ["numpy"]\n[tool.pytest.ini_options]\npythonpath = ["own"]')
    project.write({"own/numpy/__init__.py": "WHOSE = 'ours'"})
    project.write(test_a="import numpy\ndef test_it(): assert numpy.WHOSE == 'ours'")
    project.run("--collect", "each").expect(0, "1 passed")


def test_a_setting_that_a_conftest_makes_precedes_preloading(project):
    preload(project, "reader")
    project.write(
        reader="import os\nSEEN = os.environ.get('TRITON_INTERPRET')",
        conftest="import os\nos.environ['TRITON_INTERPRET'] = '1'",
        test_a="import reader\ndef test_it(): assert reader.SEEN == '1'",
    )
    assert "preloading reader" in (project.run("--collect", "each").expect(0).out / "run.log").read_text()


@pytest.mark.skipif(not host.huge_page_environment({}), reason="needs huge pages on request")
def test_a_large_tensor_is_advised_to_have_huge_pages(project):
    project.env.pop("THP_MEM_ALLOC_ENABLE", None)
    project.write(
        test_a="""
        import re, torch

        def test_it():
            tensor = torch.empty(2**24)
            with open("/proc/self/smaps") as maps:
                flags = re.search(rf"^{tensor.data_ptr():x}-.*?^VmFlags:(.*?)$", maps.read(), re.M | re.S)[1]
            assert "hg" in flags.split()
        """
    )
    project.run().expect(0, "1 passed")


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
