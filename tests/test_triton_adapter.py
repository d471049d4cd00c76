"""The real Triton, with no GPU. Where there is one, what was compiled ahead is what it then runs."""

import importlib.util

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")

KERNELS = """
    import torch, triton, triton.language as tl

    @triton.jit
    def scale(x, out, n, BY: tl.constexpr, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK >= 16, "the block is too small")
        at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n) * BY, at < n)

    @triton.jit
    def bad_ptx(x):
        tl.store(x, tl.inline_asm_elementwise("no.such $0, $1;", "=f,f", [tl.load(x)], tl.float32, True, 1))

    @triton.jit
    def product(x, n, SIDE: tl.constexpr, STEP: tl.constexpr):
        side, step = tl.arange(0, SIDE), tl.arange(0, STEP)
        total = tl.zeros((SIDE, SIDE), tl.float32)
        for start in range(n):
            a = tl.load(x + start * 16 + side[:, None] * STEP + step[None, :])
            total = tl.dot(a, tl.load(x + start * 32 + step[:, None] * SIDE + side[None, :]), total)
        tl.store(x + side[:, None] * SIDE + side[None, :], total)

    def scaled(x, by=2, kernel=scale, **block):
        out = torch.empty_like(x)
        kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), by, **block)
        return out

    def tuned(*blocks):
        configs = [triton.Config({"BLOCK": block}) for block in blocks]
        return triton.autotune(configs, key=["n"], cache_results=True)(scale)
"""
GOOD = """
    import pytest, torch, triton
    from kernels import *

    def test_two_kernels():
        x = torch.randn(1000, device="cuda")
        for by in (2, 3):
            torch.testing.assert_close(scaled(x, by, BLOCK=64), x * by)
    def test_autotuned():
        x = torch.randn(1000, device="cuda")
        assert torch.equal(scaled(x, kernel=tuned(8, 32, 128)), x * 2)
    def test_benchmark():
        x = torch.randn(1000, device="cuda")
        assert triton.testing.do_bench(lambda: scaled(x, BLOCK=64)) > 0
"""
DRIVER = """
    from kernels import *
    def test_questions():
        scaled(torch.ones(64, device="cuda"), BLOCK=64)
        utils = triton.runtime.driver.active.utils
        utils.set_printf_fifo_size(2**20)
        processors = torch.cuda.get_device_properties(0).multi_processor_count
        assert utils.cuOccupancyMaxActiveClusters(0, 0, 2) == processors // 2
"""
OTHERS = """
    import resource, pytest, torch
    from kernels import *

    def test_second_is_broken():
        x = torch.randn(1000, device="cuda")
        torch.testing.assert_close(scaled(x, BLOCK=64), x * 2)
        bad_ptx[(1,)](x)
    def test_none_left(): scaled(torch.ones(9, device="cuda"), kernel=tuned(4, 8))
    def test_shared_memory():
        product[(1,)](torch.ones(9, device="cuda").half(), 99, 32, 256, num_stages=7)
    def test_31_gib():
        scaled(torch.randn(31 * 2**27, device="cuda"), BLOCK=64)[-8:].cpu()
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > 4 * 2**20: raise MemoryError
    def test_never_launched():
        product.warmup(torch.ones(9, device="cuda").half(), 99, 32, 256, num_stages=7, grid=(1,))
    def test_gap_in_the_stand_in(): scaled(torch.ones(9, device="cuda"), BLOCK=64); torch.cuda.random.initial_seed()
    def test_no_kernel(): torch.ones(1, device="cuda")
    def test_raises_before_its_kernel(): assert torch.zeros(1, device="cuda").item()
"""
AT_IMPORT = """
    from kernels import *
    OUT = scaled(torch.ones(9, device="cuda"), BLOCK=64).cpu()
    def test_made_up_at_import(): assert OUT.sum() == 18
"""


def test_compile_only(project):
    project.env["TRITON_CACHE_DIR"] = str(cache := project.root / "cache")
    project.write(kernels=KERNELS, test_good=GOOD, test_others=OTHERS, test_at_import=AT_IMPORT)
    run = project.run("--compile-only", "sm_86,sm_100a").expect(1)
    tests, blackwell = run.compiled_for("sm_86"), run.compiled_for("sm_100a")
    assert {name: (test["outcome"], test["kernels"]) for name, test in tests.items()} == {
        "test_two_kernels": ("compiled", 2),
        "test_autotuned": ("compiled", 2),
        "test_benchmark": ("compiled", 1),
        "test_31_gib": ("compiled", 1),
        "test_no_kernel": ("skipped", 0),
        "test_second_is_broken": ("failed", 0),
        "test_none_left": ("failed", 0),
        "test_shared_memory": ("failed", 0),
        "test_never_launched": ("failed", 0),
        "test_gap_in_the_stand_in": ("failed", 0),
        "test_made_up_at_import": ("skipped", 0),
        "test_raises_before_its_kernel": ("failed", 0),
    }
    assert (blackwell["test_two_kernels"]["stopped_early"], blackwell["test_two_kernels"]["carried_on"]) == (True, True)
    assert "Unknown modifier '.such'" in blackwell["test_second_is_broken"]["message"].partition("\n")[0]
    assert "the block is too small" in blackwell["test_none_left"]["message"].partition("\n")[0]
    assert "BLOCK: 8" in blackwell["test_autotuned"]["discarded"][0]
    for name in ("test_shared_memory", "test_never_launched"):
        assert "shared memory" in tests[name]["message"].partition("\n")[0]
    assert any(".target sm_100a" in file.read_text() for file in cache.rglob("scale.ptx"))
    assert not list(cache.rglob("*.autotune.json"))


def test_compile_ahead_on_a_real_gpu(real_gpu_project):
    real_gpu_project.env["TRITON_CACHE_DIR"] = str(real_gpu_project.root / "cache")
    real_gpu_project.write(kernels=KERNELS, test_good=GOOD)
    real_gpu_project.run("--compile-ahead").expect(0, "3 passed", "left 0 kernels to compile under a lease")


def test_target_scope_leaves_a_real_gpu_usable(real_gpu_project):
    real_gpu_project.write(
        kernels=KERNELS,
        test_a="""
        import kernlane, torch
        from kernels import *
        def test_a():
            ones = lambda: torch.ones(99, device="cuda")
            kernel = tuned(16, 32)
            assert scaled(ones(), kernel=kernel).sum() == 198
            with kernlane.target_scope("sm_120"):
                assert scaled(ones(), kernel=kernel).sum() == 0
            assert scaled(ones(), kernel=kernel).sum() == 198
        """,
    )
    run = real_gpu_project.run().expect(0, "1 compiled")
    assert not run.tests["test_a"]["stopped_early"]


def test_what_a_test_asks_of_the_driver(project):
    project.write(kernels=KERNELS, test_a=DRIVER)
    project.run("--compile-only", "sm_90a").expect(0)
