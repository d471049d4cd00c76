"""`KernelCoverage`, as a project's own JIT uses it."""

import json

import pytest

from harness import needs

# It traces a kernel by running its body in Python.
TRACING_JIT = """
    class Kernel:
        def __init__(self, function): self.function = function
        def __call__(self, *arguments): self.function(*arguments)
        def tune(self): self(0)

    def measure(kernels):
        @kernels.wrap(Kernel, "__init__")
        def define(original, kernel, function):
            kernels.defined(function)
            original(kernel, function)

        @kernels.wrap(Kernel, "__call__")
        def launch(original, kernel, *arguments):
            original(kernel, *arguments)
            kernels.launched(kernel.function)

        @kernels.wrap(Kernel, "tune")
        def tune(original, kernel):
            with kernels.trial():
                original(kernel)
"""
KERNELS = """
    from myjit import Kernel
    @Kernel
    def used(n):
        if n:  # ran
            n += 1  # uncertain
        return n  # ran
    @Kernel
    def tried(n):
        return n  # compiled
    @Kernel
    def idle(n):
        return n  # unreached
"""
CUDA_JIT = """
    import ctypes, subprocess, gpu
    from pathlib import Path

    def build(source):
        subprocess.run(["nvcc", "-cubin", "-arch=sm_80", source, "-o", cubin := Path("signals/a.cubin")], check=True)
        return cubin

    def measure(kernels):
        global run
        def run(name):
            cubin = kernels.compile_cuda(Path(name), build)
            gpu.start()
            gpu.check(gpu.cuda.cuModuleLoadData(ctypes.byref(module := ctypes.c_void_p()), cubin.read_bytes()))
            kernels.loaded(cubin, module.value, 0)()
            gpu.check(gpu.launch(call=lambda _kernel, *rest: gpu.cuda.cuLaunchKernel(module, *rest)))
"""


@pytest.fixture
def adapted(project):
    project.configure('[tool.kernlane.coverage]\nadapters = {myjit = "myjit:measure"}\nsources = ["src"]')
    project.write({"src/kernels.py": KERNELS}, myjit=TRACING_JIT)
    project.write(test_a="from kernels import *\ndef test_it(): used(1); tried.tune()")
    return project


def test_a_body_that_python_has_traced_has_not_run_for_that(adapted):
    run = adapted.run("--coverage").expect(0, "Python  100.0%", "Kernels 50.0% (2 of 4 lines)")
    for state in ("ran", "uncertain", "compiled", "unreached"):
        assert run.kernel_lines(state) == adapted.marked_lines(state)


def test_an_adapter_that_fails_changes_no_verdict(adapted):
    adapted.write(myjit=f"{TRACING_JIT}        raise LookupError('too new')")
    adapted.run("--coverage").expect(0, "1 passed", "their adapter can't hook it: LookupError: too new")


def test_a_merge_refuses_a_damaged_list_of_kernels(adapted):
    path = adapted.run("--coverage", "--out", "out1").expect(0).out / "kernels.json"
    stored = json.loads(path.read_text())
    damages = {"Upgrade Kernlane": {"version": 2}, "Run that lane again": {"kernels": [{"name": "no more"}]}}
    for advice, damage in damages.items():
        path.write_text(json.dumps(stored | damage))
        adapted.kernlane("merge", "out1", "--out", "out").expect(4, "kernels.json", advice)


@needs("nvcc")
def test_a_jit_of_cuda_files(adapted, standin_project):
    """The stand-in driver sets all probes of a module at its launch."""
    adapted.write(
        {
            "src/used.cu": '#include "lib/one.cuh"\n__global__ void used(int *x) {\n  *x = one();  // cuda\n}',
            "src/lib/one.cuh": "__device__ int one() {\n  return 1;  // cuda\n}",
            "src/idle.cu": "__global__ void idle(int *x) {\n  *x = 0;\n}",
            "src/kernels.py": "",
        },
        myjit=CUDA_JIT,
        test_a="import myjit\ndef test_it(): myjit.run('src/used.cu')",
    )
    run = adapted.run("--coverage", "--fail-under", "66").expect(0, "Kernels 66.6% (2 of 3 lines)")
    assert run.kernel_lines("ran") == adapted.marked_lines("cuda")
    assert run.kernels["idle"]["state"] == "unreached"
