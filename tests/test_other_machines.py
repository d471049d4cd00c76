"""Machines that CI lacks: NFS, GPUs with the host's memory, MPS, and Slurm with several clusters."""

import fcntl
import os
import stat
import xml.etree.ElementTree as ET

import pytest

from kernlane._cli import slurm as slurm_flags
from kernlane._config.lanes import Lane
from kernlane._config.settings import project_at
from kernlane._model.results import Outcome, Results, Verdict
from kernlane._os import files, host, slurm
from kernlane._reports.junit import to_junit


def test_on_nfs_a_run_leaves_another_nodes_folder_alone(tmp_path, monkeypatch):
    """There, a folder's lock succeeds and is seen by no other node, and an exclusive lock needs a writable file."""
    flock = fcntl.flock

    def as_on_nfs(descriptor, mode):
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
            flock(descriptor, mode)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    (abandoned := tmp_path / "runs/run-abandoned").mkdir(parents=True)
    with files.scratch_folder(abandoned.parent) as first, files.scratch_folder(abandoned.parent) as second:
        assert (first.is_dir(), files.in_use(first), abandoned.exists()) == (True, True, False)
    assert not first.exists()
    assert not second.exists()


def test_a_gpu_that_uses_the_hosts_memory(standin_project):
    standin_project.env |= {"STANDIN_UNIFIED": "1", "STANDIN_CUDA_DEVICES": "1"}
    standin_project.write(test_a="import gpu\ndef test_a(): gpu.work()")
    standin_project.run().expect(0, f"(Stand-in GPU, {host.total_memory() // 2**30}")


def test_a_first_gpu_that_is_off_limits_does_not_stop_the_others(standin_project):
    standin_project.env |= {"STANDIN_FIRST_DENIED": "1", "CUDA_VISIBLE_DEVICES": "1"}
    standin_project.write(test_a="import gpu\ndef test_a(): gpu.work()")
    standin_project.run("--devices", "cuda").expect(0)


# The innocent test brings the fault on itself, as MPS would, if the guilty one has faulted while it ran.
UNDER_MPS = """
    import gpu
    from signal_box import *
    def fault():
        gpu.launch(address=1)
    def test_guilty():
        wait_for("started")
        if {always} or not told("faulted"):
            tell("faulted")
            fault()
    def test_innocent():
        if not told("started"):
            tell("started")
            wait_for("faulted")
            fault()
"""


@pytest.mark.parametrize(
    ("always", "guilty", "phrase"), [(True, "failed", "1 failed, 1 passed"), (False, "passed", "a device fault struck")]
)
def test_under_mps_a_test_is_blamed_only_for_a_fault_that_it_has_alone(standin_project, always, guilty, phrase):
    standin_project.write({"mps/control": ""}, test_a=UNDER_MPS.format(always=always))
    standin_project.env |= {"CUDA_MPS_PIPE_DIRECTORY": str(standin_project.root / "mps"), "STANDIN_CUDA_DEVICES": "1"}
    run = standin_project.run("--workers", "2").expect(1, phrase)
    assert run.outcomes == {"test_guilty": guilty, "test_innocent": "passed"}


def test_a_job_on_another_cluster_is_asked_about_and_cancelled_there(tmp_path, monkeypatch):
    answers = {"sbatch": "echo '7;far'", "squeue": "echo 'CLUSTER: far'; echo '1 RUNNING'", "scancel": ""}
    for name, answer in answers.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho "{name} $SQUEUE_NAMES$*" >>"{tmp_path}/log"\n{answer}')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    job = slurm.submit("", [1], tmp_path, [], tmp_path)
    monkeypatch.setenv("SQUEUE_NAMES", "mine")
    assert slurm.states(job) == {1: "RUNNING"}
    slurm.cancel([job], 1)
    _, asked, cancelled = (tmp_path / "log").read_text().splitlines()
    assert (asked.endswith("--clusters=far --jobs=7"), "mine" in asked) == (True, False)
    assert cancelled == "scancel --quiet --clusters=far 7_1"


@pytest.mark.parametrize(
    ("given", "ours"), [("--time=5", ["--gres=gpu:1"]), ("--gpus=2", []), ("--gpus-per-task=2", [])]
)
def test_a_users_own_request_for_gpus_replaces_the_default(tmp_path, monkeypatch, given, ours):
    monkeypatch.setattr(slurm_flags, "read_lanes", lambda _root: [Lane("gpu", args=("--devices", "cuda"))])
    monkeypatch.setattr(slurm_flags, "shared_python", lambda *_: tmp_path / "python")
    [submission] = slurm_flags.parse_slurm(project_at(tmp_path), ["gpu", "--", given])
    assert submission.options == [*ours, given]


def test_junit_stays_small_enough_for_gitlab():
    wordy = (Verdict(f"a::{n}", Outcome.FAILED, "x\n" + "<" * 65536, output="&" * 65536) for n in range(400))
    text = to_junit(Results(1, (Verdict("a::short", Outcome.FAILED, "y" * 3000), *wordy)))
    assert len(text) < 30_000_000
    assert ET.fromstring(text).find(".//failure").text == "y" * 3000
