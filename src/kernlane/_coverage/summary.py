"""The figures that the reports give of a run's coverage."""

import heapq

from kernlane._coverage.gaps import Gaps
from kernlane._coverage.lines import Covered, branches_by_language, lines_by_language, totals_of
from kernlane._model.kernels import State
from kernlane._model.results import CoverageSummary

_LEAST_COVERED = 10


def summarise(files: Covered, gaps: Gaps) -> CoverageSummary:
    states = [state for file in files.values() for state in file.on_device.values()]
    totals = {name: totals_of(file.lines.values()) for name, file in files.items()}
    lacking = (name for name, each in totals.items() if each.covered < each.total)
    worst = heapq.nsmallest(_LEAST_COVERED, lacking, key=lambda name: (totals[name].percent, -totals[name].total, name))
    return CoverageSummary(
        lines_by_language(files),
        gaps.sentences(),
        dict(sorted(gaps.unmeasured.items())),
        branches=branches_by_language(files),
        kernels_compiled=totals_of(states) if states else None,
        uncertain_lines=states.count(State.UNCERTAIN),
        least_covered={name: totals[name] for name in worst},
    )
