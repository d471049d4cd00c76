"""What each kind of device can say about a process. A process that starts CUDA is spoiled, so each case has its own."""

from pathlib import Path

import pytest

from kernlane._devices.backends import backend_of
from kernlane._devices.device import Device
from kernlane._model.units import MIB

PRELUDE = """
    import ctypes, os, sys
    from kernlane._devices.backends import backend_named
    cuda = backend_named("cuda")
"""


def passes(project, source):
    project.write(case=PRELUDE + source.replace("\n        ", "\n    "))
    project.start_module("case").finish().expect(0)


@pytest.mark.parametrize(("kind", "accelerates"), [("cpu", False), ("npu", True)])
def test_a_device_with_no_vendor_has_no_probe_and_no_gauge(kind, accelerates):
    backend = backend_of(device := Device(kind, "0", "key", "model", MIB))
    assert (backend.is_accelerator, backend.sees_contexts) == (accelerates, False)
    assert (backend.why_broken(device), backend.gauge(device), backend.driver()) == (None, None, None)


def test_asking_loads_none_of_nvidias_libraries(standin_project):
    source = """
        assert cuda.why_unforkable() is None
        maps = open("/proc/self/maps").read()
        assert "libcuda" not in maps and "libnvidia-ml" not in maps and "pynvml" not in sys.modules
    """
    passes(standin_project, source)


def test_what_spoils_a_fork_for_cuda(gpu_project):
    source = """
        import gpu, pynvml
        assert cuda.why_unforkable() is None
        pynvml.nvmlInit()
        assert cuda.why_unforkable() == "loads NVML"
        gpu.cuda.cuInit(0)
        assert cuda.why_unforkable() == "starts CUDA"
    """
    passes(gpu_project, source)


def test_a_fork_can_start_cuda_only_if_its_parent_has_not(gpu_project):
    source = """
        import gpu
        def in_a_fork(call):
            if not (pid := os.fork()):
                os._exit(call())
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert in_a_fork(lambda: gpu.cuda.cuInit(0)) == 0
        gpu.work()
        assert [in_a_fork(call) for call in (lambda: gpu.cuda.cuInit(0), gpu.launch)] == [3, 3]
        gpu.work()
    """
    passes(gpu_project, source)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_an_open_device_file_spoils_a_fork_for_a_declared_pool(project):
    source = """
        import pty
        ordinary = pty.openpty(), [open(f"/dev/{name}") for name in ("null", "zero", "random", "urandom")]
        assert backend_named("npu").why_unforkable() is None
        with open("/dev/full"):
            assert backend_named("npu").why_unforkable() == "opens /dev/full"
            assert backend_named("cpu").why_unforkable() is None
    """
    passes(project, source)


def test_the_driver_is_loaded_for_the_first_test_and_not_for_collection(standin_project):
    standin_project.write(
        conftest="""
        import pytest
        from signal_box import log
        def look(): log("libcuda" in open("/proc/self/maps").read())
        @pytest.hookimpl(tryfirst=True)
        def pytest_runtestloop(): look()
        def pytest_runtest_setup(): look()
        """,
        test_a="def test_it(): pass",
    )
    standin_project.run("--workers", "0").expect(0)
    assert standin_project.log == ["False", "True"]


def test_a_fork_made_after_collection_measures_itself_and_each_attempt_afresh(project):
    project.write(
        conftest="""
        import os, pytest
        from _pytest.runner import runtestprotocol
        from signal_box import log
        @pytest.hookimpl(wrapper=True)
        def pytest_runtestloop():
            if pid := os.fork():
                os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            return (yield)
        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_protocol(item, nextitem):
            for last in (False, True):
                usage = runtestprotocol(item, log=last, nextitem=nextitem)[-1].kernlane_usage
                log(f"{usage['peak_memory'] > 150 << 20} {len(usage['spans'])}")
            item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
            return True
        """,
        test_a="sizes = [200 << 20, 1]\ndef test_it(): assert b'x' * sizes.pop(0)",
    )
    project.run("--workers", "0", "--devices", "cpu").expect(0)
    assert project.log == ["True 1", "False 1"]
