"""What only the real driver and a CUDA build of torch can show."""

import subprocess

from harness import every_runner, needs

PLAIN_ALLOCATOR = """
#include <cuda_runtime_api.h>
extern "C" void *take(size_t size, int, cudaStream_t) { void *memory; cudaMalloc(&memory, size); return memory; }
extern "C" void give_back(void *memory, size_t, int, cudaStream_t) { cudaFree(memory); }
"""


@every_runner
def test_a_suite_that_names_a_card_which_it_has_not_leased(real_gpu_project, runner):
    leased = real_gpu_project.env["CUDA_VISIBLE_DEVICES"]
    real_gpu_project.write(
        conftest="import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '3'",
        test_a=f"""
        import os, subprocess, sys, torch
        def test_own(): assert f"GPU-{{torch.cuda.get_device_properties(0).uuid}}" == {leased!r}
        def test_child():
            env = {{**os.environ, "CUDA_VISIBLE_DEVICES": "5"}}
            subprocess.run([sys.executable, "-c", "import gpu; gpu.work()"], env=env, check=True)
        """,
    )
    real_gpu_project.run(*runner).expect(0, "2 passed")


@needs("nvcc")
def test_a_pluggable_allocator(real_gpu_project):
    real_gpu_project.write(
        {"plain.cu": PLAIN_ALLOCATOR},
        conftest="""
        import torch
        torch.cuda.change_current_allocator(torch.cuda.CUDAPluggableAllocator("./plain.so", "take", "give_back"))
        """,
        test_a="""
        import pytest, torch
        @pytest.mark.parametrize("n", range(3))
        def test_a(n):
            assert torch.ones(2**28, device="cuda").max() == 1
            with pytest.raises(RuntimeError, match="does not yet support"): torch.cuda.memory_reserved()
        """,
    )
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC", "plain.cu", "-o", "plain.so"]
    subprocess.run(command, cwd=real_gpu_project.root, check=True)
    real_gpu_project.run("--workers", "1").expect(0, "3 passed")


def test_the_gpus_generator_draws_what_it_does_under_pytest(real_gpu_project):
    draws = """
        import pytest, torch
        from signal_box import *
        def draw(name): log(f"{{name}} {{torch.rand(1, device='cuda').item()}}")
        {seeding}
        @pytest.mark.parametrize("n", range(3))
        def test_draw(n): draw(f"{{__name__}}-{{n}}")
    """
    fixture = "@pytest.fixture(scope='module', autouse=True)\n        def seeded(): torch.manual_seed(4); draw('own')"
    real_gpu_project.write(test_a=draws.format(seeding="torch.manual_seed(3)"), test_b=draws.format(seeding=fixture))
    real_gpu_project.start_module("pytest").finish().expect(0)
    real_gpu_project.run("--workers", "2", "--seed", "9").expect(0)
    serial, pooled = real_gpu_project.log[:7], real_gpu_project.log[7:]
    assert (sorted(serial), len({line.split()[1] for line in serial})) == (sorted(pooled), 7)
