"""Puts what the tests found into the run's results."""

from collections.abc import Mapping
from dataclasses import replace

from kernlane._commands.run.origin import command_for
from kernlane._model.ctest import is_ctest
from kernlane._model.results import Outcome, Results
from kernlane._plan import Plan
from kernlane._state.journal import JournalState


def with_findings(results: Results, tested: Results, account: JournalState, plan: Plan, began: float) -> Results:
    """`results` are those from before the tests. Spans are counted from `began`, by ``time.monotonic``."""
    rootdir = plan.project.root / account.rootdir
    tests = tuple(
        replace(
            test,
            spans=tuple(span.after(began) for span in test.spans),
            why=account.chosen.get(test.id, ""),
            command=command_for(test, plan.request, rootdir) if test.outcome.is_failure else "",
        )
        for test in tested.tests
    )
    results = replace(
        results,
        exit_code=tested.exit_code,
        tests=tests,
        reason=tested.reason,
        failed_itself=tested.failed_itself,
        left_out=account.left_out,
        cases=account.cases,
        rootdir=account.rootdir,
        narrowed=plan.chooser is not None and plan.chooser.flag in account.left_out,
        compile_ahead=plan.compiles_ahead,
        native_modules=dict(sorted(account.native_modules)),
        shard=results.shard and replace(results.shard, cut=" ".join(sorted(account.cuts)) or None),
    )
    return replace(results, notes=(*results.notes, *filter(None, account.notes), *_notes_on(plan, results)))


def seconds_saved(results: Results, at_full_size: Mapping[str, float]) -> float | None:
    """Over the functions that ran both times. The history has one time for a test, whatever the target."""
    ran = (test for test in results.tests if test.outcome not in (Outcome.NOT_RUN, Outcome.SKIPPED))
    if not (compared := [test for test in ran if test.function in at_full_size]):
        return None
    before = sum(at_full_size[function] for function, _ in {(test.function, test.target) for test in compared})
    return round(before - sum(test.seconds for test in compared), 3)


def _notes_on(plan: Plan, results: Results) -> list[str]:
    applicable = {
        "no test's own process loaded a library of this build": (
            plan.libraries and not results.native_modules and not all(is_ctest(test.id) for test in results.tests)
        ),
        "--compile-ahead did nothing, as the run has no NVIDIA GPU to compile for": (
            plan.request.compile_ahead and not plan.compiles_ahead
        ),
        "no test was compiled. A JIT other than Triton and TileLang needs an adapter: see tool.kernlane.compile": (
            plan.request.compile_only and not any(test.kernels for test in results.tests)
        ),
    }
    return [note for note, applies in applicable.items() if applies and results.tests]
