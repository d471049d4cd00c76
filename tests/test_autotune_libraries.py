"""``--autotune`` with the real Triton and TileLang. Without a GPU, Triton's interpreter gives the values."""

import importlib.util
import re
import textwrap

import pytest

from harness import STANDINS, needs

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")

KERNELS = """
    import os, torch, triton, triton.language as tl
    DEVICE = "cpu" if "TRITON_INTERPRET" in os.environ else "cuda"

    @triton.autotune([triton.Config({"BLOCK": block}) for block in (256, 128, 16)], key=["n"], cache_results=True)
    @triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
    @triton.jit
    def negate(x, out, n, BUG: tl.constexpr, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        value = tl.load(x + at, at < n)
        if BLOCK > 16 or BUG != 1:
            value = -value
        if BLOCK > 16 or BUG != 2:
            tl.store(out + at, value, at < n)

    def check(bug=0, out=None):
        x = torch.rand(300, device=DEVICE)
        out = torch.empty_like(x) if out is None else out
        negate[lambda meta: (triton.cdiv(300, meta["BLOCK"]),)](x, out, 300, bug)
        torch.testing.assert_close(out, -x)
"""
LATENT = """
    from kernels import *
    def test_sound(): check()
    def test_wrong_sign(): check(bug=1)
    def test_writes_nothing(): check(bug=2)
"""


def check_that_all_finds_the_latent_bugs(project):
    project.env["TRITON_CACHE_DIR"] = str(cache := project.root.parent / "cache")
    project.write(kernels=KERNELS, test_a=LATENT)
    project.run("--autotune", "one", "--seed", "none").expect(0, "3 passed")
    tests = project.run("--autotune", "all", "--seed", "none", "--workers", "1").expect(1, "2 failed, 1 passed").tests
    assert tests["test_sound"]["configs_checked"] == 3
    for name in ("test_wrong_sign", "test_writes_nothing"):
        assert [config.partition(",")[0] for config in tests[name]["configs_at_fault"]] == ["negate(BLOCK: 16"]
    assert not list(cache.rglob("*.autotune.json"))


def test_all_in_the_interpreter(project):
    project.env["TRITON_INTERPRET"] = "1"
    project.write({"pyproject.toml": "[tool.kernlane]\nrechecks = 0"})
    check_that_all_finds_the_latent_bugs(project)


def test_all_on_a_real_gpu(real_gpu_project):
    check_that_all_finds_the_latent_bugs(real_gpu_project)


def test_tuning_on_a_real_gpu(real_gpu_project):
    real_gpu_project.env["TRITON_CACHE_DIR"] = str(real_gpu_project.root.parent / "cache")
    real_gpu_project.write(
        kernels=KERNELS,
        test_a="import pytest\nfrom kernels import *\n@pytest.mark.parametrize('n', range(8))\ndef test_a(n): check()",
    )
    tests = real_gpu_project.run("--workers", "4").expect(0, "8 passed").tests.values()
    assert sum(test["kernels_under_lease"] for test in tests) == 3


@pytest.mark.not_quick
def test_a_later_run_does_not_see_the_answers_of_an_earlier():
    import torch

    from kernlane._plugin.tuning.fresh_memory import fresh_memory

    stale, before = torch.ones(64), torch.empty
    with fresh_memory():
        assert torch.empty(2, requires_grad=True).requires_grad
        assert torch.empty(2, device="meta").is_meta
        assert torch.empty_like(stale.to_sparse()).is_sparse
        assert torch.vmap(torch.empty_like)(stale).shape == (64,)
        assert torch.compile(lambda x: torch.empty_like(x).copy_(x), backend="eager", fullgraph=True)(stale).all()
        for allocate in (lambda: torch.empty(64), lambda: torch.empty_like(stale), lambda: stale.new_empty(64)):
            for _ in range(20):
                tensor = allocate()
                assert not tensor.any()
                tensor.fill_(1)
    assert torch.empty is before


@pytest.mark.not_quick
def test_a_default_device_holds_in_a_later_run_and_after_it():
    import torch
    from torch.utils import _device

    from kernlane._plugin.tuning.fresh_memory import fresh_memory

    _device._device_constructors.cache_clear()  # As in a process that has never had a default device.
    with fresh_memory(), torch.device("meta"):
        assert torch.empty(2).is_meta
    with torch.device("meta"):
        assert torch.empty(2).is_meta


