"""``--sanitize`` with compute-sanitizer's tools. `standins/reports` has what release 2025.3 printed on an H100."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness import STANDINS, needs
from kernlane._model.sanitizers import compatible_sets, is_accepted
from kernlane._sanitize.tool_reports import Kind, reports_in

REPLAY = f"""
import gpu, os, pathlib, pytest
def prints(text):
    with open(os.environ["STANDIN_TOOL_LOG"], "a") as log: log.write(text)
def recorded(name): return pathlib.Path({str(STANDINS)!r}, "reports", name + ".txt").read_text()
def options(): return os.environ.get("STANDIN_TOOL_OPTIONS", "").split()
"""
BUGS = """
__global__ void copy(const float *in, float *out) { out[threadIdx.x] = in[threadIdx.x]; }
__global__ void swap(float *out) { __shared__ float t[64]; t[threadIdx.x] = 1; out[threadIdx.x] = t[threadIdx.x ^ 1]; }
__global__ void diverge(float *out) { if (threadIdx.x % 2) __syncthreads(); else *out = 1; __syncwarp(1); *out = 2; }
extern "C" void launch(int which, float *in, float *out) {
  if (which == 0) copy<<<1, 64>>>(in, out);
  if (which == 1) swap<<<1, 64>>>(out);
  if (which == 2) diverge<<<1, 64>>>(out);
}
"""


def recorded(name):
    return reports_in((STANDINS / "reports" / f"{name}.txt").read_text())


@pytest.mark.parametrize(
    ("name", "headline", "count"),
    [
        ("memcheck", "Invalid __global__ read of size 4 bytes in copy at bugs.cu:9", 2),
        ("memcheck_of_triton", "Invalid __global__ write of size 4 bytes in shift at /src/kernels.py:43", 1),
        (
            "racecheck",
            "Race reported between Write access in swap at /src/swap.cu:7 and Read access in swap at /src/swap.cu:9",
            1,
        ),
        ("synccheck", "Barrier error detected. Divergent thread(s) in warp in diverge at bugs.cu:3", 3),
        ("initcheck", "Uninitialized __global__ memory read of size 4 bytes in copy at bugs.cu:9", 2),
    ],
)
def test_repeats_fold_under_the_kernel_and_its_line(name, headline, count):
    (report,) = recorded(name)
    assert (report.kind, report.headline, report.count) == (Kind.PROJECT, headline, count)
    assert not re.search(r"Host Frame|\.so", report.details)


@pytest.mark.parametrize("name", ["synccheck_of_cudnn", "initcheck_of_torch"])
def test_a_librarys_kernel_is_told_apart(name):
    assert [report.kind for report in recorded(name)] == [Kind.LIBRARY]


@pytest.mark.parametrize(
    ("launcher", "kind"),
    [
        ("[0x1] in /venv/libcublasLt.so.13", Kind.LIBRARY),
        ("[0x1] in /src/ops.so", Kind.PROJECT),
        ("at::cuda::CUDAGraph::replay() [0x1] in /venv/libtorch_cuda.so", Kind.PROJECT),
    ],
)
def test_a_kernel_with_no_lines_is_whoever_launched_its(launcher, kind):
    frames = [f"    Host Frame: {frame}" for frame in ("cudaLaunchKernel [0x2] in libcudart.so.13", launcher)]
    lines = ["Invalid __global__ read of size 4 bytes", "    at void gemv<float>(int)+0x10", *frames]
    assert [report.kind for report in reports_in("".join(f"========= {line}\n" for line in lines))] == [kind]


def test_each_tool_has_the_tests_to_itself():
    assert compatible_sets(()) == [()]
    assert compatible_sets(("memcheck",)) == [("memcheck",)]
    asked = ("racecheck", "guard", "memcheck", "address")
    assert compatible_sets(asked) == [("guard", "address"), ("memcheck",), ("racecheck",)]


@pytest.fixture
def replaying(standin_project):
    standin_project.env["PATH"] = os.pathsep.join([str(STANDINS), standin_project.env["PATH"]])
    standin_project.write(replay=REPLAY)
    return standin_project


def run(project, tools, tests, *flags):
    project.write(test_a=f"from replay import *\n{tests}")
    return project.run("--sanitize", tools, "--workers", "2", *flags)


def test_a_report_fails_its_own_test_and_no_other(replaying):
    tests = """
