"""Which devices a run gets, and what its tests see of them."""

import pytest

from kernlane._model.units import GIB, parse_bytes
from samples import HOLD, most_at_once

SHOW = """
    from signal_box import *
    def test_it(): tell("seen", os.environ["KERNLANE_DEVICES"] + " " + os.environ["CUDA_VISIBLE_DEVICES"][:6])
"""


@pytest.mark.parametrize(
    ("text", "size"), [("31GiB", 31 * GIB), ("31 gib", 31 * GIB), ("1.5GB", 1_500_000_000), ("31744MiB", 31 * GIB)]
)
def test_sizes(text, size):
    assert parse_bytes(text, "here") == size


@pytest.mark.parametrize(
    ("spec", "env", "seen"),
    [
        ("auto", {}, "0 GPU-aa"),
        ("cuda:1", {}, "1 GPU-bb"),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "1,0"}, "0 GPU-bb"),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "GPU-bb"}, "0 GPU-bb"),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "0", "STANDIN_CUDA_REVERSED": "1"}, "0 GPU-bb"),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "MIG-bbbb", "STANDIN_MIG": "1"}, "0 MIG-bb"),
        ("auto", {"CUDA_VISIBLE_DEVICES": "-1"}, "0 "),
        ("cpu", {}, "0 "),
        ("none", {}, " "),
    ],
)
def test_what_a_test_sees(standin_project, spec, env, seen):
    standin_project.env |= env
    standin_project.write(test_a=SHOW)
    standin_project.run("--devices", spec).expect(0, f"--devices {spec} gives")
    assert standin_project.told("seen") == seen


@pytest.mark.parametrize(
    ("spec", "env", "phrase"),
    [
        ("auto", {"STANDIN_NVML_ERROR": "9"}, "installed but does not work"),
        ("cuda", {"STANDIN_CUDA_DEVICES": "0"}, "lists no GPU"),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "-1"}, "hides every GPU"),
        ("cuda:1", {"CUDA_VISIBLE_DEVICES": "0,-1,1"}, "there is no device 1"),
        ("cuda", {"STANDIN_COMPUTE_MODE": "2"}, "Prohibited"),
        ("cuda:0,2-4", {}, "there is no device 4"),
    ],
)
def test_a_missing_or_broken_gpu_is_exit_11(standin_project, spec, env, phrase):
    standin_project.env |= env
    standin_project.run("--devices", spec).expect(11, phrase)


@pytest.mark.parametrize(
    ("visible", "code"), [("{uuid}", 0), ("{prefix}", 0), ("0,-1", 0), ("-1,0", 11), ("0,0", 11), ("GPU-x", 11)]
)
def test_the_real_drivers_reading_of_the_variable(real_gpu_project, visible, code):
    uuid = real_gpu_project.env["CUDA_VISIBLE_DEVICES"]
    real_gpu_project.env["CUDA_VISIBLE_DEVICES"] = visible.format(uuid=uuid, prefix=uuid[:10])
    real_gpu_project.kernlane("status", "--devices", "cuda").expect(code, "CUDA rejects" if code else "cuda:0")
    real_gpu_project.write(starts="import gpu; gpu.work()")
    assert bool(real_gpu_project.start_module("starts").finish().code) == bool(code)


ONE_AT_A_TIME = """
    import fcntl, functools, pytest
    from signal_box import *
    @functools.cache
    def take_the_device():
        lock = open(HOME / os.environ[{variable!r}], "w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return lock
    @pytest.mark.parametrize("i", range(6))
    def test_it(i): take_the_device(); log(os.environ[{variable!r}])
"""
POOL = """
    [tool.kernlane.devices.npu]
    ids = [4, 5, 6]
    memory = "64GiB"
    env = "ASCEND_RT_VISIBLE_DEVICES"
"""


def test_exclusive_process_mode(standin_project):
    standin_project.env["STANDIN_COMPUTE_MODE"] = "3"
    standin_project.write(test_a=ONE_AT_A_TIME.format(variable="CUDA_VISIBLE_DEVICES"))
    standin_project.run("--workers", "4").expect(0)


def test_a_pool_of_one_process_each_is_held_until_the_worker_exits(project):
    project.env["ASCEND_RT_VISIBLE_DEVICES"] = "6,4"
    project.write({"pyproject.toml": f"{POOL}    one_process = true"})
    project.write(test_a=ONE_AT_A_TIME.format(variable="ASCEND_RT_VISIBLE_DEVICES"))
    for started in [project.start("run", "--devices", "npu", "--workers", "4", "--out", name) for name in "ab"]:
        started.finish().expect(0, "npu:6 (npu, 64 GiB), npu:4")
    assert set(project.log) == {"4", "6"}


def test_a_pool_is_packed_by_memory(project):
    project.write({"pyproject.toml": POOL}, test_a=HOLD.format(need="memory='31GiB'", count=6, together=2))
    project.run("--devices", "npu:5", "--workers", "4").expect(0)
    assert most_at_once(project.log, "5") == 2
    project.env["ASCEND_RT_VISIBLE_DEVICES"] = ""
    project.run("--devices", "npu").expect(11, "hides every device")


def test_a_pool_of_nvidia_gpus_keeps_their_checks(standin_project):
    pool = '[tool.kernlane.devices.solo]\nids = [{}]\nmemory = "8GiB"\nenv = "CUDA_VISIBLE_DEVICES"\none_process = true'
    standin_project.write({"pyproject.toml": pool.format(1)}, test_a=SHOW)
    standin_project.write(test_b="import gpu\ndef test_fault(): gpu.launch(address=8)")
    run = standin_project.run("--devices", "solo").expect(1, "1 failed, 1 passed", "8 GiB")
    assert run.outcomes["test_it"] == "passed"
    assert standin_project.told("seen") == "1 GPU-bb"
    standin_project.write({"pyproject.toml": pool.format("1, 2")})
    standin_project.run("--devices", "solo").expect(11, "CUDA finds only 1 of them")
