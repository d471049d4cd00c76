"""The states of TileLang's kernels, with the real TileLang."""

import importlib.util

import pytest

from harness import needs

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tilelang"), reason="TileLang is not installed")

KERNELS = """
    import tilelang, tilelang.language as T

    @T.macro
    def double(A, B, i):
        B[i] = A[i] * 2  # maybe

    def scale(negate=False, **options):
        rows = 128  # host
        @T.prim_func
        def main(A: T.Tensor((rows,), "float32"), B: T.Tensor((rows,), "float32")):
            with T.Kernel(1, **options) as block:  # certain
                for i in T.serial(rows):  # certain
                    if negate:  # maybe
                        B[i] = -A[i]  # unreached
                    else:
                        double(A, B, i)  # maybe
        return main

    def traced_only():
        @T.prim_func
        def idle(A: T.Tensor((1,), "float32")):
            with T.Kernel(1) as block:  # unreached
                A[0] = 1  # unreached
        return idle
"""


def write_test(project, device, options=""):
    project.env["TILELANG_CACHE_DIR"] = str(project.root.parent / "cache")
    project.write(
        kernels=KERNELS,
        test_a=f"""
        import torch, tilelang, kernels
        def test_it():
            kernels.traced_only()
            x = torch.ones(128, device={device!r})
            torch.testing.assert_close(tilelang.compile(kernels.scale(), out_idx=[1], {options})(x), x * 2)
        """,
    )


def check_a_launch(project):
    run = project.run("--coverage").expect(0, "1 passed")
    assert {name: each["state"] for name, each in run.kernels.items()} == {
        "double": "ran",
        "main": "ran",
        "idle": "unreached",
    }
    assert run.kernel_lines("uncertain") == project.marked_lines("maybe")
    marked = project.marked_lines("host", "certain", "maybe", "unreached")
    assert run.covered & marked == project.marked_lines("host", "certain")


@needs("nvcc")
def test_compiled_from_a_cold_cache_and_a_warm_one(project):
    write_test(project, "cuda")
    project.configure("[tool.kernlane.coverage]\nkeep_jit_caches = true")
    for _cache in ("cold", "warm"):
        run = project.run("--coverage", "--compile-only", "sm_90a").expect(0, "1 compiled")
        assert run.kernel_lines("compiled") == project.marked_lines("certain", "maybe")
        assert run.kernel_lines("unreached") == project.marked_lines("unreached")
        assert run.covered & project.marked_lines("host", "certain", "maybe") == project.marked_lines("host")


def test_launched_on_the_cpu(project):
    write_test(project, "cpu", 'target="c", execution_backend="cython"')
    check_a_launch(project)


def test_launched_on_a_real_gpu(real_gpu_project):
    write_test(real_gpu_project, "cuda")
    check_a_launch(real_gpu_project)
