"""``kernlane merge``: one set of reports from the outputs of several runs, which may be the shards of some."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from kernlane._commands.command_log import command_log, log_outcome
from kernlane._commands.merge.coverage import CoverageOptions, MergedCoverage
from kernlane._commands.merge.kernels import MergedKernels
from kernlane._commands.merge.shard_checks import Runs, check_one_commit, doubts_about, whole_lanes
from kernlane._commands.merge.verdict import (
    failed_beyond_its_tests,
    failures_in,
    missed_only_its_gate,
)
from kernlane._config.settings import Project
from kernlane._impact.dependencies import UnreadableMap, add_maps, read_maps, store_maps
from kernlane._model.errors import ExitCode, UsageError
from kernlane._model.flags import Trait
from kernlane._model.request import given_in, workload
from kernlane._model.results import Key, Results, Verdict
from kernlane._os.files import write_atomically
from kernlane._os.log import log
from kernlane._reports import folder, terminal
from kernlane._reports.secrets import without_secrets
from kernlane._reports.wording import describe_counts
from kernlane._state.history import History
from kernlane._state.results_file import read_results


def merge(
    project: Project,
    folders: Sequence[Path],
    out: Path,
    options: CoverageOptions,
    base: Path | None = None,
    require_kernels: bool = False,
) -> int:
    if out.resolve() in (source.resolve() for source in folders):
        raise UsageError(f"--out: {str(out)!r} is also an input, which would be lost. Name another folder.")
    runs = {source: read_results(source / "results.json") for source in dict.fromkeys(folders)}
    check_one_commit(runs)
    lanes = whole_lanes(runs)
    kernels = MergedKernels(project, runs, base=base, required=require_kernels)
    coverage = MergedCoverage(project.root, runs, options, kernels)
    folder.check_room_for_coverage(out)
    folder.prepare_folder(out)
    with command_log(out, "merge", f"{', '.join(map(str, runs))}, {options}"):
        for source, run in runs.items():
            log.info("%s has exit code %d: %s", source, run.exit_code, describe_counts(run))
        results = _joined(runs, lanes)
        results = replace(results, notes=(*results.notes, *_learn(project, runs, out)))
        results = without_secrets(coverage.add_to(kernels.add_to(results, lanes, out), lanes, out), os.environ)
        log_outcome(results.exit_code, results.reason or describe_counts(results), results.notes)
        folder.write_reports(results, out)
    terminal.print_summary(results, out)
    terminal.annotate_missed_lines(results, project.root)
    return results.exit_code


def _joined(runs: Runs, lanes: Sequence[Runs]) -> Results:
    """A test that ran more than once keeps its worst verdict."""
    worst: dict[Key, Verdict] = {}
    for source, run in runs.items():
        for test in run.tests:
            test = structs.replace(
                test, spans=tuple(span._replace(worker=f"{source.name} {span.worker}") for span in test.spans)
            )
            worst[test.key] = worst[test.key].or_worse(test) if test.key in worst else test
    failures = list(failures_in(lanes))
    notes = [f"{source} failed its own gate: {run.reason}" for source, run in runs.items() if missed_only_its_gate(run)]
    notes += (doubt for lane in lanes for doubt in doubts_about(lane))
    seeds, sizes = {run.seed for run in runs.values()}, {run.size for run in runs.values()}
    origin = next(iter(runs.values())).origin
    firsts = (next(iter(lane.values())) for lane in lanes)  # Each shard of a lane has left out the same tests.
    narrowed = [run for run in firsts if "--changed" in run.left_out]
    saved = [run.seconds_left_out for run in narrowed if run.seconds_left_out is not None]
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
        left_out={"--changed": sum(run.left_out["--changed"] for run in narrowed)} if narrowed else {},
        seconds_left_out=sum(saved) if saved else None,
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
            size = workload(run.size, run.origin.flags)
            verdicts[run.origin.model, size, sampled, failed_beyond_its_tests(run)] += run.tests
        try:
            if maps := read_maps(source):
                store_maps(project.state, maps)
                add_maps(out, maps)
        except UnreadableMap as error:
            notes.append(f"a dependency map is left out: {error}")
    for (model, size, sampled, failed_itself), tests in verdicts.items():
        History(project.state, model, size).record(tests, sampled=sampled, failed_itself=failed_itself)
    if verdicts and out.resolve() != project.state:
        write_atomically(out / "history.json", (project.state / "history.json").read_bytes())
    return notes
