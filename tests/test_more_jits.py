"""The real Tilus, CuTe DSL and torch extensions with no GPU, and what can't be compiled at all."""

import importlib.util

import pytest

from harness import needs
from kernlane._standin.obstacles import missing_header

TILUS = """
    import pytest, tilus, torch

    @tilus.autotune("warps", [2, 4, 64])
    class AddOne(tilus.Script):
        def __init__(self, warps, broken=False):
            super().__init__()
            self.warps, self.broken = warps, broken

        def __call__(self, rows: tilus.int32, x: ~tilus.float32):
            self.attrs.blocks, self.attrs.warps = [1, rows], self.warps
            view = self.global_view(x, dtype=tilus.float32, shape=[rows * 128])
            tile = self.load_global(view, offsets=[self.blockIdx.y * 128], shape=[128])
            if self.broken:
                tile = self.no_such_instruction(tile)
            self.store_global(view, tile + 1.0, offsets=[self.blockIdx.y * 128])

    class Idle(tilus.Script):
        def __call__(self):
            self.attrs.blocks = 1
"""
TILUS_TESTS = """
    import torch
    from kernels import AddOne
    def test_good():
        AddOne()(1, x := torch.zeros(128, device="cuda"))
        assert (x == 1).all()
        AddOne()(1, x.data_ptr())
    def test_second_is_broken(): test_good(); AddOne(broken=True)(1, torch.zeros(128, device="cuda"))
    def test_cpu_tensor(): AddOne()(1, torch.zeros(128))
    def test_grid(): AddOne()(65537, torch.zeros(128, device="cuda"))
"""
CUTE = """
    import cutlass, cutlass.cute as cute

    @cute.kernel
    def add_one(x: cute.Tensor, broken: cutlass.Constexpr):
        thread, _, _ = cute.arch.thread_idx()
        assert x.memspace == cute.AddressSpace.gmem
        if cutlass.const_expr(broken):
            cute.no_such_function()
        x[thread] = x[thread] + 1

    @cute.jit
    def launch(x: cute.Tensor, threads: cutlass.Constexpr = 32, broken: cutlass.Constexpr = False):
        add_one(x, broken).launch(grid=[1, 1, 1], block=[threads, 1, 1])

    @cute.kernel
    def idle(x: cute.Tensor):
        x[0] = 0
"""
CUTE_TESTS = """
    import cutlass, cutlass.cute as cute, torch
    from cutlass.cute.runtime import from_dlpack
    from kernels import launch
    def ones(**options): return from_dlpack(torch.ones(32, device="cuda"), **options)
    def test_good():
        launch(from_dlpack(x := torch.ones(32, device="cuda")))
        assert (x == 2).all() and cutlass.utils.HardwareInfo().get_max_active_clusters(2)
    def test_good_compiled(): cute.compile(launch, ones())(ones())
    def test_good_from_a_file(tmp_path):
        compiled = cute.compile(launch, ones(enable_tvm_ffi=True), options="--enable-tvm-ffi")
        compiled(torch.ones(32, device="cuda"))
        compiled.export_to_c(object_file_path=str(tmp_path / "a.o"), function_name="f")
        cute.runtime.load_module(str(tmp_path / "a.o"), enable_tvm_ffi=True)["f"](torch.ones(32, device="cuda"))
    def test_second_is_broken(): test_good(); launch(ones(), broken=True)
    def test_cpu_tensor(): cute.compile(launch, ones())(from_dlpack(torch.ones(32)))
    def test_block(): launch(ones(), threads=2048)
"""
EXTENSION_TESTS = """
    import pytest, torch
    from torch.utils.cpp_extension import load, load_inline
    def inline(name, source):
        return load_inline(name, "", source, no_implicit_headers=True, is_python_module=False)
    def test_good():
        out = load("good", ["csrc/add.cu"]).add(torch.ones(3, device="cuda"))
        assert out.sum() == 6
    def test_good_operator():
        inline("operator", "__global__ void a() {}")
        torch.ops.sample.a()
    def test_second_is_broken(): test_good(); inline("broken", "__global__ void a() { no_such_function(); }")
    def test_own_header(): inline("own", '#include "typo.h"')
    def test_skipped(): inline("library", "#include <nvshmem_is_absent.h>")
"""


def needs_module(name):
    return pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"{name} is not installed")


