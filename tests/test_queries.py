"""The query helper, with real forks, on the stand-in driver."""

import os
import subprocess
import sys
import textwrap
from contextlib import suppress

import psutil
import pytest

from harness import eventually

TORCH = """
import ctypes, functools, os, sys, time, types

driver = ctypes.CDLL("libcuda.so.1")
cuda = sys.modules["torch.cuda"] = types.ModuleType("torch.cuda")
calls = []

def query(function):
    setattr(cuda, function.__name__, function)

class Native:
    def __reduce__(self):
        raise TypeError("cannot pickle")

class Uuid(Native):
    bytes = [1, 2]
    def __str__(self):
        return "aaaa"

class Properties(Native):
    major, uuid = 9, Uuid()
    def __repr__(self):
        return "Properties(major=9)"

class OddError(ValueError):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")

@query
def is_available():
    calls.append("is_available")
    return driver.cuInit(0) == 0

@query
@functools.cache
def current_device():
    return os.getpid()

@query
def device_count():
    return len(os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(","))

@query
def get_arch_list():
    calls.append("get_arch_list")
    return list(calls)

@query
def get_device_properties(device=0):
    calls.append("get_device_properties")
    if device == "crash":
        os.abort()
    if device == "hang":
        print(os.getpid(), flush=True)
        ctypes.PyDLL(None).sleep(600)
    if device == "odd":
        raise OddError("no", "device")
    if device == 7:
        raise AssertionError("Invalid device id")
    return Properties()

@query
def get_device_name(device):
    return f"GPU {device} of {os.getpid()}"

@query
def mem_get_info():
    calls.append("mem_get_info")
    return len(calls)
"""
TRITON_DRIVER = """
import ctypes

class CudaUtils:
    def __init__(self):
        code = lambda: ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p()))
        self.get_device_properties = lambda device: {"initialised": code() == 0}
"""
PRELUDE = """
import os, pickle, sys, psutil, pytest
from kernlane._devices.backends import loaded_driver
from kernlane._jits.queries import Queries

def started():
    return loaded_driver().is_started()

def in_a_fork(check):
    if not (pid := os.fork()):
        os._exit(0 if check() else 1)
    return os.waitpid(pid, 0)[1] == 0

def gone(pid):
    try:
        return psutil.Process(pid).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return True

queries = Queries()
"""


def command(*parts):
    return [sys.executable, "-c", "\n".join(map(textwrap.dedent, (PRELUDE, *parts)))]


