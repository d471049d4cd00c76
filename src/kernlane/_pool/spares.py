"""Workers that start beside the first one, before it has listed the tests, so that all collect at the same time."""

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

import pytest

from kernlane._devices.device import Need
from kernlane._plan import Plan
from kernlane._pool.backlog import Job
from kernlane._pool.pacing import SECONDS_AROUND_A_TEST
from kernlane._pool.preload import python_files

_SECONDS_THAT_FEED_A_WORKER = 0.5


def spare_jobs(plan: Plan, config: pytest.Config, workers: int) -> list[Job]:
    """The history tells how many workers the paths can feed. A file that it lacks counts for one."""
    narrowed = plan.chooser or getattr(config.option, "lf", False)
    if narrowed or plan.isolate != "none" or len(plan.request.compile_only) > 1:
        return []
    files = set(islice(_test_files(config), 50 * workers))
    known = {test: past for test, past in plan.past.items() if test.partition("::")[0] in files}
    seconds = sum(past.seconds + SECONDS_AROUND_A_TEST for past in known.values())
    unknown = files - {test.partition("::")[0] for test in known}
    fed = len(unknown) + min(len(known), int(seconds / _SECONDS_THAT_FEED_A_WORKER))
    need = Need(target=next(iter(plan.request.compile_only), None))
    return [Job(f"spare {number}", need=need, fresh=True, spare=True) for number in range(1, min(workers, fed))]


def _test_files(config: pytest.Config) -> Iterator[str]:
    """As their tests' ids begin. An argument that picks tests from a file is left out."""
    patterns = config.getini("python_files")
    for path in python_files(Path(argument).absolute() for argument in config.args if "::" not in argument):
        if any(fnmatch(path.name, pattern) for pattern in patterns):
            yield os.path.relpath(path, config.rootpath)
