"""Makes the dependency map from a coverage run."""

import os
import subprocess
from pathlib import Path

from kernlane._coverage.measurement import Measurement
from kernlane._impact.dependencies import ANYTHING, DependencyMap, Snapshot, store_maps
from kernlane._model.ctest import CTEST
from kernlane._model.flags import Trait
from kernlane._model.request import RunRequest
from kernlane._model.results import Outcome, Results, file_of
from kernlane._os import git
from kernlane._plan import Plan

# One that skipped may run next time, and need more.
_RAN_TO_THE_END = (Outcome.PASSED, Outcome.COMPILED, Outcome.XFAILED, Outcome.XPASSED)


def makes_a_map(request: RunRequest) -> bool:
    """It takes a fresh process for each file, since a cache in memory would hide what the second test needs."""
    narrowed = request.given(Trait.CHOOSES)
    return request.coverage and request.uses_the_pool and request.isolate != "none" and not narrowed


def save_map(
    plan: Plan, snapshot: Snapshot, setting: str, measurement: Measurement, results: Results, out: Path
) -> str | None:
    """A shard's goes only to `out`, for the merge. Returns why there is no map, if there is none."""
    root = plan.project.root
    try:
        files = measurement.dependencies(git.files(root))
    except (OSError, subprocess.CalledProcessError, git.GitError) as error:
        return f"there is no new dependency map for --changed: {error}"
    if CTEST in files:  # The map can't see what a program reads.
        files[CTEST] = sorted({*files[CTEST], ANYTHING})
    unfinished = {test.id for test in results.tests if test.outcome not in _RAN_TO_THE_END}
    tests = {
        test.id for test in results.tests if os.path.normpath(Path(results.rootdir, file_of(test.id))) in files
    } - unfinished
    maps = {setting: DependencyMap(snapshot, files, sorted(tests))}
    store_maps(out, maps)
    if not plan.request.shard:
        store_maps(plan.project.state, maps)
    return None