def check(*parts, **options):
    done = subprocess.run(command(*parts), capture_output=True, text=True, timeout=300, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def fakes(tmp_path, standin_libraries):
    """How to start a Python that has a small torch and Triton."""
    (tmp_path / "torch.py").write_text(TORCH)
    (tmp_path / "triton/backends/nvidia").mkdir(parents=True)
    (tmp_path / "triton/backends/nvidia/driver.py").write_text(TRITON_DRIVER)
    (tmp_path / "triton/__init__.py").touch()
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    return {"cwd": tmp_path, "env": env | {"LD_LIBRARY_PATH": str(standin_libraries)}}


@pytest.fixture
def with_fakes(fakes):
    return lambda script: check("queries.install(); import torch", script, **fakes)


@pytest.mark.parametrize("start", ["queries.install(); import torch", "import torch; queries.install()"])
def test_the_driver_starts_in_the_helper_and_in_forks_but_not_in_the_parent(fakes, start):
    script = """
        from torch.cuda import is_available
        assert queries.pid is None
        assert is_available() and not started()
        assert torch.cuda.current_device() == queries.pid
        assert in_a_fork(lambda: not started() and is_available() and started() and queries.pid is None)
        assert torch.cuda.get_device_name(0) == f"GPU 0 of {queries.pid}"
        helper = queries.pid
        queries.close()
        assert gone(helper) and queries.pid is None and not started()
        assert is_available() and started()
    """
    check(start, script, **fakes)


def test_answers_are_cached_except_free_memory(with_fakes):
    with_fakes("""
        torch.cuda.get_arch_list().append("changed by the caller")
        assert torch.cuda.get_arch_list() == ["get_arch_list"]
        assert (torch.cuda.mem_get_info(), torch.cuda.mem_get_info()) == (2, 3)
        assert queries.asked == ["torch.cuda.get_arch_list()", "torch.cuda.mem_get_info()"]
    """)


def test_the_helper_follows_the_parents_choice_of_devices(with_fakes):
    with_fakes("""
        assert torch.cuda.device_count() == 2
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        assert torch.cuda.device_count() == 1
    """)


def test_what_pickle_refuses_still_arrives(with_fakes):
    with_fakes("""
        properties = torch.cuda.get_device_properties(device=0)
        assert (repr(properties), properties.major) == ("Properties(major=9)", 9)
        assert (str(properties.uuid), properties.uuid.bytes) == ("aaaa", [1, 2])
        assert properties == torch.cuda.get_device_properties(0)
        with pytest.raises(AssertionError, match="^Invalid device id$"):
            torch.cuda.get_device_properties(7)
        with pytest.raises(ValueError, match="OddError: no device"):
            torch.cuda.get_device_properties("odd")
        assert torch.cuda.get_device_name(lambda: 0).endswith(f"of {os.getpid()}")
    """)


def test_a_fork_repeats_what_succeeded_and_needs_no_context(with_fakes):
    with_fakes("""
        torch.cuda.is_available(), torch.cuda.mem_get_info()
        with pytest.raises(AssertionError):
            torch.cuda.get_device_properties(7)
        assert in_a_fork(lambda: queries.repeat() or (started() and torch.calls == ["is_available"]))
    """)


def test_a_library_imported_later_gets_a_new_helper_that_has_started_the_driver(with_fakes):
    with_fakes("""
        torch.cuda.is_available()
        first = queries.pid
        from triton.backends.nvidia.driver import CudaUtils
        assert CudaUtils().get_device_properties(0) == {"initialised": True}
        assert queries.pid != first and gone(first) and not started()
    """)


def test_a_process_that_has_started_cuda_asks_for_itself(with_fakes):
    with_fakes("""
        torch.driver.cuInit(0)
        assert torch.cuda.current_device() == os.getpid() and queries.pid is None
    """)


def test_a_helper_that_dies_names_the_question_and_is_replaced(with_fakes):
    with_fakes(r"""
        with pytest.raises(Exception, match=r"died while answering torch.cuda.get_device_properties\('crash'\)"):
            torch.cuda.get_device_properties("crash")
        assert torch.cuda.is_available() and not started()
    """)


def test_threads_get_their_own_answers(with_fakes):
    with_fakes("""
        from concurrent.futures import ThreadPoolExecutor
        names = list(ThreadPoolExecutor(8).map(torch.cuda.get_device_name, range(200)))
        assert names == [f"GPU {index} of {queries.pid}" for index in range(200)]
    """)


def test_the_suite_does_not_notice_the_helper(with_fakes):
    with_fakes("""
        import socket
        from unittest import mock
        ours, theirs = socket.socketpair()
        torch.cuda.is_available()
        theirs.close()
        assert ours.recv(1, socket.MSG_DONTWAIT) == b""
        with pytest.raises(ChildProcessError):
            os.wait()
        with mock.patch("torch.cuda.is_available", return_value=False):
            assert not torch.cuda.is_available()
        assert torch.cuda.is_available() and not started()
        torch.cuda.current_device.cache_clear()
    """)


def test_a_hung_helper_dies_with_its_parent_though_another_fork_lives(fakes):
    script = """
        queries.install(); import torch
        torch.cuda.is_available()
        if not os.fork():
            os._exit(len(sys.stdin.read()))
        torch.cuda.get_device_properties("hang")
    """

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return helper.status() == psutil.STATUS_ZOMBIE
        return True

    with subprocess.Popen(command(script), stdin=subprocess.PIPE, stdout=subprocess.PIPE, **fakes) as parent:
        helper = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        eventually(has_ended)
        assert has_ended()


@pytest.mark.not_quick
@pytest.mark.parametrize("before", ["", "import torch._dynamo; torch._dynamo.trace_rules.get_torch_obj_rule_map()"])
def test_dynamo_and_torchscript_see_the_real_torchs_functions_as_before(tmp_path, before):
    (tmp_path / "model.py").write_text(
        textwrap.dedent("""
            import torch

            def branches(x):
                if torch.cuda.is_available() and torch.cuda.get_device_capability()[0] >= 99:
                    return x - 1
                return x + 1

            def scriptable(x):
                if not torch.jit.is_scripting():
                    assert torch.cuda.device_count() >= 0
                return x + 1
        """)
    )
    script = """
        queries.install()
        import model, torch
        def compiles():
            torch._dynamo.reset()
            compiled = torch.compile(model.branches, fullgraph=True, backend="eager")
            return compiled(torch.zeros(1)) == torch.jit.script(model.scriptable)(torch.zeros(1)) == 1
        assert compiles() and "torch.cuda.is_available()" in queries.asked
        assert in_a_fork(compiles)
        assert pickle.loads(pickle.dumps(torch.cuda.mem_get_info)) is torch.cuda.mem_get_info
    """
    check(before, script, cwd=tmp_path)


@pytest.mark.not_quick
def test_the_real_tvms_answers_arrive():
    check("""
        queries.install()
        import tilelang, tvm, tvm_ffi
        from kernlane._jits.answers import answer_of
        assert tvm.cpu(0).exist
        assert any("GetDeviceAttr(" in question for question in queries.asked)
        version = answer_of(lambda: tvm_ffi.core.String("9.0")).unpack()
        assert (version, type(version)) == ("9.0", str)
    """)
