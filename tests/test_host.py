import os
from dataclasses import replace

import pytest

from kernlane._commands.build import Built
from kernlane._commands.run.child_env import environment_for
from kernlane._config.settings import Project, Settings
from kernlane._devices.device import Device
from kernlane._model.request import RunRequest
from kernlane._model.targets import parse_target
from kernlane._model.units import GIB
from kernlane._os import host
from kernlane._plan import Plan
from kernlane._runner.controller.max_workers import default_workers

GPU = Device("cuda", "0", "GPU-0", "test", 80 * GIB, GIB)


def system(tmp_path, cgroup, files):
    for name, text in {"proc/self/cgroup": cgroup, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    ("cgroup", "files", "cpus"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 16),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "350000 100000"}, 3),
        ("0::/on/the/host", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("2:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "400000", "cpu/a/cpu.cfs_period_us": "100000"}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_cpus_are_the_least_of_affinity_and_quotas(tmp_path, monkeypatch, cgroup, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    assert host.cpu_count(system(tmp_path, cgroup, files)) == cpus


@pytest.mark.parametrize(
    ("mode", "env", "added"),
    [
        ("always [madvise] never", {}, {"THP_MEM_ALLOC_ENABLE": "1"}),
        ("always [madvise] never", {"THP_MEM_ALLOC_ENABLE": "0"}, {}),
        ("always madvise [never]", {}, {}),
        (None, {}, {}),
    ],
)
def test_torch_asks_for_huge_pages_only_where_that_gets_them(tmp_path, mode, env, added):
    if mode:
        (folder := tmp_path / "sys/kernel/mm/transparent_hugepage").mkdir(parents=True)
        (folder / "enabled").write_text(f"{mode}\n")
    assert host.huge_page_environment(env, tmp_path) == added


@pytest.mark.parametrize(
    ("side", "targets", "asks"),
    [(None, [], True), ("base", [], False), (None, ["sm_80"], False)],
    ids=["run", "bench", "compile-only"],
)
def test_only_a_run_of_real_tests_asks_for_them(tmp_path, monkeypatch, side, targets, asks):
    monkeypatch.setattr(host, "huge_page_environment", lambda _: {"ASKS": "1"})
    request = RunRequest(compile_only=tuple(map(parse_target, targets)))
    plan = Plan(Project(tmp_path, Settings()), request, tmp_path, (), (), (), side=side)
    assert ("ASKS" in environment_for(plan, Built())) == asks


def test_memory_is_the_least_of_the_limits(tmp_path):
    assert host.total_memory(system(tmp_path, "0::/a", {"a/memory.max": "max", "memory.max": "4096"})) == 4096


@pytest.mark.parametrize(
    ("cgroup", "files", "available"),
    [
        (
            "0::/a",
            {"a/memory.max": "1000", "a/memory.current": "900", "a/memory.stat": "anon 600\ninactive_file 300"},
            400,
        ),
        (
            "0::/a",
            {"a/memory.max": "1000", "a/memory.current": "100", "memory.max": "2000", "memory.current": "1900"},
            100,
        ),
        ("0::/", {"memory.max": "1000", "memory.current": "1200"}, 0),
        (
            "4:memory:/",
            {
                "memory/memory.limit_in_bytes": "1000",
                "memory/memory.usage_in_bytes": "900",
                "memory/memory.stat": "active_file 1\ntotal_active_file 200",
            },
            300,
        ),
    ],
)
def test_what_a_cgroup_has_used_is_not_available_but_for_its_cached_files(tmp_path, cgroup, files, available):
    assert host.memory_available(system(tmp_path, cgroup, files)) == available


@pytest.mark.parametrize(
    ("env", "workers"),
    [({}, 16), ({"OMP_NUM_THREADS": "4"}, 4), ({"MKL_NUM_THREADS": "32"}, 1), ({"OMP_NUM_THREADS": "8,1"}, 2)],
)
def test_a_users_threads_lower_the_default_workers(env, workers):
    assert host.default_workers(16, env) == workers


@pytest.mark.parametrize(
    ("devices", "memory", "workers"),
    [([], 64, 16), ([], 2, 4), ([GPU], 64, 16), ([GPU], 16, 8), ([replace(GPU, memory=8 * GIB)], 64, 2), ([GPU], 0, 1)],
)
def test_workers_fit_the_hosts_memory_and_the_card(devices, memory, workers):
    assert default_workers(devices, 16, memory * GIB, {}) == workers