@pytest.mark.parametrize("n", range(8))
def test_a(n):
    if n == 3: prints(recorded("racecheck"))
    if n == 4: prints(recorded("initcheck_of_torch"))
"""
    finished = run(replaying, "racecheck", tests).expect(1, "1 failed, 7 passed", "--sanitize racecheck")
    assert finished.tests["test_a[3]"]["message"].startswith("racecheck: Race reported between Write access in swap")
    assert "errors in NVIDIA's or torch's kernels" in finished.notes
    assert "at::native::vectorized_elementwise_kernel" in (finished.out / "run.log").read_text()


def test_a_librarys_error_that_ends_the_context_fails_the_test(replaying):
    tests = "def test_a(): prints(recorded('synccheck_of_cudnn')), gpu.launch(address=8)"
    run(replaying, "synccheck", tests).expect(1, "This kernel is a library's")


def test_expected_and_accepted_errors(replaying):
    replaying.write({"pyproject.toml": '[tool.kernlane.sanitize]\naccept = ["shift", "swap.cu:7"]'})
    tests = """
def test_by_name():
    assert [each for each in options() if "exclude" in each] == ["--kernel-name-exclude=kns=shift"]
    prints(recorded("memcheck_of_triton"))
def test_by_line(): prints(recorded("racecheck"))
@pytest.mark.kernlane(allow_faults=True)
def test_marked(): prints(recorded("memcheck"))
def test_expected():
    prints(recorded("memcheck"))
    with pytest.raises(RuntimeError): gpu.launch(address=8), gpu.synchronize()
def test_other(): prints(recorded("memcheck"))
"""
    assert run(replaying, "memcheck", tests).expect(1, "1 failed, 4 passed").outcomes["test_other"] == "failed"


def test_a_tool_that_has_printed_too_much_is_replaced(replaying):
    tests = """
def test_noisy(): prints(recorded("initcheck_of_torch") * 2000)
def test_next(): assert len(open(os.environ["STANDIN_TOOL_LOG"]).readlines()) == 1
"""
    assert "stopped at 2000 reports" in run(replaying, "initcheck", tests, "--workers", "1").expect(0).notes


def test_crashes_and_hangs_are_seen_through_the_tool(replaying):
    tests = "def test_crash(): os.abort()\ndef test_hang(): __import__('time').sleep(999)\ndef test_sound(): pass"
    finished = run(replaying, "memcheck", tests, "--timeout", "0.3").expect(
        1, "SIGABRT", "took over 3 s", "in test_hang"
    )
    assert finished.outcomes == {"test_crash": "crashed", "test_hang": "timeout", "test_sound": "passed"}


def test_several_tools_give_each_test_its_worst_verdict(replaying):
    tests = """
def under(tool): return f"--tool={tool}" in options()
def test_race(): under("racecheck") and prints(recorded("racecheck"))
def test_both(): [prints(recorded(tool)) for tool in ("memcheck", "racecheck") if under(tool)]
def test_sound(): pass
"""
    found = run(replaying, "guard,memcheck,racecheck", tests).expect(1, "2 failed, 1 passed in").tests
    assert re.findall(r"^(\w+check): ", found["test_both"]["message"], re.MULTILINE) == ["memcheck", "racecheck"]
    assert found["test_race"]["command"].endswith("--sanitize racecheck")
    assert replaying.run("--rerun-failed").expect(1).outcomes == {"test_race": "failed", "test_both": "failed"}


def test_a_run_that_ends_before_its_last_tool_has_passed_nothing(replaying):
    tests = """
