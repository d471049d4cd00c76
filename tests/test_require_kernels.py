"""``--require-kernels``, and the resources in ``kernels.json``."""

import importlib.util
import re
import subprocess

import pytest

from harness import needs
from kernlane._kernels.cubins import entries_in
from kernlane._kernels.python import kernels_in
from kernlane._kernels.summary import require_kernels, summarise
from kernlane._model.errors import GateError
from kernlane._model.kernels import Kernel, Resources, State, worst_of

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")

TRITON = {
    "src/ops/__init__.py": """
        import triton, triton.language as tl
        @triton.jit
        def forward(x, BLOCK: tl.constexpr):
            at = x + tl.arange(0, BLOCK)
            tl.store(at, tl.load(at) / tl.sum(tl.load(at)))
        @triton.jit
        def backward(x):
            tl.store(x, 1.0)
    """,
    "tests/test_a.py": """
        import ops, pytest, torch
        @pytest.mark.parametrize("block", [128, 256])
        def test_forward(block): ops.forward[(1,)](torch.ones(block, device="cuda"), block)
        @pytest.mark.skipif(torch.cuda.get_device_capability() < (9, 0), reason="too old")
        def test_backward(): ops.backward[(1,)](torch.ones(1, device="cuda"))
    """,
}
CUDA = """
    __global__ void __launch_bounds__(1024, 2) greedy(float *x) {
        float kept[200];
        for (int i = 0; i < 200; i++) kept[i] = x[i * threadIdx.x];
        __syncthreads();
        for (int i = 0; i < 200; i++) x[i] = kept[i] * kept[199 - i];
    }
    extern "C" __global__ void sharing(float *x) {
        __shared__ float tile[100];
        tile[threadIdx.x] = *x;
        __syncthreads();
        *x = tile[5];
    }
    template <typename T> __global__ void never_made(T *x) {
        *x = 0;
    }
"""
KERNELS = [
    Kernel("tested", "src/a.py", 1, {2: State.COMPILED}),
    Kernel("left", "src/a.py", 4, {5: State.UNREACHED}),
    Kernel("other", "src/npu/b.py", 1, {2: State.UNREACHED}),
]


@pytest.mark.parametrize("exceptions", [["left", "src/npu"], ["src/a.py::l*", "*/b.py"], ["src/a.py", "*::other"]])
def test_ways_to_write_an_exception(exceptions):
    require_kernels(KERNELS, exceptions, is_the_whole_scope=True)
    with pytest.raises(GateError, match=r"no test compiled 1 kernel:\n  src/npu/b\.py:1: other\n"):
        require_kernels(KERNELS, exceptions[:1], is_the_whole_scope=True)


def test_a_stale_exception_and_a_scope_with_no_kernel():
    with pytest.raises(GateError, match="'tested', which a test has compiled"):
        require_kernels(KERNELS, ["src", "tested"], is_the_whole_scope=False)
    with pytest.raises(GateError, match="'gone', which is no kernel"):
        require_kernels(KERNELS, ["src", "gone"], is_the_whole_scope=True)
    require_kernels(KERNELS, ["src", "gone"], is_the_whole_scope=False)
    with pytest.raises(GateError, match="finds no kernel"):
        require_kernels([], [], is_the_whole_scope=True)


def test_only_what_both_sides_compiled_can_have_changed():
    def kernel(line, **resources):
        return Kernel("a", "a.py", line, {}, {target: Resources(*each) for target, each in resources.items()})

    now = kernel(9, sm_80=(32, 0, 0), sm_90a=(255, 8, 0), sm_120=(40, 0, 0))
    summary = summarise([now], [kernel(1, sm_80=(32, 0, 0), sm_90a=(200, 0, 0), sm_75=(1, 1, 1))])
    assert [each.target for each in summary.changes] == [each.target for each in summary.spilling] == ["sm_90a"]
    assert summarise([now], None).changes is None


def test_each_resource_is_the_worst_of_the_specialisations():
    specialisations = [{"sm_80": Resources(40, 0, 512)}, {"sm_80": Resources(32, 8, 0), "sm_90a": Resources(1, 2, 3)}]
    assert worst_of(*specialisations) == {"sm_80": Resources(40, 8, 512), "sm_90a": Resources(1, 2, 3)}


