"""Works out what a run's results say beyond the verdicts themselves."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from kernlane._commands.run.origin import command_for
from kernlane._model.ctest import is_ctest
from kernlane._model.results import Outcome, Results, Verdict
from kernlane._plan import Plan
from kernlane._state.journal import JournalState


def annotated(tests: Iterable[Verdict], account: JournalState, plan: Plan, began: float) -> tuple[Verdict, ...]:
    """Says why each ran, and how to reproduce a failure. Spans are counted from `began`, by ``time.monotonic``."""
    rootdir = plan.project.root / account.rootdir
    return tuple(
        replace(
            test,
            spans=tuple(span.after(began) for span in test.spans),
            why=account.chosen.get(test.id, ""),
            command=command_for(test, plan.request, rootdir) if test.outcome.is_failure else "",
        )
        for test in tests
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
