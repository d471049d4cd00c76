"""Works out what a run's results say beyond the verdicts themselves."""

import math
from collections.abc import Iterable, Mapping

from msgspec import structs

from kernlane._commands.run.origin import command_for
from kernlane._model.ctest import is_ctest
from kernlane._model.results import Outcome, Results, Verdict
from kernlane._plan import Plan
from kernlane._state.journal import JournalState

_TIMES_THE_USUAL, _SECONDS_OF_NOISE = 3, 2.0


def annotated(tests: Iterable[Verdict], account: JournalState, plan: Plan, began: float) -> tuple[Verdict, ...]:
    """Says why each ran, and how to reproduce a failure. Spans are counted from `began`, by ``time.monotonic``."""
    rootdir = plan.project.root / account.rootdir
    return tuple(
        structs.replace(
            test,
            spans=tuple(span.after(began) for span in test.spans),
            why=account.chosen.get(test.id, ""),
            command=command_for(test, plan.request, rootdir) if test.outcome.is_failure and not test.cut_off else "",
        )
        for test in (_unless_hung(each, plan) if each.cut_off else each for each in tests)
    )


def _unless_hung(test: Verdict, plan: Plan) -> Verdict:
    if (past := plan.past.get(test.id)) and not past.failed:
        is_overdue = test.seconds > max(_TIMES_THE_USUAL * past.seconds, past.seconds + _SECONDS_OF_NOISE)
        why = f"it took {past.seconds:.1f} s when it last ran"
    else:
        is_overdue, why = test.seconds > (plan.request.time_limit or math.inf) / 2, "that is over half of the limit"
    if not is_overdue:
        return test
    headline, gap, rest = test.message.partition("\n")
    return structs.replace(
        test, cut_off=False, message=f"{headline}. It may hang: it ran for {test.seconds:.0f} s, and {why}{gap}{rest}"
    )


def seconds_saved(results: Results, at_full_size: Mapping[str, float]) -> float | None:
    """Over the functions that ran both times. The history has one time for a test, whatever the target."""
    ran = (test for test in results.tests if test.outcome not in (Outcome.NOT_RUN, Outcome.SKIPPED))
    if not (compared := [test for test in ran if test.function in at_full_size]):
        return None
    before = sum(at_full_size[function] for function, _ in {(test.function, test.target) for test in compared})
    return round(before - sum(test.seconds for test in compared), 3)


def notes_on(plan: Plan, results: Results) -> list[str]:
    applicable = {
        "no test's own process loaded a library of this build": (
            plan.libraries and not results.native_modules and not all(is_ctest(test.id) for test in results.tests)
        ),
        "--compile-ahead did nothing, as the run has no NVIDIA GPU to compile for": (
            plan.request.compile_ahead and not plan.compiles_ahead
        ),
        "no test was compiled. A JIT that Kernlane does not know needs an adapter: see tool.kernlane.compile": (
            plan.request.compile_only and not any(test.kernels for test in results.tests)
        ),
    }
    return [note for note, applies in applicable.items() if applies and results.tests]
