"""``--sanitize guard``, on the real GPU with the real torch where there is one, or else on stand-ins for both."""

import pytest

from harness import STANDINS

PRELUDE = """
import subprocess, sys
import gpu, pytest, torch
def ints(count): return torch.empty(count, dtype=torch.int32, device="cuda")
def store(tensor, index): gpu.launch(address=tensor.data_ptr() + 4 * index)
"""


@pytest.fixture
def guarded(gpu_project):
    if "STANDIN_CUDA_DEVICES" in gpu_project.env:
        gpu_project.write({"torch/__init__.py": (STANDINS / "cuda_torch.py").read_text()})
    gpu_project.write(helpers=PRELUDE)
    return gpu_project


def run(project, tests, *flags):
    project.write(test_a=f"from helpers import *\n{tests}")
    return project.run("--sanitize", "guard", "--workers", "1", *flags)


def test_each_stray_write_fails_its_own_test(guarded):
    tests = """
def test_far():
    older, newer = ints(8), ints(1000)
    store(newer, 1000)
    del newer
    ints(77)
def test_near(): store(ints(1001), 1001)
def test_before(): store(ints(99), -1)
def test_sound():
    tensor = ints(1001)
    store(tensor, 0), store(tensor, 1000)
    assert tensor.tolist()[::1000] == [1, 1]
"""
    found = run(guarded, tests).expect(1, "3 failed, 1 passed").tests
    place = "allocated at helpers.py:4, called from test_a.py"
    assert found["test_near"]["message"].startswith(
        f"guard: a kernel wrote past the end of a tensor of 4,004 bytes, {place}:8\n"
    )
    assert found["test_before"]["message"].startswith(
        f"guard: a kernel wrote before the start of a tensor of 396 bytes, {place}:9"
    )
    far = found["test_far"]["message"].splitlines()
    assert far[0].startswith("guard: a kernel read or wrote unmapped memory")
    assert far[2] == f"  a tensor of 4,000 bytes, {place}:4"
    assert not [line for line in far if "308 bytes" in line]


def test_a_tensor_that_outlives_its_test_blames_only_that_test(guarded):
    tests = """
@pytest.fixture(scope="module")
def shared(): return ints(3)
def test_before(shared): pass
def test_guilty(shared): store(shared, 3)
def test_after(shared): store(shared, 2)
"""
    assert run(guarded, tests).outcomes == {"test_before": "passed", "test_guilty": "failed", "test_after": "passed"}


def test_poison_shows_what_was_never_written(guarded):
    tests = """
def test_half():
    store(tensor := ints(2), 0)
    assert tensor.tolist() in ([1, 0], [1, 1])
def test_padding(): store(ints(2), 0)
"""
    message = run(guarded, tests).expect(1, "1 failed, 1 passed").tests["test_half"]["message"]
    assert "never written:\n  a tensor of 8 bytes, allocated at helpers.py:4, called from test_a.py:4" in message


def test_damage_is_not_forgotten_among_many_tensors(guarded):
    tests = """
def test_a():
    store(ints(5), 5)
    for _ in range(10_000): ints(1)
"""
    run(guarded, tests).expect(1, "past the end of a tensor of 20 bytes", "guard has checked 10001 tensors")


def test_very_many_small_tensors_keep_their_canaries_and_little_memory(guarded):
    tests = """
def test_a():
    kept = [ints(4) for _ in range(3000)]
    assert torch.cuda.memory_reserved() < 3000 * 2**20
    store(kept[-1], 4)
"""
    finished = run(guarded, tests).expect(1, "wrote past the end of a tensor of 16 bytes")
    assert "small ones had no unmapped memory after them" in finished.notes


def test_statistics_follow_the_tensors(guarded):
    tests = """
def test_a():
    kept = ints(1)
    ints(2**20)
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (512, 512 + 2**22)
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 512
    assert torch.cuda.memory_reserved() > 2**22
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 2**21
"""
    run(guarded, tests).expect(0, "1 passed")


def test_a_graph_keeps_its_memory_while_it_lives(guarded):
    tests = """
def test_a():
    earlier, graph = ints(9), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del earlier
        address = ints(2**20).data_ptr()
    torch.cuda.empty_cache()
    assert ints(2**20).data_ptr() != address
    torch.cuda.empty_cache()
    held = torch.cuda.memory_reserved()
    del graph
    torch.cuda.empty_cache()
    assert held - torch.cuda.memory_reserved() >= 2**22
"""
    assert "made while a CUDA graph was captured" in run(guarded, tests).expect(0, "1 passed").notes


def test_a_child_process_is_guarded_too(guarded):
    tests = """
def test_a(): subprocess.run([sys.executable, "-c", "from helpers import *; store(ints(5), 5)"], capture_output=True)
def test_b(): pass
"""
    run(guarded, tests).expect(
        1, "1 failed, 1 passed", "a tensor of 20 bytes, allocated at helpers.py:4, called from <string>:1, in a child"
    )


