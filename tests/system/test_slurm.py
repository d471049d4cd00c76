"""``kernlane slurm`` against the real Slurm that ``ci/with-slurm`` starts. `nox -s slurm` runs these."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import eventually, is_alive
from samples import NATIVE

OURS = "SLURM_CONF" in os.environ and "ClusterName=kernlane\n" in Path(os.environ["SLURM_CONF"]).read_text()
pytestmark = [pytest.mark.manual, pytest.mark.skipif(not OURS, reason="needs the Slurm of ci/with-slurm")]

NOXFILE = """
    from kernlane.nox import lane
    lane("all", shards=4, coverage=True, workers=1, pytest_args=["-k", "not left_out"])
    lane("two", shards=2, workers=1)
    lane("varied", env={"MODE": ["good", "it's bad"]}, shards=2, workers=1)
"""
BLOCKS = """
    from signal_box import *
    def test_quick(): log("quick")
    def test_blocks():
        log("blocks")
        if not told("job"):
            tell("pid"); tell("job", os.environ["SLURM_ARRAY_JOB_ID"] + "_" + os.environ["SLURM_ARRAY_TASK_ID"])
            wait_for("never")
"""


@pytest.fixture(autouse=True)
def _project(project):
    project.write(noxfile=NOXFILE)


def test_four_shards_give_one_whole_run(project):
    tests = """
        import os, pytest, signal_box
        @pytest.mark.parametrize("i", range(7))
        def test_a(i): signal_box.log(os.environ.get("SLURM_JOB_GPUS", "none")); assert i != 3
        def test_left_out(): pass
    """
    project.write({**NATIVE, "tests/test_a.py": tests})
    project.commit()
    merged = project.kernlane("slurm", "all", "--gpus", "1", "--out", "out 100%a").expect(
        1, "4 of 4 shards done", "pending"
    )
    assert set(project.log) <= {"0", "1"}
    assert len(list(merged.out.glob("shards/shard-*.log"))) == 4
    whole = project.run("--coverage", "--", "-k", "not left_out")
    assert (merged.outcomes, merged.covered) == (whole.outcomes, whole.covered)


def test_each_variant_has_an_array_and_a_verdict_of_its_own(project):
    tests = """
        import os, signal_box
        def test_mode(): assert os.environ["MODE"] == "good"
        def test_name(): signal_box.log(os.environ["KERNLANE_VARIANT"])
    """
    project.write(test_a=tests)
    run = project.kernlane("slurm", "varied", "--out", "out").expect(1, "varied(MODE='good'): 2 of 2 shards done")
    codes = [json.loads(path.read_text())["exit_code"] for path in sorted(run.out.glob("varied-*/results.json"))]
    assert (codes, len(set(project.log))) == ([0, 1], 2)


@pytest.mark.parametrize("how", [(), ("--batch", "--signal=KILL")], ids=["cancelled", "killed"])
def test_a_lost_shard_is_submitted_again(project, how):
    project.write(test_a=BLOCKS)
    started = project.start("slurm", "two", "--out", "out")
    subprocess.run(["scancel", *how, project.wait_for("job")], check=True)
    started.finish().expect(0, "is submitted again", "2 passed")
    assert sorted(project.log) == ["blocks", "blocks", "quick"]


def test_it_gives_up_on_a_shard_that_stays_lost(project):
    project.write(test_a=BLOCKS)
    started = project.start("slurm", "two", "--resubmit", "0")
    subprocess.run(["scancel", project.wait_for("job")], check=True)
    started.finish().expect(3, "was lost (CANCELLED), after 1 submission")


def test_ctrl_c_cancels_the_array(project):
    project.write(test_a=BLOCKS)
    started = project.start("slurm", "two")
    job = project.wait_for("job").partition("_")[0]
    os.killpg(started.process.pid, signal.SIGINT)
    started.finish().expect(2, f"cancelled job {job}")
    eventually(lambda: not subprocess.check_output(["squeue", "--noheader", f"--jobs={job}"]))
    assert not is_alive(project.told("pid"))


def test_a_users_filters_for_squeue_hide_no_job(project):
    project.write(test_a="import time, signal_box\ndef test_a(): signal_box.log('ran'); time.sleep(13)")
    project.env["SQUEUE_NAMES"] = "another"
    assert "submitted again" not in project.kernlane("slurm", "two").expect(0).output
    assert project.log == ["ran"]


def test_a_request_that_slurm_refuses(project):
    project.kernlane("slurm", "two", "--", "--partition=none").expect(11, "sbatch failed", "nvalid partition")
