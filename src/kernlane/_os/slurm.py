"""Slurm's commands. It asks ``squeue`` and never ``sacct``, which needs an accounting database."""

import os
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from kernlane._model.errors import MissingError

# The states in which a task will not run again.
ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
)


def submit(script: str, tasks: Collection[int], logs: Path, options: Sequence[str], cwd: Path) -> str:
    """Returns the job array's id, followed by ``;cluster`` if Slurm names one. The user's `options` win."""
    output = str(logs).replace("%", "%%") + "/shard-%a.%A.log"
    defaults = ["--job-name=kernlane", f"--output={output}"]
    ours = ["--parsable", f"--chdir={cwd}", f"--array={','.join(map(str, sorted(tasks)))}"]
    return _call(["sbatch", *defaults, *options, *ours], script).strip().splitlines()[-1]


def states(job: str) -> dict[int, str]:
    """Of the array's tasks. Slurm forgets one some minutes after it has ended."""
    try:
        flags = ["--noheader", "--array", "--states=all", "--format=%K %T", *_cluster_of(job)]
        listing = _call(["squeue", *flags, f"--jobs={number_of(job)}"])
    except MissingError as error:
        if "Invalid job id" in str(error):
            return {}
        raise
    return {int(task): state for task, state in map(str.split, listing.splitlines()) if task.isdigit()}


def cancel(jobs: Collection[str], task: int | None = None) -> None:
    for job in jobs:
        _call(["scancel", "--quiet", *_cluster_of(job), number_of(job) + f"_{task}" * (task is not None)])


def number_of(job: str) -> str:
    return job.partition(";")[0]


def _cluster_of(job: str) -> list[str]:
    return [f"--clusters={cluster}"] if (cluster := job.partition(";")[2]) else []


def _call(command: list[str], text: str = "") -> str:
    """In a session of its own, so that Ctrl-C can't lose the id of a job that is being submitted.

    A user's defaults for ``squeue`` and ``scancel`` are filters, which would hide our jobs. A job inherits them.
    """
    filters = ("SQUEUE_", "SCANCEL_") if command[0] != "sbatch" else ()
    env = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    try:
        done = subprocess.run(command, input=text, env=env, capture_output=True, text=True, start_new_session=True)
    except FileNotFoundError as error:
        raise MissingError(f"{command[0]} was not found. Run this on a login node of the cluster.") from error
    if done.returncode:
        raise MissingError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