TUNED = """
    import torch, triton, triton.language as tl

    def at_most(configs, named, **options):
        return [config for config in configs if config.num_warps <= named["most"]]
    CONFIGS = [triton.Config({"WARPS": warps}, num_warps=warps) for warps in (16, 8, 4, 2, 1)]

    @triton.autotune(CONFIGS, key=["most"], prune_configs_by={"early_config_prune": at_most}, cache_results=STORED)
    @triton.jit
    def fill(out, most, LIMIT: tl.constexpr, WARPS: tl.constexpr):
        tl.static_assert(WARPS <= LIMIT)
        tl.store(out + tl.arange(0, 64), 1.0)

    def warps(most=16, limit=16):
        fill[(1,)](torch.ones(64), most, limit)
        return fill.best_config.num_warps
"""


def with_a_driver(project, *, stored, **tests):
    project.env["TRITON_CACHE_DIR"] = str(project.root.parent / "cache")
    driver = (STANDINS / "triton_driver.py").read_text()
    project.write(conftest=driver, kernels=TUNED.replace("STORED", str(stored)), **tests)
    (project.root / "signals/log").touch()


def trials(project):
    return (project.root / "signals/log").read_text().count("trial")


def test_two_workers_compile_and_time_each_configuration_once(project):
    with_a_driver(
        project,
        stored=False,
        test_a="""
        from kernels import *
        from signal_box import tell, wait_for
        def test_a(): tell("a"); wait_for("b"); assert warps() == 8 and len(fill.configs_timings) == 5
        def test_b(): tell("b"); wait_for("a"); assert warps() == 8 and len(fill.configs_timings) == 5
        """,
    )
    tests = project.run("--workers", "2", "--devices", "cpu").expect(0).tests.values()
    assert trials(project) == 4  # The fifth has too many threads.
    assert sum(test["kernels_under_lease"] for test in tests) == 5
    assert all(test["tuning_seconds"] >= test["tuning_compile_seconds"] > 0 for test in tests)


def test_one_takes_what_is_left_and_fits_and_leaves_stored_results_alone(project):
    with_a_driver(
        project,
        stored=True,
        test_tuned="from kernels import *\ndef test_tuned(): assert warps(most=2) == 2",
        test_one="""
        import pytest
        from kernels import *
        def test_too_many_threads(): assert warps() == 8
        def test_pruned(): assert warps(most=4) == 4
        def test_other_constants(): assert (warps(limit=8), warps(limit=2)) == (8, 2)
        def test_stored(): assert warps(most=2, limit=1) == 1
        def test_forced():
            fill.cache[(16, "torch.float32")] = CONFIGS[-1]
            assert warps() == 8
        def test_none_fits():
            with pytest.raises(triton.compiler.errors.CompileTimeAssertionFailure): warps(most=4, limit=0)
        """,
    )
    project.run("test_tuned.py").expect(0)
    stored = {file: file.read_text() for file in project.root.parent.rglob("*.autotune.json")}
    assert (len(stored), trials(project)) == (1, 2)
    run = project.run("test_one.py", "--autotune", "one", "--seed", "none", "--workers", "1").expect(0, "6 passed")
    assert re.search(r"num_warps: 16.*\n.*out of resource: threads", run.tests["test_too_many_threads"]["discarded"][0])
    assert {file: file.read_text() for file in project.root.parent.rglob("*.autotune.json")} == stored
    assert trials(project) == 2


OWN_SEARCH = """
    from kernels import *
    from signal_box import log

    class Table:
        def __init__(self, name): pass
        def __contains__(self, key): return False
        def __setitem__(self, key, config): log("stored")

    class Tuner(triton.runtime.Autotuner):
        def __init__(self, *args):
            super().__init__(*args)
            self.cache = Table("choices")

        def run(self, *args, **kwargs):
            self.nargs = dict(zip(self.arg_names, args))
            if "key" not in self.cache:
                self.timings = {each: self._bench(*args, config=each, **kwargs) for each in self.prune_configs(kwargs)}
                self.cache["key"] = self.best_config = min(self.timings, key=self.timings.get)
            return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())

    tuner = Tuner(fill.fn, fill.arg_names, CONFIGS, ["most"], None, None)
"""


