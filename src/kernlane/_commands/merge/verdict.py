"""A merge's exit code. It follows from the tests, and a run's own word can only make it worse."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernlane._commands.merge.shard_checks import Runs
from kernlane._model.errors import ExitCode, KernlaneError
from kernlane._model.results import Outcome, Results
from kernlane._util.text import plural


def failures_in(lanes: Sequence[Runs]) -> Iterator[tuple[int, str]]:
    """An exit code for each thing that is wrong, with a reason unless the tests say it all."""
    for source, run in (pair for lane in lanes for pair in lane.items()):
        outcomes = [test.outcome for test in run.tests]
        if run.exit_code and not missed_only_its_gate(run):
            yield run.exit_code, run.reason and f"{source}: {run.reason}"
        elif any(outcome.is_failure for outcome in outcomes):
            yield ExitCode.TESTS_FAILED, ""
        elif missing := outcomes.count(Outcome.NOT_RUN):
            yield ExitCode.INTERRUPTED, f"{source}: {plural(missing, 'test')} did not run"
    for lane in filter(_ran_nothing, lanes):
        first = next(iter(lane))
        what = "every test was skipped" if any(run.tests for run in lane.values()) else "no test ran"
        yield ExitCode.NOTHING_RAN, f"{first}{' and the other shards' * bool(lane[first].shard)}: {what}"


def failed_with(results: Results, error: KernlaneError) -> Results:
    """The code of an earlier failure stands, and the reasons of both."""
    reason = f"{results.reason}\n{error}".lstrip()
    return replace(results, exit_code=results.exit_code or error.exit_code, reason=reason, failed_itself=True)


def missed_only_its_gate(run: Results) -> bool:
    """A whole run's own coverage gate is not the merge's. A suite may give the same code for reasons of its own."""
    if run.exit_code != ExitCode.GATE_MISSED or run.shard or not (coverage := run.coverage):
        return False
    gates = zip((coverage, coverage.patch), gates_of(run), strict=True)
    return any(figure and gate is not None and figure.misses(gate) for figure, gate in gates)


def flag_of(run: Results, name: str) -> object:
    return run.origin.flags.get(name) if run.origin else None


def gates_of(run: Results) -> tuple[float | None, float | None]:
    """Its ``--fail-under`` and its ``--fail-under-patch``."""
    whole, patch = (
        gate if isinstance(gate := flag_of(run, name), int | float) else None
        for name in ("fail_under", "fail_under_patch")
    )
    return whole, patch


def failed_beyond_its_tests(run: Results) -> bool:
    return run.failed_itself and not missed_only_its_gate(run)


def is_narrowed_by_changes(run: Results) -> bool:
    """Whether ``--changed`` left tests out. The rest may then all skip, and cover little or nothing."""
    return run.narrowed and bool(flag_of(run, "changed"))


def _ran_nothing(lane: Runs) -> bool:
    """One shard may well do so, and so may a lane whose tests were chosen."""
    is_excused = any(run.exit_code or run.narrowed for run in lane.values())
    return not is_excused and all(test.outcome is Outcome.SKIPPED for run in lane.values() for test in run.tests)
