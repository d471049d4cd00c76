"""Kernlane is green on a generated suite only if serial pytest is. KERNLANE_SUITES is a count, or ``FIRST:END``."""

import os
import subprocess
import sys

import pytest

from generated_suites import Suite
from harness import PATIENCE

SEEDS = range(*map(int, os.environ.get("KERNLANE_SUITES", "20").split(":")))
WAYS = ([], [], [], ["--collect", "each"], ["--isolate", "file"], ["--isolate", "test"])


def exit_codes(project, chance):
    """Under each way of running. What a test has noted of an earlier try lasts only into a rerun."""

    def afresh(*args, way=None):
        (project.root / "tried").unlink(missing_ok=True)
        return project.run(
            "--workers", chance.randint(1, 3), *(chance.choice(WAYS) if way is None else way), *args
        ).code

    codes = {"the pool": afresh("--out", "out/pool"), "retries": afresh("--retries", chance.randint(1, 2))}
    way = chance.choice(WAYS)
    for shard in (1, 2):
        afresh("--shard", f"{shard}/2", "--out", f"out/{shard}", way=way)
    codes["shards"] = project.kernlane("merge", "out/1", "out/2", "--out", "out/shards").code
    earlier = chance.choice(["pool", "shards"])
    codes[f"--rerun-failed of {earlier}"] = project.run("--rerun-failed", f"out/{earlier}/results.json").code
    return codes


@pytest.mark.parametrize("seed", SEEDS)
def test_green_only_where_serial_pytest_is(project, seed, record_property):
    project.write((suite := Suite(seed)).sources)
    project.configure('[tool.pytest.ini_options]\nmarkers = ["xdist_group"]')
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    serial = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, timeout=PATIENCE)
    codes = exit_codes(project, suite.chance)
    record_property("pytest", serial.returncode)
    record_property("kernlane", sorted(set(codes.values())))
    assert 4 not in codes.values()
    if serial.returncode:
        assert [way for way, code in codes.items() if not code] == []
    elif b" passed" in serial.stdout and not suite.hides_a_fault_from_pytest:  # All skips are exit 5 here.
        assert [way for way, code in codes.items() if code] == []
