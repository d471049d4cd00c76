"""``kernlane slurm``: a lane's shards as a job array, on a file system that the nodes share, and then their merge."""

import shlex
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from kernlane._commands.command_log import command_log
from kernlane._commands.merge.coverage import CoverageOptions
from kernlane._commands.merge.steps import merge
from kernlane._config import variants
from kernlane._config.settings import Project
from kernlane._model.errors import ExitCode, KernlaneError, MissingError, UsageError
from kernlane._os import slurm
from kernlane._os.files import remove
from kernlane._os.log import log, log_once
from kernlane._os.signals import Interruptions
from kernlane._state.results_file import read_results
from kernlane._util.text import plural, say

_POLL_SECONDS = 2.0
_PATIENCE_SECONDS = 300.0
"""For a controller that doesn't answer."""
_SETTLING_SECONDS = 10.0
"""For a network file system to show the results of a task that ended by itself."""


@dataclass(frozen=True)
class Submission:
    """One session of a lane."""

    python: Path
    args: Sequence[str]
    """Those of ``kernlane run`` before its ``--``."""
    pytest_args: Sequence[str]
    shards: int
    options: Sequence[str]
    resubmissions: int
    out: Path
    variables: Mapping[str, str | None] = field(default_factory=dict, repr=False)  # The log must show no secret.
    label: str = ""
    """The session's name, where several are submitted together."""


def run_on_slurm(project: Project, submissions: Sequence[Submission]) -> int:
    """Each has an array and a merge of its own. The exit code is that of the first that fails."""
    project.create_state()
    arrays = [_Array(project, submission) for submission in submissions]
    with (
        command_log(arrays[0].folder, "slurm", submissions),
        Interruptions().watching() as interruptions,
        ExitStack() as cleanup,
    ):
        for array in arrays:
            cleanup.callback(array.cancel)
            array.submit(array.shards)
        running = arrays
        while running := [array for array in running if array.poll()]:
            with interruptions.allowed():
                time.sleep(_POLL_SECONDS)
    codes = [array.merge() for array in arrays]
    return next(filter(None, codes), ExitCode.OK)


class _Array:
    def __init__(self, project: Project, submission: Submission) -> None:
        self._project = project
        self._prefix = f"{submission.label}: " if submission.label else ""
        self.shards = range(1, submission.shards + 1)
        self._submission = submission
        self.folder = submission.out.absolute() / "shards"
        self._jobs: dict[int, str] = {}
        """Of the shards that have not finished."""
        self._tries: Counter[int] = Counter()
        self._ended_at: dict[int, float] = {}
        self._answered_at = time.monotonic()
        self._shown = ""
        self.folder.mkdir(parents=True, exist_ok=True)

    def folder_of(self, shard: int) -> Path:
        return self.folder / f"shard-{shard}"

    def submit(self, shards: Sequence[int]) -> None:
        for shard in shards:
            remove(self.folder_of(shard))
            self._ended_at.pop(shard, None)
        job = slurm.submit(self._script(), shards, self.folder, self._submission.options, self._project.root)
        self._jobs |= dict.fromkeys(shards, job)
        self._tries.update(shards)
        log.info("job %s has the shards %s", job, ", ".join(map(str, shards)))
        say(f"{self._prefix}submitted {plural(len(shards), 'shard')} as job {job}; the logs are in {self.folder}")

    def poll(self) -> bool:
        """Returns whether any shard is still to finish."""
        try:
            listings = {job: slurm.states(job) for job in set(self._jobs.values())}
        except MissingError as error:
            log_once(f"Slurm does not answer, and is asked again: {error}")
            if time.monotonic() - self._answered_at > _PATIENCE_SECONDS:
                raise
            return True
        self._answered_at = time.monotonic()
        states = {shard: listings[job].get(shard, "GONE") for shard, job in self._jobs.items()}
        for shard, state in states.items():
            log_once(f"shard {shard} of job {self._jobs[shard]} is {state}")
            if state in slurm.ENDED or state == "GONE":
                self._settle(shard, state)
        self._show([states[shard].lower() for shard in self._jobs])
        return bool(self._jobs)

    def cancel(self) -> None:
        if jobs := sorted(set(self._jobs.values())):
            slurm.cancel(jobs)
            say(f"cancelled job {', '.join(jobs)}")

    def merge(self) -> int:
        if self._prefix:
            say(f"{self._prefix}merging its shards")
        folders = [self.folder_of(shard) for shard in self.shards]
        return merge(self._project, folders, self._submission.out, CoverageOptions())

    def _settle(self, shard: int, state: str) -> None:
        """Failed tests are a result. A shard is lost if it has none, or if Slurm cut it short."""
        by_itself = state in ("COMPLETED", "FAILED", "GONE")
        try:
            results = read_results(self.folder_of(shard) / "results.json")
        except UsageError as error:
            log_once(f"shard {shard} of job {self._jobs[shard]} has no results: {error}")
            if by_itself and time.monotonic() - self._ended_at.setdefault(shard, time.monotonic()) < _SETTLING_SECONDS:
                return
        else:
            if not results.cancelled:
                del self._jobs[shard]
                return
        output = self.folder / f"shard-{shard}.{slurm.number_of(self._jobs[shard])}.log"
        lost = f"{self._prefix}shard {shard}/{self._submission.shards} was lost ({state})"
        if self._tries[shard] > self._submission.resubmissions:
            raise KernlaneError(f"{lost}, after {plural(self._tries[shard], 'submission')}. See {output}.")
        say(f"{lost}, and is submitted again")
        if state == "GONE":  # If it is only out of sight, two copies would write to one folder.
            slurm.cancel([self._jobs[shard]], shard)
        self.submit([shard])

    def _show(self, unfinished: list[str]) -> None:
        total = self._submission.shards
        parts = [
            f"{total - len(unfinished)} of {total} shards done",
            *(f"{n} {state}" for state, n in Counter(unfinished).items()),
        ]
        if (line := ", ".join(parts)) != self._shown:
            say(self._prefix + line)
            self._shown = line

    def _script(self) -> str:
        submission, task = self._submission, '"$SLURM_ARRAY_TASK_ID"'
        run = shlex.join([str(submission.python), "-m", "kernlane", "run", *submission.args])
        part = f"--shard {task}/{submission.shards} --out {shlex.quote(str(self.folder / 'shard-'))}{task}"
        setup = "".join(
            f"unset {name}\n" if value is None else f"export {name}={shlex.quote(value)}\n"
            for name, value in {variants.VARIABLE: None, **submission.variables}.items()
        )
        return f"#!/bin/sh\n{setup}exec {run} {part} {shlex.join(['--', *submission.pytest_args])}\n"
