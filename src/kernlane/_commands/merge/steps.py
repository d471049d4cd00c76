"""``kernlane merge``: one set of reports from the outputs of several runs, which may be the shards of some."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kernlane._commands.command_log import command_log, log_outcome
from kernlane._commands.merge.shard_checks import Runs, check_one_commit, doubts_about, whole_lanes
from kernlane._commands.merge.verdict import (
    failed_beyond_its_tests,
    failures_in,
    is_narrowed_by_changes,
    missed_only_its_gate,
)
from kernlane._commands.run.coverage_step import check_gate, report_coverage
from kernlane._config.settings import Project
from kernlane._coverage.gaps import Gaps, describe_unmeasured
from kernlane._coverage.lines import Lines, add_lines, read_lcov, totals_by_language
from kernlane._impact.dependencies import UnreadableMap, read_maps, store_maps
from kernlane._model.errors import CoverageError, ExitCode, GateError, UsageError
from kernlane._model.flags import Trait
from kernlane._model.request import given_in, workload
from kernlane._model.results import CoverageSummary, Key, Results, Verdict
from kernlane._os.files import write_atomically
from kernlane._os.log import log
from kernlane._reports import folder, terminal
from kernlane._reports.secrets import without_secrets
from kernlane._reports.wording import describe_counts
from kernlane._state.history import History
from kernlane._state.results_file import read_results


def merge(project: Project, folders: Sequence[Path], out: Path, *, coverage: bool, fail_under: float | None) -> int:
    """With `coverage` or a gate, it is an error if none of the runs measured coverage."""
    if out.resolve() in (source.resolve() for source in folders):
        raise UsageError(f"--out: {str(out)!r} is also an input, which would be lost. Name another folder.")
    runs = {source: read_results(source / "results.json") for source in dict.fromkeys(folders)}
    check_one_commit(runs)
    lanes = whole_lanes(runs)
    measured = {source: run for source, run in runs.items() if run.coverage}
    if not measured and (coverage or fail_under is not None):
        raise UsageError(f"none of {', '.join(map(str, runs))} has coverage. Run those lanes with --coverage.")
    folder.check_room_for_coverage(out)
    folder.prepare_folder(out)
    with command_log(out, "merge", f"{', '.join(map(str, runs))}, coverage={coverage}, fail_under={fail_under}"):
        for source, run in runs.items():
            log.info("%s has exit code %d: %s", source, run.exit_code, describe_counts(run))
        results = _joined(runs, lanes)
        results = replace(results, notes=(*results.notes, *_learn(project, runs, out)))
        results = without_secrets(_with_coverage(project, results, measured, lanes, out, fail_under), os.environ)
        log_outcome(results.exit_code, results.reason or describe_counts(results), results.notes)
        folder.write_reports(results, out)
    terminal.print_summary(results, out)
    return results.exit_code


def _with_coverage(
    project: Project, results: Results, measured: Runs, lanes: Sequence[Runs], out: Path, fail_under: float | None
) -> Results:
    """`results` with the merged coverage, and with the exit code and reason of any gate that was missed."""
    try:
        if measured:
            results = replace(results, coverage=(summary := _merged_coverage(project, measured, out.absolute())))
            check_gate(summary, fail_under)
        for lane in lanes:
            _hold_shards_to_their_gate(lane)
    except (CoverageError, GateError) as error:
        reason = f"{results.reason}\n{error}".lstrip()
        results = replace(results, exit_code=results.exit_code or error.exit_code, reason=reason, failed_itself=True)
    return results


def _joined(runs: Runs, lanes: Sequence[Runs]) -> Results:
    """A test that ran more than once keeps its worst verdict."""
    worst: dict[Key, Verdict] = {}
    for source, run in runs.items():
        for test in run.tests:
            test = replace(
                test, spans=tuple(span._replace(worker=f"{source.name} {span.worker}") for span in test.spans)
            )
            worst[test.key] = worst[test.key].or_worse(test) if test.key in worst else test
    failures = list(failures_in(lanes))
    notes = [f"{source} failed its own gate: {run.reason}" for source, run in runs.items() if missed_only_its_gate(run)]
    notes += (doubt for lane in lanes for doubt in doubts_about(lane))
    seeds, sizes = {run.seed for run in runs.values()}, {run.size for run in runs.values()}
    origin = next(iter(runs.values())).origin
    return Results(
        exit_code=next((code for code, _ in failures), ExitCode.OK),
        tests=tuple(worst.values()),
        reason="\n".join(reason for _, reason in failures if reason),
        failed_itself=any(map(failed_beyond_its_tests, runs.values())),
        cases={name: cases for run in runs.values() for name, cases in run.cases.items()},
        notes=(*notes, *dict.fromkeys(note for run in runs.values() for note in run.notes)),
        seed=seeds.pop() if len(seeds) == 1 else None,
        seconds=sum(run.seconds for run in runs.values()),
        devices=tuple(dict.fromkeys(device for run in runs.values() for device in run.devices)),
        size=sizes.pop() if len(sizes) == 1 else None,
        compile_ahead=any(run.compile_ahead for run in runs.values()),
        cancelled=any(run.cancelled for run in runs.values()),
        narrowed=any(run.narrowed for run in runs.values()),
        rootdir=next(iter(runs.values())).rootdir,
        origin=origin and replace(origin, flags={**origin.flags, "shard": None} if len(lanes) == 1 else {}),
    )


def _learn(project: Project, runs: Runs, out: Path) -> list[str]:
    """Add the runs to this project's history and dependency map, and leave copies in `out`. Returns notes."""
    project.create_state()
    verdicts: dict[tuple[str, str, bool, bool], list[Verdict]] = defaultdict(list)
    notes = []
    for source, run in runs.items():
        if run.origin and run.origin.model and run.size:
            sampled = bool(given_in(run.origin.flags, Trait.SAMPLES | Trait.CHOOSES))
            size = workload(run.size, run.origin.flags.get("autotune"))
            verdicts[run.origin.model, size, sampled, failed_beyond_its_tests(run)] += run.tests
        try:
            for place in (project.state, out) if (maps := read_maps(source)) else ():
                store_maps(place, maps)
        except UnreadableMap as error:
            notes.append(f"a dependency map is left out: {error}")
    for (model, size, sampled, failed_itself), tests in verdicts.items():
        History(project.state, model, size).record(tests, sampled=sampled, failed_itself=failed_itself)
    if verdicts and out.resolve() != project.state:
        write_atomically(out / "history.json", (project.state / "history.json").read_bytes())
    return notes


