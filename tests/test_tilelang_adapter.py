"""The real TileLang, with no GPU."""

import importlib.util

import pytest

from harness import needs

pytestmark = [
    needs("nvcc"),
    pytest.mark.skipif(not importlib.util.find_spec("tilelang"), reason="TileLang is not installed"),
]

TESTS = """
    import pytest, torch, tilelang, tilelang.testing, tilelang.language as T

    def copy(rows=32, call=None):
        @T.prim_func
        def main(A: T.Tensor((1024, 256), "float32"), B: T.Tensor((1024, 256), "float32")):
            with T.Kernel(1024 // rows, threads=128) as block:
                tile = T.alloc_shared((rows, 256), "float32")
                T.copy(A[block * rows, 0], tile)
                if call:
                    T.call_extern("handle", call)
                T.copy(tile, B[block * rows, 0])
        return main

    def check(program, **options):
        kernel = tilelang.compile(program, out_idx=[1], **options)
        kernel.get_profiler().assert_allclose(lambda a: a)

    @tilelang.testing.requires_cuda
    @tilelang.testing.requires_cuda_compute_version_eq(9, 0)
    def test_marked(): check(copy())
    @tilelang.testing.requires_cuda_compute_version_ge(10, 0)
    def test_marked_newer(): check(copy())
    def test_cython(): check(copy(), execution_backend="cython")
    def test_second_is_broken(): check(copy()); check(copy(call="no_such_function"))
    def test_cython_is_broken(): check(copy(call="no_such_function"), execution_backend="cython")
    def test_shared_memory(): check(copy(rows=256))

    def launch(size=(1024, 256), device="cuda", dtype=None):
        tilelang.compile(copy(), out_idx=[1])(torch.ones(size, device=device, dtype=dtype))
    def test_dtype(): launch(dtype=torch.half)
    def test_shape(): launch(size=(1024, 255))
    def test_cpu_tensor(): launch(device="cpu")
    def test_expected():
        with pytest.raises(ValueError, match="words of TileLang's own"): launch(dtype=torch.half)
    def test_grid():
        rows = T.dynamic("rows")
        @T.prim_func
        def main(A: T.Tensor((rows,), "float32")):
            with T.Kernel(1, rows, threads=32) as (_, row):
                A[row] = 1
        tilelang.compile(main)(torch.ones(65536, device="cuda"))
    def test_block():
        @T.prim_func
        def main(A: T.Tensor((2048,), "float32")):
            with T.Kernel(1, threads=2048):
                A[T.get_thread_binding()] = 1
        tilelang.compile(main)(torch.ones(2048, device="cuda"))
    def test_source():
        with tilelang.tvm.target.Target("cuda"):
            assert "__global__" in tilelang.lower(copy(), target="cuda").kernel_source

    def test_autotuned():
        @tilelang.autotune(configs=[{"rows": 32}, {"rows": 64}, {"rows": 256}])
        @tilelang.jit(out_idx=[1])
        def tuned(rows=32): return copy(rows)
        x = torch.randn(1024, 256, device="cuda")
        assert (tuned()(x) == x).all()
"""


def test_from_a_cold_cache_and_a_warm_one(project):
    project.env["TILELANG_CACHE_DIR"] = str(cache := project.root.parent / "cache")
    project.write(test_a=TESTS)
    for _cache in ("cold", "warm"):
        tests = project.run("--compile-only", "sm_90a").expect(1).tests
        assert {name: (test["outcome"], test["kernels"]) for name, test in tests.items()} == {
            "test_marked": ("compiled", 1),
            "test_marked_newer": ("skipped", 0),
            "test_cython": ("compiled", 1),
            "test_second_is_broken": ("failed", 0),
            "test_shared_memory": ("failed", 0),
            **{f"test_{name}": ("failed", 0) for name in ("cython_is_broken", "dtype", "shape", "cpu_tensor", "grid")},
            "test_block": ("failed", 0),
            "test_expected": ("compiled", 1),
            "test_source": ("passed", 0),
            "test_autotuned": ("compiled", 3),
        }
        for name in ("test_second_is_broken", "test_cython_is_broken"):
            assert '"no_such_function" is undefined' in tests[name]["message"].partition("\n")[0]
        assert "its grid is (1, 65536, 1)" in tests["test_grid"]["message"]
        assert "2048" in tests["test_block"]["message"].partition("\n")[0]
        assert "needs 262144 bytes of shared memory" in tests["test_shared_memory"]["message"]
        assert [text.partition("\n")[0] for text in tests["test_autotuned"]["discarded"]] == ["tuned(rows=256)"]
    assert not list(cache.rglob("best_config.json"))


def test_resources_from_a_cold_cache_and_a_warm_one(project):
    project.env["TILELANG_CACHE_DIR"] = str(project.root.parent / "cache")
    project.write(kernels=TESTS.partition("    def check(")[0])
    project.write(test_a="import kernels, tilelang\ndef test_a(): tilelang.compile(kernels.copy())")
    for _cache in ("cold", "warm"):
        [kernel] = project.run("--compile-only", "sm_90a").expect(0).kernels.values()
        assert kernel["resources"]["sm_90a"]["registers"] > 0
        assert kernel["resources"]["sm_90a"]["shared_memory"] >= 32 * 256 * 4


def test_a_test_that_leaves_the_cache_off_affects_only_its_own_file(project):
    project.write(
        test_a="""
        import tilelang
        def test_careless(): tilelang.disable_cache()
        def test_same_file(): assert not tilelang.is_cache_enabled()
        """,
        test_b="""
        import pytest, tilelang
        @pytest.fixture(scope="session")
        def uncached(): tilelang.disable_cache()
        def test_other_file(): assert tilelang.is_cache_enabled()
        def test_fixture(uncached): pass
        """,
        test_c="import tilelang\ndef test_after_the_fixture(): assert not tilelang.is_cache_enabled()",
    )
    run = project.run("--workers", "1").expect(0, "5 passed")
    assert run.tests["test_careless"]["left_behind"] == ["TileLang's cache"]