def test_quick(): pass
def test_stops():
    if "--tool=racecheck" in options(): pytest.exit("enough", 2)
"""
    found = run(replaying, "racecheck,synccheck", tests, "--workers", "1").expect(2).tests["test_quick"]
    assert (found["outcome"], found["message"]) == ("not-run", "the run ended before it came to synccheck")


def test_a_tool_under_which_all_tests_skip_does_not_stop_the_next(replaying):
    tests = """
def test_a():
    if "--tool=racecheck" in options(): pytest.skip("slow")
    prints(recorded("synccheck"))
"""
    run(replaying, "racecheck,synccheck", tests).expect(1, "synccheck: Barrier error")
    history = json.loads((replaying.root / ".kernlane/history.json").read_text())["models"]["Stand-in GPU"]
    assert list(history) == ["full, sanitize racecheck, sanitize synccheck"]


def test_a_race_in_words_that_are_not_known_still_counts():
    assert [each.kind for each in reports_in("========= Warning: Race reported between a and b")] == [Kind.PROJECT]


def test_an_accepted_line_stands_for_no_longer_number():
    assert [is_accepted(f"at a.py:{line}\nb.py:1", ["a.py:29", "b.py"]) for line in (29, 290)] == [True, False]


def test_a_device_that_the_tool_does_not_support(replaying):
    tests = 'def test_a(): prints("========= Error: Device not supported. Please refer to the documentation\\n")'
    run(replaying, "memcheck", tests).expect(11, "compute-sanitizer can't check this device")


def test_a_tool_that_cannot_start_python(standin_project):
    standin_project.write(
        {"bin/compute-sanitizer": "#!/bin/sh\necho no injection library"}, test_a="def test_a(): pass"
    )
    (standin_project.root / "bin/compute-sanitizer").chmod(0o755)
    standin_project.env["PATH"] = f"{standin_project.root / 'bin'}:{standin_project.env['PATH']}"
    standin_project.run("--sanitize", "memcheck").expect(11, "can't start Python", "no injection library")


@pytest.mark.skipif(
    bool(shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")), reason="it is here"
)
def test_a_missing_tool_stops_the_run_before_any_test(standin_project):
    standin_project.write(test_a="def test_a(): pass")
    assert not standin_project.run("--sanitize", "guard,memcheck").expect(11, "needs NVIDIA's compute-sanitizer").tests


@needs("nvcc")
@needs("compute-sanitizer")
def test_on_a_real_gpu_each_tool_finds_its_bug(real_gpu_project):
    real_gpu_project.write(
        {"bugs.cu": BUGS},
        test_a="""
        import ctypes, torch
        def launch(which, source):
            target = torch.zeros(64, device="cuda")
            ctypes.CDLL("./bugs.so").launch(which, *(ctypes.c_void_p(each.data_ptr()) for each in (source, target)))
        def test_memcheck(): launch(0, torch.ones(63, device="cuda"))
        def test_racecheck(): launch(1, torch.ones(1, device="cuda"))
        def test_synccheck(): launch(2, torch.ones(1, device="cuda"))
        def test_initcheck(): launch(0, torch.empty(64, device="cuda"))
        def test_sound():
            query = torch.ones(2, 4, 100, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
            torch.nn.functional.scaled_dot_product_attention(query, query, query).sum().backward()
        """,
    )
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-lineinfo", "-arch=native", "bugs.cu", "-o", "bugs.so"]
    subprocess.run(command, cwd=real_gpu_project.root, check=True)
    tools = ("memcheck", "racecheck", "synccheck", "initcheck")
    found = real_gpu_project.run("--sanitize", ",".join(tools), "--workers", "2").expect(1, "4 failed, 1 passed").tests
    for tool in tools:
        assert re.search(rf"^{tool}: .* at bugs.cu:\d", found[f"test_{tool}"]["message"], re.MULTILINE)