@needs("nvcc")
@pytest.mark.not_quick
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_the_resources_are_those_that_ptxas_reports(tmp_path, target):
    (tmp_path / "a.cu").write_text(CUDA)
    command = ["nvcc", "-cubin", f"-arch={target}", "-Xptxas=-v", "a.cu"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    pattern = r"entry function '(\w+)'.*?(\d+) bytes stack frame.*?Used (\d+) registers(?:[^\n]*?(\d+) bytes smem)?"
    reported = {
        name: Resources(int(registers), int(stack), int(shared or 0))
        for name, stack, registers, shared in re.findall(pattern, said, re.DOTALL)
    }
    assert {each.name: each.resources for each in entries_in((tmp_path / "a.cubin").read_bytes())} == reported
    assert max(each.spills for each in reported.values()) > 0
    assert reported["sharing"].shared_memory == 400


@needs_triton
def test_a_kernel_must_compile_for_some_target(project):
    project.write(TRITON)
    project.run("--compile-only", "sm_80", "--require-kernels").expect(12, "src/ops/__init__.py:8: backward")
    run = project.run("--compile-only", "sm_80,sm_90a", "--require-kernels").expect(0, "2 of the project's 2 kernels")
    resources = {name: kernel["resources"] for name, kernel in run.kernels.items()}
    assert {name: list(each) for name, each in resources.items()} == {
        "forward": ["sm_80", "sm_90a"],
        "backward": ["sm_90a"],
    }
    assert resources["forward"]["sm_80"]["registers"] > 0
    assert resources["forward"]["sm_80"]["shared_memory"] > 0
    project.configure('[tool.kernlane.compile]\nunreached = ["backward"]')
    project.run("--compile-only", "sm_80", "--require-kernels").expect(0)


@needs_triton
def test_shards_leave_the_gate_to_the_merge_which_compares_with_the_last(project):
    def merge(code, *phrases):
        for index in (1, 2):
            flags = ("--require-kernels", "--shard", f"{index}/2", "--out", f"out{index}")
            project.run("--compile-only", "sm_80", *flags).expect(0, "merge` applies it")
        return project.kernlane("merge", "out1", "out2", "--out", "out").expect(code, *phrases)

    project.write(TRITON)
    project.commit()
    first = merge(12, "no test compiled 1 kernel")
    assert first.results["kernels"]["changes"] is None
    base = (first.out / "kernels.json").read_text()

    project.write({"tests/test_a.py": TRITON["tests/test_a.py"].replace("256", "2**16"), "base.json": base})
    project.configure('[tool.kernlane.compile]\nunreached = ["backward"]')
    project.commit()
    project.env["GITHUB_BASE_REF"] = "main"
    place = "src/ops/__init__.py::forward [sm_80]"
    summary = (merge(0, f"spills: {place}", f"changed against the base: {place}").out / "summary.md").read_text()
    assert re.search(r"Kernels that changed against the base\n.*0 to \d+ bytes spilled", summary, re.DOTALL)
    assert (project.root / ".kernlane/kernels.json").read_text() == base
    project.run("--compile-only", "sm_80", "--base-kernels", "base.json").expect(0, "changed against the base")


@needs_triton
def test_a_merge_gates_the_kernels_of_whole_runs(project):
    project.write(TRITON)
    project.commit()
    project.run("--compile-only", "sm_80", "--out", "old").expect(0)
    project.run("--compile-only", "sm_90a", "--out", "new").expect(0)
    project.kernlane("merge", "old", "--require-kernels", "--out", "out").expect(12, "8: backward")
    flags = ("--require-kernels", "--base-kernels", "new/kernels.json", "--out", "out")
    project.kernlane("merge", "old", "new", *flags).expect(0)
    project.kernlane("merge", "old", "--base-kernels", "absent.json", "--out", "out").expect(
        4, "absent.json can't be read"
    )


@needs_triton
def test_a_missed_coverage_gate_does_not_hide_a_missed_kernel_gate_from_the_merge(project):
    project.write(TRITON | {"src/ops/host.py": "def never_called():\n    return 1\n"})
    project.commit()
    flags = ("--compile-only", "sm_80", "--require-kernels", "--coverage", "--fail-under", "100", "--out", "lane")
    project.run(*flags).expect(12)
    project.kernlane("merge", "lane", "--out", "out").expect(12, "no test compiled 1 kernel")
    project.configure('[tool.kernlane.compile]\nunreached = ["backward"]')
    project.commit()
    project.run(*flags).expect(12)
    project.kernlane("merge", "lane", "--out", "out").expect(0)


@needs("nvcc")
def test_the_kernels_of_a_build(project):
    project.write({"csrc/a.cu": CUDA, "src/ext/__init__.py": "", "tests/test_a.py": "def test_a(): pass"})
    command = ["nvcc", "-arch=sm_80", "-shared", "-Xcompiler=-fPIC", "csrc/a.cu", "-o", "src/ext/liba.so"]
    project.configure(f"[tool.kernlane.build]\ncommand = {command}")
    run = project.run("--require-kernels").expect(12, "no test compiled 1 kernel:\n  csrc/a.cu:14: never_made")
    assert run.kernels["sharing"]["resources"]["sm_80"]["shared_memory"] == 400
    assert "spills: csrc/a.cu::greedy [sm_80]" in run.output


def test_bad_flags(inline):
    inline.run("--base-kernels", "base.json").expect(4, "Add --compile-only")
    inline.run("--compile-only", "sm_80", "--base-kernels", "base.json").expect(4, "base.json can't be read")


def test_kernels_are_found_in_a_file_that_no_test_imports(tmp_path):
    (path := tmp_path / "a.py").write_text(
        "from .compat import fast, tl\nimport triton\n"
        "@fast\ndef aliased(x):\n    tl.store(x, 1)\n"
        "@triton.jit\ndef short(x): return x\n"
        "def host(x):\n    return tl.float32\n"
    )
    assert [kernel.name for kernel in kernels_in(path, (), ())] == ["aliased", "short"]
