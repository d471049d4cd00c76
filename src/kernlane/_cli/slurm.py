"""From the words of ``kernlane slurm`` and the lane that they name to a submission."""

from collections.abc import Sequence

from kernlane._cli.lane_venv import shared_python
from kernlane._cli.noxfile import read_lanes
from kernlane._cli.parser import parse_run, parser_for, split_at_dashes
from kernlane._commands.slurm import Submission
from kernlane._config.settings import Project
from kernlane._model.errors import UsageError
from kernlane._util.text import suggest


def parse_slurm(project: Project, args: Sequence[str]) -> Submission:
    ours, for_sbatch = split_at_dashes(args)
    options = parser_for("slurm").parse(ours)
    lanes = {lane.name: lane for lane in read_lanes(project.root) if lane.args is not None}
    if not (lane := lanes.get(options.lane)):
        raise UsageError(f"{options.lane!r} is not a lane of the noxfile. {suggest(options.lane, lanes)}")
    request = parse_run(lane.args or ())
    gpus = int(request.devices.startswith("cuda")) if options.gpus is None else options.gpus
    flags, pytest_args = split_at_dashes(lane.args or ())
    return Submission(
        shared_python(project),
        flags,
        pytest_args,
        options.shards or lane.shards,
        [*([f"--gres=gpu:{gpus}"] if gpus else []), *for_sbatch],
        options.resubmit,
        options.out or project.root / str(request.out),
    )
