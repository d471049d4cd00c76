"""Makes the dependency map from a coverage run."""

import time
from collections.abc import Iterator
from pathlib import Path

from kernlane._coverage.measurement import Measurement
from kernlane._impact.dependencies import DependencyMap, Snapshot, add_maps, digest_files, store_maps
from kernlane._impact.graph import Graph
from kernlane._impact.nodes import as_it_ran
from kernlane._model.flags import Trait
from kernlane._model.results import Outcome, Results
from kernlane._os import git
from kernlane._os.log import FILE_NAME, log
from kernlane._plan import Plan

_RAN_TO_THE_END = (Outcome.PASSED, Outcome.COMPILED, Outcome.XPASSED)
_STOPPED_ON_PURPOSE = (Outcome.SKIPPED, Outcome.XFAILED)
_SAMPLES = ("kernlane.sample", "--max-cases")


class DependencyStep:
    """Create it before the tests run, since they may change files."""

    def __init__(self, root: Path, commit: str) -> None:
        self._root, self._began = root, time.time()
        self._snapshot = Snapshot.take(root, commit)

    @classmethod
    def for_run(cls, plan: Plan, commit: str | None) -> "DependencyStep | None":
        is_wanted = plan.request.coverage and not plan.request.given(Trait.CHOOSES)
        return cls(plan.project.root, commit) if commit and is_wanted else None

    def save(self, plan: Plan, setting: str, measurement: Measurement, results: Results, out: Path) -> str | None:
        """A shard's goes only to `out`, for the merge. Returns why there is no map, if there is none."""
        began = time.monotonic()
        try:
            maps = {setting: self._map(measurement, results)}
        except Exception as error:  # The tests' verdicts stand, and an earlier map still serves.
            log.exception("the dependency map could not be made")
            return f"there is no new dependency map for --changed: {error}. {FILE_NAME} has the details"
        add_maps(out, maps)
        if not plan.request.shard:
            store_maps(plan.project.state, maps)
        log.info("making the dependency map took %.1f s", time.monotonic() - began)
        return None

    def _map(self, measurement: Measurement, results: Results) -> DependencyMap:
        from kernlane._impact.source.digests import digests_in  # Other runs need not load it.

        mapped = measurement.dependencies(files := git.files(self._root))
        seen = [test for test in results.tests if str(as_it_ran(test.id)) in mapped.graph]
        unfinished = {test.id for test in seen if test.outcome not in _RAN_TO_THE_END}
        failed = {test.id for test in seen if test.outcome not in (*_RAN_TO_THE_END, *_STOPPED_ON_PURPOSE)}
        ignored = digest_files(self._root, self._inputs_among(_files_in(mapped.graph) - files))
        edited = {
            name for name, digest in self._snapshot.edits.items() if digest_files(self._root, [name])[name] == digest
        }
        return DependencyMap(
            self._snapshot,
            sorted({test.id for test in seen} - unfinished),
            graph=mapped.graph,
            skipped=sorted(unfinished - failed),
            is_a_sample=any(cause.startswith(_SAMPLES) for cause in results.left_out),
            has_a_build=measurement.has_a_build,
            ignored=ignored,
            outlines={name: found for name in sorted({*edited, *ignored}) if (found := digests_in(self._root / name))},
            imports=mapped.imports,
            tops=mapped.modules.tops,
            extensions=sorted(mapped.modules.extensions),
        )

    def _inputs_among(self, ignored: set[str]) -> Iterator[str]:
        """As opposed to what the run wrote itself."""
        for name in ignored:
            if (path := self._root / name).is_file() and (name.endswith(".py") or path.stat().st_mtime < self._began):
                yield name


def _files_in(graph: Graph) -> set[str]:
    return {name.partition("::")[0] for name in graph.names if not name.startswith(("<", "*"))}