def _lines_of(runs: Mapping[Path, Results]) -> Lines:
    lines: Lines = {}
    for source in (source for source, run in runs.items() if run.coverage):
        add_lines(lines, read_lcov(source / "coverage" / "lcov.info"))
    return lines


def _gaps_of(runs: Runs) -> Gaps:
    """A file that one lane never compiled is no gap if another has measured it."""
    gaps, measured = Gaps(), set()
    for source, run in runs.items():
        if coverage := run.coverage:
            gaps.losses += set(coverage.gaps).difference(describe_unmeasured(coverage.unmeasured))
            gaps.unmeasured |= coverage.unmeasured
            measured |= _lines_of({source: run}).keys() - coverage.unmeasured.keys()
    gaps.unmeasured = {name: reason for name, reason in gaps.unmeasured.items() if name not in measured}
    return gaps


def _merged_coverage(project: Project, measured: Runs, out: Path) -> CoverageSummary:
    lines = _lines_of(measured)
    for name in lines:
        if not (project.root / name).is_file() or Path(name).is_absolute() or ".." in Path(name).parts:
            raise CoverageError(f"{name} is in the coverage but not in {project.root}. Merge in the checkout that ran.")
    changed_only = any(map(is_narrowed_by_changes, measured.values()))
    return report_coverage(lines, _gaps_of(measured), project.root, out, changed_only)


def _hold_shards_to_their_gate(lane: Runs) -> None:
    run = next(iter(lane.values()))
    gate = run.origin.flags.get("fail_under") if run.origin and run.shard and not is_narrowed_by_changes(run) else None
    if isinstance(gate, int | float):
        check_gate(CoverageSummary(totals_by_language(_lines_of(lane)), (), _gaps_of(lane).unmeasured), gate)