def test_a_subclass_with_its_own_search_and_store_gets_one_true_timing(project):
    test = """
        def test_it():
            tuner[(1,)](torch.ones(64), 16, 16)
            assert {each.num_warps: timing[0] for each, timing in tuner.timings.items()} == {8: 1 / 8}
    """
    with_a_driver(project, stored=False, own=OWN_SEARCH, test_a=f"from own import *\n{textwrap.dedent(test)}")
    project.run("--autotune", "one", "--seed", "none").expect(0, "1 passed")
    assert "stored" not in (project.root / "signals/log").read_text()


def test_a_subclass_with_its_own_store_compiles_on_the_stand_in(project):
    test = "from own import *\ndef test_it(): tuner[(1,)](torch.ones(64, device='cuda'), 16, 16)"
    with_a_driver(project, stored=False, own=OWN_SEARCH, test_a=test)
    project.write(conftest="")
    project.run("--compile-only", "sm_80").expect(0, "1 compiled")
    assert "stored" not in (project.root / "signals/log").read_text()


TILELANG = """
    import torch, tilelang, tilelang.language as T

    def configs(*_args, **_kwargs): return [{"rows": 256}, {"rows": 0}, {"rows": 32}, {"rows": 64}]

    @tilelang.autotune(configs=configs)
    @tilelang.jit(out_idx=[1])
    def copy(rows=32):
        assert rows
        @T.prim_func
        def main(A: T.Tensor((1024, 256), "float32"), B: T.Tensor((1024, 256), "float32")):
            with T.Kernel(1024 // rows, threads=128) as block:
                tile = T.alloc_shared((rows, 256), "float32")
                T.copy(A[block * rows, 0], tile)
                T.copy(tile, B[block * rows, 0])
        return main

    def test_tilelang():
        x = torch.randn(1024, 256, device="cuda")
        assert (copy()(x) == x).all()
    def test_given(): copy(rows=32)
"""


@needs("nvcc")
@pytest.mark.skipif(not importlib.util.find_spec("tilelang"), reason="TileLang is not installed")
def test_one_with_compile_only(project):
    project.env |= {name: str(project.root.parent / name) for name in ("TRITON_CACHE_DIR", "TILELANG_CACHE_DIR")}
    project.write(
        kernels=TUNED.replace("STORED", "True").replace("ones(64)", "ones(64, device='cuda')"),
        test_a=TILELANG + "    from kernels import warps\n    def test_triton(): warps(limit=4)",
    )
    tests = (
        project.run("--compile-only", "sm_90a", "--autotune", "one", "--seed", "none", "--workers", "1").expect(0).tests
    )
    assert {name: (test["outcome"], test["kernels"], len(test["configs"])) for name, test in tests.items()} == {
        "test_tilelang": ("compiled", 2, 1),
        "test_given": ("passed", 1, 0),
        "test_triton": ("compiled", 1, 1),
    }
    assert tests["test_tilelang"]["configs"] == ["copy(rows=32)"]
    assert len(tests["test_triton"]["discarded"]) == 2


@pytest.mark.skipif(not importlib.util.find_spec("tilelang"), reason="TileLang is not installed")
def test_all_with_tilelang_on_the_cpu(project):
    project.env["TILELANG_CACHE_DIR"] = str(cache := project.root.parent / "cache")
    project.write(
        {"pyproject.toml": "[tool.kernlane]\nrechecks = 0"},
        test_a="""
        import torch, tilelang, tilelang.language as T

        @tilelang.autotune(configs=[{"step": 1}, {"step": 2}], supply_prog=lambda _params: [torch.rand(8)])
        @tilelang.jit(out_idx=[1], target="c", execution_backend="cython")
        def double(step=1):
            @T.prim_func
            def main(A: T.Tensor((8,), "float32"), B: T.Tensor((8,), "float32")):
                for i in T.serial(8):
                    B[i] = A[i] * (1 + step)
            return main

        def test_a():
            x = torch.rand(8)
            torch.testing.assert_close(double()(x), 2 * x)
        """,
    )
    assert project.run("--autotune", "all").expect(1).tests["test_a"]["configs_at_fault"] == ["double(step=2)"]
    assert not list(cache.rglob("best_config.json"))
