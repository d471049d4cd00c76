"""Works out which tests ``--rerun-failed``, ``--tests-of`` or ``--changed`` leave in a run."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from kernlane._config.settings import Project
from kernlane._impact.changes import Doubt, Impact, impact_of
from kernlane._model.request import RunRequest, sanitizers_in
from kernlane._model.results import Results
from kernlane._model.values import LAST_RUN
from kernlane._os.log import log
from kernlane._selection.listed import Listed
from kernlane._selection.sizes import size_in
from kernlane._state import last_run
from kernlane._state.history import HistoryEntry
from kernlane._state.results_file import read_results


def with_the_earlier_run(request: RunRequest, project: Project) -> tuple[RunRequest, Results | None]:
    """The results that the request names, if any, and the request with the size and the sanitizers settled."""
    if request.rerun_failed == LAST_RUN:
        request = replace(request, rerun_failed=last_run.results_of(project.state))
    earlier = read_results(named) if (named := request.rerun_failed or request.tests_of) else None
    request = replace(request, size=request.size or (earlier.size if earlier else None) or size_in(os.environ))
    if earlier and earlier.origin and request.rerun_failed and not request.sanitize:
        (request := replace(request, sanitize=sanitizers_in(earlier.origin.flags))).check()
    return request, earlier


def choose_from_earlier(earlier: Results, request: RunRequest, note: Callable[[str], None]) -> Listed | None:
    """``None`` means every test, and `note` is told why."""
    listed = Listed.unsuccessful(earlier) if request.rerun_failed else Listed.all(earlier)
    if (earlier.exit_code and not listed.ids) or (earlier.failed_itself and request.rerun_failed):
        cause = earlier.reason.partition("\n")[0] or "it names no test as the cause"
        note(f"every test runs, since more than a test failed in the earlier run: {cause}")
        return None
    mode = earlier.origin.flags.get("autotune", "tune") if earlier.origin else "tune"
    if mode != request.autotune:
        note(f"the earlier run had --autotune {mode}, so this one may use other configurations")
    log.info("%s lists %d tests", listed.flag, len(listed.ids))
    return listed


def choose_by_changes(
    ref: str, project: Project, settings: list[str], past: Mapping[str, HistoryEntry], note: Callable[[str], None]
) -> Impact | None:
    """``None`` means every test, and `note` is told why."""
    try:
        impact = impact_of(ref, project, settings, [test for test in past if past[test].failed])
    except Doubt as doubt:
        note(f"--changed runs everything, since {doubt}")
        return None
    for why, count in Counter(filter(None, (*impact.tests.values(), *impact.files.values()))).items():
        log.info("--changed selects %d of the map's %s, as %s", count, "files" if impact.files else "tests", why)
    return impact
