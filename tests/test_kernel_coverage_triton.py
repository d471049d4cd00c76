"""The lines of Triton kernels, with the real Triton."""

import importlib.util
import json
import shutil
import subprocess
import sys
from textwrap import dedent

import pytest

from harness import STANDINS

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")

KERNELS = """
    import triton, triton.language as tl

    @triton.jit
    def clamp(x, n):
        if n > 1000:  # ran
            return x * 0  # untaken
        return x + 1  # ran

    @triton.jit
    def walk(out, n, none, FAST: tl.constexpr):
        "Has what the probes must tell apart."
        program = tl.program_id(0)  # ran
        if program >= 3:  # ran
            return  # ran
        total = clamp(  # ran
            program, n
        )
        if program == 2:  # ran
            total += 10  # ran
        elif program == 7:  # ran
            total += 20  # untaken
        for step in range(n):  # ran
            total += 1  # ran
        for step in range(none):  # ran
            total += 100  # untaken
        if FAST:  # ran
            total *= 2  # unreached
        tl.store(out + program, total)  # ran
        if n > 0:  # ran
            return  # ran
        tl.store(out, -1)  # untaken

    @triton.jit
    def idle(out):
        tl.store(out, 0)  # unreached
"""
TEST = """
    import os, torch
    from kernels import walk
    def test_walk():
        out = torch.zeros(4, dtype=torch.int32, device="cpu" if "TRITON_INTERPRET" in os.environ else "cuda")
        walk[(4,)](out, 2, 0, False)
        torch.testing.assert_close(out.cpu(), torch.tensor([3, 4, 15, 0], dtype=torch.int32))
"""

# On the stand-in driver, a launch of n programs sets the kernel's first n probes.
STEPS = """
    import triton, triton.language as tl

    @triton.jit
    def steps(out, n, BLOCK: tl.constexpr):
        tl.store(out, 1)  # first
        if n > 5:  # first
            tl.store(out + 1, 2)  # second
            if BLOCK == 32:  # second
                tl.store(out + 2, 3)  # slow

    configs = [triton.Config({"BLOCK": 32}, num_warps=2), triton.Config({"BLOCK": 64}, num_warps=4)]
    tuned = triton.autotune(configs, key=[])(steps)
"""


@pytest.fixture
def launching(standin_project):
    """A project whose Triton kernels are loaded and launched through the stand-in driver."""
    shutil.copy(STANDINS / "triton_driver.py", standin_project.root)
    standin_project.env["STANDIN_CUDA_DEVICES"] = "1"
    standin_project.write(
        kernels=STEPS,
        conftest="import triton, triton_driver\ntriton.runtime.driver.set_active(triton_driver.Launching())",
    )
    return standin_project


def call_steps(project, *calls):
    tests = "".join(f"def test_{number}(): {call}\n" for number, call in enumerate(calls))
    project.write(test_a=f"import os, traceback, gpu, torch\nfrom kernels import *\nout = torch.zeros(4)\n{tests}")


def test_on_a_real_gpu_the_lines_are_the_interpreters(real_gpu_project):
    project = real_gpu_project
    project.write(kernels=KERNELS, test_a=TEST)
    run = project.run("--coverage").expect(0, "1 passed")
    assert run.results["coverage"]["gaps"] == []
    assert run.kernel_lines("compiled") == project.marked_lines("untaken")
    assert run.kernel_lines("ran") == project.marked_lines("ran")
    env = {name: value for name, value in project.env.items() if "COVERAGE" not in name} | {"TRITON_INTERPRET": "1"}
    for command in (["run", "--include=kernels.py", "-m", "pytest"], ["json"]):
        done = subprocess.run(
            [sys.executable, "-m", "coverage", *command], cwd=project.root, env=env, stdout=subprocess.PIPE
        )
        if b"only 0-dimensional arrays" in done.stdout:
            pytest.skip("this Triton's interpreter can't run a loop with this NumPy")
        assert done.returncode == 0, done.stdout.decode()
    interpreted = json.loads((project.root / "coverage.json").read_text())["files"]["kernels.py"]["functions"]
    lines = {("kernels.py", line) for name in run.kernels for line in interpreted[name]["executed_lines"]}
    assert run.kernel_lines("ran") == lines


def test_a_lane_that_compiles_and_one_that_runs_are_merged(project):
    project.write(kernels=KERNELS, test_a=TEST)
    compiled = project.run("--coverage", "--compile-only", "sm_90a", "--out", "out-compiled").expect(0, "1 compiled")
    assert compiled.kernel_lines("compiled") == project.marked_lines("ran", "untaken")
    assert not compiled.covered & project.marked_lines("ran", "untaken", "unreached")
    assert compiled.results["coverage"]["languages"]["Kernels"] == {"covered": 0, "total": 22}
    assert {name: (each["state"], each["line"], each["missed_lines"]) for name, each in compiled.kernels.items()} == {
        "clamp": ("compiled", 5, []),
        "walk": ("compiled", 11, [28]),
        "idle": ("unreached", 35, []),
    }

    project.env["TRITON_INTERPRET"] = "1"
    assert project.run("--coverage", "--out", "out-ran").expect(0).kernel_lines("ran") == project.marked_lines("ran")
    merged = project.kernlane("merge", "out-compiled", "out-ran", "--out", "out-both")
    merged.expect(
        0, "3 kernels compiled, and 2 ran", "Kernels 72.7% (16 of 22 lines)", "Kernels compiled 90.9% (20 of 22 lines)"
    )
    assert merged.kernel_lines("compiled") == project.marked_lines("untaken")
    assert merged.covered & project.marked_lines("ran", "untaken", "unreached") == project.marked_lines("ran")


