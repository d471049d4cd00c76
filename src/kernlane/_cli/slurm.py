"""From the words of ``kernlane slurm`` and the lane that they name to a submission for each of its sessions."""

from collections.abc import Sequence

from kernlane._cli import interpreters
from kernlane._cli.lane_venv import shared_python
from kernlane._cli.noxfile import read_lanes
from kernlane._cli.parser import parse_run, parser_for, split_at_dashes
from kernlane._commands.slurm import Submission
from kernlane._config.lanes import Lane
from kernlane._config.settings import Project
from kernlane._model.errors import UsageError
from kernlane._util.text import suggest


def parse_slurm(project: Project, args: Sequence[str]) -> list[Submission]:
    ours, for_sbatch = split_at_dashes(args)
    options = parser_for("slurm").parse(ours)
    lanes = _sessions_named(options.lane, [lane for lane in read_lanes(project.root) if lane.args is not None])
    # Before any environment is made, since that takes minutes.
    bases = [interpreters.find(lane.variant.python) if lane.variant.python else None for lane in lanes]
    asks_for_gpus = any(word.startswith(("--gpus", "-G")) or "gres/gpu" in word for word in for_sbatch)
    submissions = []
    for lane, base in zip(lanes, bases, strict=True):
        request = parse_run(lane.args or ())
        gpus = int(request.devices.startswith("cuda") and not asks_for_gpus) if options.gpus is None else options.gpus
        flags, pytest_args = split_at_dashes(lane.args or ())
        out = options.out / f"{lane.name}{lane.suffix}" if options.out and len(lanes) > 1 else options.out
        submission = Submission(
            shared_python(project, base, lane.variant.requirements),
            flags,
            pytest_args,
            options.shards or lane.shards,
            [*([f"--gres=gpu:{gpus}"] if gpus else []), *for_sbatch],
            options.resubmit,
            out or project.root / str(request.out),
            lane.variant.variables,
            lane.session if len(lanes) > 1 else "",
        )
        submissions.append(submission)
    return submissions


def _sessions_named(name: str, lanes: Sequence[Lane]) -> list[Lane]:
    """A name selects what it does for ``nox -s``."""
    if not (chosen := [lane for lane in lanes if name in (lane.name, lane.name_with_python, lane.session)]):
        known = dict.fromkeys(each for lane in lanes for each in (lane.name, lane.session))
        raise UsageError(f"{name!r} is not a lane of the noxfile. {suggest(name, known)}")
    return chosen