def test_known_errors_can_be_accepted(guarded):
    guarded.write({"pyproject.toml": '[tool.kernlane.sanitize]\naccept = ["test_a.py:5"]'})
    tests = """
@pytest.mark.kernlane(allow_faults=True)
def test_marked(): store(ints(5), 5)
def test_listed(): store(ints(5), 5)
def test_other(): store(ints(5), 5)
"""
    assert run(guarded, tests).outcomes == {"test_marked": "passed", "test_listed": "passed", "test_other": "failed"}


def test_a_childs_fault_and_each_of_its_stray_writes_count(guarded):
    guarded.write({"pyproject.toml": '[tool.kernlane.sanitize]\naccept = ["tensor of 36 bytes"]'})
    tests = """
def child(code): subprocess.run([sys.executable, "-c", f"from helpers import *; {code}"], capture_output=True)
def test_far(): child("store(ints(8), 8)")
def test_two(): child("store(ints(5), 5), store(ints(9), 9)")
def test_accepted(): child("store(ints(9), 9)")
@pytest.mark.kernlane(allow_faults=True)
def test_marked(): child("store(ints(8), 8)")
def test_noise(): print("loader: runtime error: no such plugin", file=sys.stderr)
"""
    found = run(guarded, tests).expect(1, "2 failed, 3 passed").tests
    assert "unmapped memory, such as follows each tensor, in a child process" in found["test_far"]["message"]
    assert "20 bytes" in found["test_two"]["message"]


def test_neither_xfail_nor_a_retry_clears_a_finding(guarded):
    tests = """
from signal_box import *
@pytest.mark.xfail(reason="tolerance")
def test_xfail(): store(ints(5), 5)
def test_once():
    if not told("tried"): tell("tried"), store(ints(5), 5)
"""
    assert run(guarded, tests, "--retries", "1").outcomes == {"test_xfail": "failed", "test_once": "failed"}


def test_a_stray_write_at_import_fails_that_file(guarded):
    guarded.write(test_b="def test_innocent(): pass")
    finished = run(guarded, "store(ints(5), 5)\ndef test_a(): pass").expect(1, "wrote past the end")
    assert finished.outcomes == {"test_a.py": "error", "test_innocent": "passed"}


def test_a_test_that_needs_torchs_own_allocator_is_skipped(guarded):
    tests = "def test_a(): ints(1), torch.cuda.memory_snapshot()\ndef test_b(): pass"
    assert "needs that one's snapshot" in run(guarded, tests).expect(0, "1 skipped").tests["test_a"]["message"]


def test_the_mode_is_kept_for_a_rerun(guarded):
    run(guarded, "def test_a(): store(ints(5), 5)").expect(1, "--sanitize guard")
    guarded.run("--rerun-failed").expect(1, "wrote past the end")


def test_a_run_that_made_no_tensor_says_so(gpu_project):
    gpu_project.write(test_a="def test_a(): pass")
    assert "guard has checked nothing" in gpu_project.run("--sanitize", "guard").expect(0).notes


@pytest.mark.parametrize("name", ["guard", "memcheck"])
def test_with_no_gpu(inline, name):
    inline.write(test_a="def test_a(): pass")
    inline.run("--sanitize", name).expect(11, f"--sanitize {name} needs an NVIDIA GPU")
    inline.run("--sanitize", name, "--compile-only", "sm_90").expect(4, "--compile-only runs no kernel")


def test_torchs_own_features_work_on_a_real_gpu(real_gpu_project):
    real_gpu_project.write(helpers=PRELUDE)
    tests = """
def ones(*shape): return torch.ones(shape, device="cuda")
def test_cudnn():
    torch.backends.cudnn.benchmark = True
    layer = torch.nn.Conv2d(3, 5, 3, bias=False).cuda()
    layer(ones(2, 3, 9, 9)).sum().backward()
    assert layer.weight.grad.eq(98).all()
def test_out_of_memory():
    with pytest.raises(RuntimeError, match="CUDA out of memory"): ints(2**40)
    assert "Allocated memory" in torch.cuda.memory_summary() and ones(3).sum() == 3
def test_replay():
    (a := ones(64, 64)) @ a
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): result = (a @ a + 1) * 2
    others = [ones(64, 64) for _ in range(9)]
    graph.replay()
    assert result.eq(130).all() and all(each.eq(1).all() for each in others)
def test_another_stream():
    source, stream = ones(999), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream): torch.cuda._sleep(10**8); result = source + 1
    source.record_stream(stream); del source
    ones(999).zero_(), stream.synchronize()
    assert result.eq(2).all()
def test_an_expected_fault():
    with pytest.raises(RuntimeError, match="illegal memory access"): store(ints(8), 8), (ones(1) + ones(1)).item()
"""
    run(real_gpu_project, tests).expect(0, "5 passed")