def test_a_kernel_from_a_warm_cache_has_the_same_lines(project):
    project.env["TRITON_CACHE_DIR"] = str(project.root.parent / "cache")
    gluon = """
        from triton.experimental import gluon
        from triton.experimental.gluon import language as gl
        @gluon.jit
        def put(out):
            gl.store(out, 1.0)  # ran
    """
    test_b = "import low, torch\ndef test_put(): low.put[(1,)](torch.ones(1, device='cuda'))"
    project.write(kernels=KERNELS, test_a=TEST, low=gluon, test_b=test_b)
    for _cache in ("cold", "warm"):
        run = project.run("--compile-only", "sm_90a").expect(0, "2 compiled")
        assert run.kernel_lines("compiled") == project.marked_lines("ran", "untaken")


def test_probes_outlast_a_crash_and_stay_out_of_the_users_cache(launching):
    launching.env["TRITON_CACHE_DIR"] = str(cache := launching.root.parent / "cache")
    launching.configure("[tool.kernlane]\nrechecks = 0\ncoverage.keep_jit_caches = true")
    call_steps(launching, "steps[(1,)](out, 9, 64)", "os.abort()", "steps[(2,)](out, 9, 32); gpu.launch(address=8)")
    run = launching.run("--coverage", "--workers", "1").expect(1, "1 passed", "their probes can't be read")
    assert run.kernel_lines("ran") == launching.marked_lines("first")
    assert run.kernel_lines("compiled") == launching.marked_lines("second", "slow")
    assert not [path for path in cache.rglob("*.ptx") if "kernlane" in path.read_text()]


def test_an_autotuners_trials_do_not_count(launching):
    """The trials launch every configuration with three programs, and then the test's own launch has one."""
    grid = "lambda meta: (3 if '_bench' in [each.name for each in traceback.extract_stack()] else 1,)"
    call_steps(launching, f"tuned[{grid}](out, 9)")
    run = launching.run("--coverage").expect(0)
    assert "trial" in launching.log
    assert run.kernel_lines("ran") == launching.marked_lines("first")
    assert run.kernel_lines("compiled") == launching.marked_lines("second", "slow")


def test_with_no_probes_a_branch_is_uncertain(launching):
    launching.configure("[tool.kernlane.coverage]\nprobes = false")
    call_steps(launching, "steps[(3,)](out, 9, 64)")
    run = launching.run("--coverage").expect(0, "2 lines may have run")
    assert run.kernel_lines("ran") == launching.marked_lines("first")
    assert run.kernel_lines("uncertain") == launching.marked_lines("second")
    assert run.kernel_lines("unreached") == launching.marked_lines("slow")
    assert not {line for _, line in launching.marked_lines("second")} & run.lines["kernels.py"].keys()


def test_a_kernel_that_refuses_probes_runs_without(launching):
    refuse = """
        import subprocess
        def run(command, *args, usual=subprocess.run, **kwargs):
            if any(word.endswith(".ptx") and "kernlane_probes" in open(word).read() for word in command):
                raise RuntimeError("no room")
            return usual(command, *args, **kwargs)
        subprocess.run = run
    """
    launching.write(refuse=refuse)
    call_steps(launching, "import refuse; steps[(3,)](out, 9, 64)")
    run = launching.run("--coverage").expect(0, "steps does not compile with probes, so it ran without")
    assert run.kernel_lines("uncertain") == launching.marked_lines("second")


def test_an_else_that_the_pipeliner_runs_ahead_is_uncertain(launching):
    kernels = """
        import triton, triton.language as tl
        @triton.jit
        def gather(x, out, n):
            side = tl.arange(0, 32)
            total = tl.zeros((32, 32), tl.float32)
            for k in range(n):
                if k < 1000000:
                    j = k
                else:
                    j = k * 3  # ahead
                tile = tl.load(x + j * 1024 + side[:, None] * 32 + side[None, :])
                total = tl.dot(tile, tl.load(x + k * 1024 + side[:, None] * 32 + side[None, :]), total)
            tl.store(out + side[:, None] * 32 + side[None, :], total)
    """
    launching.write(kernels=kernels)
    call_steps(launching, "gather[(64,)](out, out, 7, num_stages=3)")
    run = launching.run("--coverage").expect(0)
    assert run.kernel_lines("uncertain") == launching.marked_lines("ahead")
    assert run.kernels["gather"]["missed_lines"] == []


def test_a_kept_cache_follows_lines_that_a_decorator_has_moved(launching):
    launching.configure("[tool.kernlane.coverage]\nkeep_jit_caches = true")
    call_steps(launching, "steps[(0,)](out, 9, 32); steps[(1,)](out, 9, 64)")
    for decorator in ("@triton.jit()", "@triton.jit(\n\n)"):
        launching.write(kernels=dedent(STEPS).replace("@triton.jit", decorator))
        assert launching.run("--coverage").expect(0).kernel_lines("ran") == launching.marked_lines("first")
