"""How many workers to start: some beside the first, before the tests are known, and none that would come too late."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

import pytest

from kernlane._devices.device import Need
from kernlane._plan import Plan
from kernlane._pool.backlog import Job
from kernlane._pool.preload import python_files

_SECONDS_THAT_FEED_A_WORKER = 0.5
_SECONDS_AROUND_A_TEST = 0.002


def spare_jobs(plan: Plan, config: pytest.Config, workers: int) -> list[Job]:
    """The history tells how many workers the paths can feed. A file that it lacks counts for one."""
    narrowed = plan.chooser or getattr(config.option, "lf", False)
    if narrowed or plan.isolate != "none" or len(plan.request.compile_only) > 1:
        return []
    files = set(islice(_test_files(config), 50 * workers))
    known = {test: past for test, past in plan.past.items() if test.partition("::")[0] in files}
    seconds = sum(past.seconds + _SECONDS_AROUND_A_TEST for past in known.values())
    unknown = files - {test.partition("::")[0] for test in known}
    fed = len(unknown) + min(len(known), int(seconds / _SECONDS_THAT_FEED_A_WORKER))
    need = Need(target=next(iter(plan.request.compile_only), None))
    return [Job(f"spare {number}", need=need, fresh=True, spare=True) for number in range(1, min(workers, fed))]


def are_soon_done(jobs: Sequence[Job], plan: Plan, seconds: float) -> bool:
    """Whether the history has `jobs` take under `seconds` in all, and the first workers can run every one."""
    plain = all(job.id in plan.past and job.need.count == 1 and not (job.need.target or job.group) for job in jobs)
    return plain and sum(job.seconds + _SECONDS_AROUND_A_TEST for job in jobs) < seconds


def _test_files(config: pytest.Config) -> Iterator[str]:
    """As their tests' ids begin. An argument that picks tests from a file is left out."""
    patterns = config.getini("python_files")
    for path in python_files(Path(argument).absolute() for argument in config.args if "::" not in argument):
        if any(fnmatch(path.name, pattern) for pattern in patterns):
            yield os.path.relpath(path, config.rootpath)
