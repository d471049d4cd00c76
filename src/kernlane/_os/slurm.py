"""Slurm's commands. It asks ``squeue`` and never ``sacct``, which needs an accounting database."""

import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from kernlane._model.errors import MissingError

# The states in which a task will not run again.
ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
)


def submit(script: str, tasks: Collection[int], logs: Path, options: Sequence[str], cwd: Path) -> str:
    """Returns the id of the job array. The user's `options` come after the defaults, and so win."""
    output = str(logs).replace("%", "%%") + "/shard-%a.%A.log"
    defaults = ["--job-name=kernlane", f"--output={output}"]
    ours = ["--parsable", f"--chdir={cwd}", f"--array={','.join(map(str, sorted(tasks)))}"]
    return _call(["sbatch", *defaults, *options, *ours], script).strip().splitlines()[-1].partition(";")[0]


def states(job: str) -> dict[int, str]:
    """Of the array's tasks. Slurm forgets one some minutes after it has ended."""
    try:
        listing = _call(["squeue", "--noheader", "--array", "--states=all", f"--jobs={job}", "--format=%K %T"])
    except MissingError as error:
        if "Invalid job id" in str(error):
            return {}
        raise
    return {int(task): state for task, state in map(str.split, listing.splitlines()) if task.isdigit()}


def cancel(jobs: Collection[str]) -> None:
    _call(["scancel", "--quiet", *jobs])


def _call(command: list[str], text: str = "") -> str:
    """In a session of its own, so that Ctrl-C can't lose the id of a job that is being submitted."""
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True, start_new_session=True)
    except FileNotFoundError as error:
        raise MissingError(f"{command[0]} was not found. Run this on a login node of the cluster.") from error
    if done.returncode:
        raise MissingError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