def compile_only(project, cache_variable, cause):
    """Each test's name says what should become of it."""
    project.configure("[tool.kernlane]\nrechecks = 0\nbuild.backend = 'none'")
    project.env[cache_variable] = str(project.root.parent / "cache")
    run = project.run("--compile-only", "sm_90a", "--workers", "1")
    expected = {
        name: "compiled" if "good" in name else "skipped" if "skipped" in name else "failed" for name in run.tests
    }
    assert {name: test["message"] for name, test in run.tests.items() if test["outcome"] != expected[name]} == {}
    assert cause in run.tests["test_second_is_broken"]["message"].partition("\n")[0]
    return run


def states_of(run):
    return {name: (kernel["state"], list(kernel["resources"])) for name, kernel in run.kernels.items()}


@needs("nvcc")
@needs_module("tilus")
def test_tilus(project):
    project.write(kernels=TILUS, test_a=TILUS_TESTS)
    run = compile_only(project, "TILUS_CACHE_DIR", "no_such_instruction")
    assert states_of(run) == {"AddOne": ("compiled", ["sm_90a"]), "Idle": ("unreached", [])}
    assert (run.tests["test_good"]["kernels"], len(run.tests["test_good"]["discarded"])) == (2, 1)
    assert "is a CPU tensor" in run.tests["test_cpu_tensor"]["message"].partition("\n")[0]
    assert "its grid is (1, 65537, 1)" in run.tests["test_grid"]["message"]
    assert not list(project.root.parent.rglob("dispatch_table.*"))


@needs_module("nvidia_cutlass_dsl")
def test_cute_dsl(project):
    project.write(kernels=CUTE, test_a=CUTE_TESTS)
    run = compile_only(project, "CUTE_DSL_CACHE_DIR", "no_such_function")
    assert states_of(run) == {
        "add_one": ("compiled", ["sm_90a"]),
        "launch": ("compiled", []),
        "idle": ("unreached", []),
    }
    assert "is a CPU tensor" in run.tests["test_cpu_tensor"]["message"]


@needs("nvcc")
@needs_module("torch")
def test_torch_extensions(project):
    source = "#include <c10/cuda/CUDAMacros.h>\n__global__ void add(float *x) {\n*x += 1;\n}"
    project.write({"csrc/add.cu": source}, test_a=EXTENSION_TESTS)
    run = compile_only(project, "TORCH_EXTENSIONS_DIR", 'identifier "no_such_function" is undefined')
    assert states_of(run) == {"add": ("compiled", ["sm_90a"])}
    assert run.results["skip_reasons"] == {"it needs the header nvshmem_is_absent.h, which is not installed": 1}


def test_a_jit_with_no_adapter_is_skipped_and_counted(project, toyjit):
    project.write(
        {"cupy/__init__.py": "def launch(): raise TypeError('expected a tensor on a GPU')"},
        homemade="import ctypes\ndef launch(): ctypes.CDLL('libcuda.so.1.absent')",
        test_a="""
        import cupy, homemade, toyjit
        def test_known(): cupy.launch()
        def test_unknown(): toyjit.run(); homemade.launch()
        def test_broken_first():
            try: toyjit.run(toyjit.BROKEN)
            finally: homemade.launch()
        """,
    )
    run = project.run("--compile-only", "sm_80").expect(1, "1 failed, 2 skipped")
    assert run.results["skip_reasons"] == {
        f"{name} needs a real GPU, since it has no adapter for compiling without one": 1
        for name in ("cupy", "homemade")
    }


@pytest.mark.parametrize(
    ("include", "is_missing"), [("<mine.h>", True), ('"cutlass/cutlass.h"', True), ('"current.h"', False)]
)
def test_only_a_librarys_header_can_be_missing(include, is_missing):
    message = f"a.cu:1:10: fatal error: {include[1:-1]}: No such file or directory\n    1 | #include {include}"
    assert bool(missing_header(message)) is is_missing


def test_nccl_is_no_failure(project):
    project.write(
        test_a="""
        import torch.distributed as ranks
        def test_nccl(): ranks.init_process_group("nccl", store=ranks.HashStore(), rank=0, world_size=1)
        def test_other(): pass
        """
    )
    project.run("--compile-only", "sm_80").expect(0, "skipped: it uses NCCL, which needs real GPUs (1)")
