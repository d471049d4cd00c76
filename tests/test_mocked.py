"""Kernlane's own bookkeeping goes on whatever a test has mocked, closed or plugged in."""

import sys
from types import ModuleType
from unittest import mock

import pytest

from kernlane._plugin.device.allocator import Allocator

NAMES = """
    pickle.dumps pickle.loads json.dumps json.loads time.time time.monotonic time.sleep gc.collect socket.socket
    os.getpid os.getppid os.write os.read os.pread os.open os.fstat os.lseek os.listdir os.getcwd os.kill os.waitid
    os.path.exists builtins.open subprocess.Popen threading.Thread pathlib.Path.read_text pathlib.Path.read_bytes
    pathlib.Path.exists random.seed zlib.crc32 struct.pack select.select
""".split()  # noqa: SIM905


@pytest.mark.parametrize("flags", [(), ("--coverage",)], ids=["plain", "coverage"])
@pytest.mark.parametrize("scope", ["function", "module"])
def test_the_standard_library(project, scope, flags):
    project.write(
        lib="def f(): return 1",
        test_a=f"""
        import pytest, lib
        from unittest import mock
        @pytest.fixture(scope={scope!r}, params={NAMES})
        def mocked(request):
            with mock.patch(request.param): yield
        def test_a(mocked): assert lib.f()
        def test_b(mocked): pass
        """,
    )
    project.commit()
    run = project.run("--workers", "1", "--timeout", "20", *flags).expect(0, f"{2 * len(NAMES)} passed")
    assert all(0 <= test["seconds"] < 20 for test in run.results["tests"])
    assert not flags or (run.results["coverage"]["gaps"], ("lib.py", 1) in run.covered) == ([], True)


@pytest.mark.parametrize("flags", [(), ("-s",)], ids=["captured", "not captured"])
def test_a_test_that_closes_stdout_harms_no_other(project, flags):
    project.write(test_a="import sys\ndef test_closes(): sys.stdout.close()\ndef test_next(): print('fine')")
    run = project.run("--workers", "1", "--", *flags)
    assert run.outcomes == {"test_closes": "passed" if flags else "failed", "test_next": "passed"}
    assert "test_a.py::test_closes closed sys.stdout" in run.notes


def test_in_one_process_pytest_itself_dies_of_that_and_the_results_say_so(project):
    project.write(
        test_a="import sys\ndef test_first(): pass\ndef test_closes(): sys.stdout.close()\ndef test_next(): pass"
    )
    run = project.run("--workers", "0", "--", "-s")
    assert (run.code, run.outcomes) == (1, {"test_first": "passed", "test_closes": "crashed", "test_next": "not-run"})


def test_a_module_that_fakes_torch_cuda(project):
    project.write(
        test_a="""
        import pytest, torch
        from unittest import mock
        @pytest.fixture(scope="module", autouse=True)
        def fake():
            with mock.patch.multiple(torch.cuda, is_available=lambda: True, is_initialized=lambda: True,
                                     device_count=lambda: 1, max_memory_reserved=mock.DEFAULT): yield
        @pytest.mark.parametrize("n", range(2))
        def test_a(n): torch.cuda.max_memory_reserved.assert_not_called()
        """
    )
    project.run("--devices", "none").expect(0, "2 passed")


def test_an_allocator_with_no_statistics_is_passed_over(monkeypatch):
    torch, cuda = ModuleType("torch"), ModuleType("torch.cuda")
    refusal = mock.Mock(side_effect=RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats"))
    vars(cuda).update(default_generators=(0, 1), reset_peak_memory_stats=refusal, max_memory_reserved=refusal)
    vars(cuda).update(memory_reserved=lambda device: 10 + device)
    torch.cuda = cuda
    monkeypatch.setitem(sys.modules, "torch", torch)
    allocator = Allocator()
    cuda.memory_reserved = mock.Mock()
    allocator.reset_peak()
    assert (allocator.peak(), allocator.reserved()) == (None, 11)
