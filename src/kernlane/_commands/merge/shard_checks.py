"""Whether some runs' results belong together, and are complete."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from kernlane._model.errors import UsageError
from kernlane._model.flags import Trait, flags_of
from kernlane._model.request import RunRequest
from kernlane._model.results import Origin, Results
from kernlane._selection.cases import are_shuffled
from kernlane._selection.untracked import differences, written_in

Runs = Mapping[Path, Results]


def check_one_commit(runs: Runs) -> None:
    commits = {run.origin.commit: source for source, run in runs.items() if run.origin and run.origin.commit}
    if len(commits) > 1:
        which = ", ".join(f"{source} is from {commit[:12]}" for commit, source in commits.items())
        raise UsageError(f"the runs are from different commits: {which}. Run them all at one commit.")


def whole_lanes(runs: Runs) -> list[Runs]:
    """The runs, with each lane's shards together. Raises unless those are all there, and from one cut."""
    sharded: dict[str, dict[Path, Results]] = defaultdict(dict)
    for source, run in runs.items():
        if run.shard:
            sharded[_lane_of(run.shard.count, run.origin)][source] = run
    for lane in sharded.values():
        _check_complete(lane)
    return [*sharded.values(), *({source: run} for source, run in runs.items() if not run.shard)]


def _lane_of(count: int, origin: Origin | None) -> str:
    """What the shards of one lane have in common. pytest's arguments are not in it: they may name a file for each."""
    flags, variant = (origin.flags, origin.variant) if origin else ({}, "")
    kind_of_device = str(flags.get("devices")).partition(":")[0]
    agreed = [flags.get(flag.name, flag.default) for flag in flags_of(RunRequest, Trait.SHARDS_AGREE)]
    return json.dumps([count, variant, kind_of_device, flags.get("paths"), *agreed])


def _check_complete(lane: Runs) -> None:
    """A shard that failed before it was cut is there, and fails the merge in its own way."""
    shards = {source: run.shard for source, run in lane.items() if run.shard}
    first = next(iter(shards))
    count = shards[first].count
    every = range(1, count + 1)
    given = Counter(shard.index for shard in shards.values())
    if missing := [f"{index}/{count}" for index in every if given[index] < max(given.values())]:
        raise UsageError(
            f"shard {', '.join(missing)} of the run in {first} is missing. "
            "Run it with the same flags, and merge each shard once."
        )
    if len({run.origin.dirty for run in lane.values() if run.origin}) > 1:
        raise UsageError(f"the shards of the run in {first} had different uncommitted changes. Run them again.")
    _check_the_same_files(lane)
    _check_the_same_cases(lane)
    cuts = {shard.cut: source for source, shard in shards.items() if shard.cut}
    if any({shard.index for shard in shards.values() if shard.cut in (cut, None)} != set(every) for cut in cuts):
        raise UsageError(
            f"{' and '.join(map(str, cuts.values()))} were cut from different histories, or different tests, so some "
            "tests may have run twice or never. Give every shard the same .kernlane/history.json, and run them again."
        )


def _check_the_same_files(lane: Runs) -> None:
    known = {
        source: run.origin.untracked for source, run in lane.items() if run.origin and run.origin.untracked is not None
    }
    written = {name for digests in known.values() for name in written_in(digests)}
    for (one, its), (other, others) in itertools.combinations(known.items(), 2):
        for name in differences(its, others, written):
            raise UsageError(
                f"{name}, which git does not track, was not the same for {one} and {other}. Run them again on the "
                "same files, or if it has no bearing on the tests, add it to .gitignore."
            )


def _check_the_same_cases(lane: Runs) -> None:
    for (one, its), (other, others) in itertools.combinations(lane.items(), 2):
        for function in (name for name in its.cases if are_shuffled(its.cases[name], others.cases.get(name))):
            raise UsageError(
                f"the ids of {function} mean different cases in {one} and {other}, so some cases may have run twice "
                "and others never. Sort its parameters, which seem to come from a set, or give them explicit ids."
            )


def doubts_about(lane: Runs) -> list[str]:
    """Parameters that hold a path or a random number differ between machines, and do no harm."""
    functions = {name for run in lane.values() for name in run.cases}
    differing = (
        name for name in sorted(functions) if len({run.cases[name] for run in lane.values() if name in run.cases}) > 1
    )
    return [f"the cases of {name} had other values in some shards, under the same ids" for name in differing]
