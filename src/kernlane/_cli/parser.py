"""Parses the command line. The flags of ``run`` and ``bench`` come from their requests, and the others are here."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from kernlane import __version__
from kernlane._devices.device import Need
from kernlane._model.errors import UsageError
from kernlane._model.flags import Flag, flags_of
from kernlane._model.request import BenchRequest, RunRequest
from kernlane._model.units import parse_bytes
from kernlane._model.values import COUNT, FOLDER, POSITIVE, Value, one_of
from kernlane._util.text import suggest

_AFTER_THE_DASHES = {
    "kernlane bench": " Flags for pytest go after `--`.",
    "kernlane run": " Other flags for pytest go after `--`.",
    "kernlane slurm": " Flags for sbatch go after `--`.",
    "kernlane lease": " The command goes after `--`.",
}


TAKE_AN_EXPRESSION = ("-k", "-m")
PYTESTS_FLAGS = {
    "-k": "Only the tests whose names match.",
    "-m": "Only the tests whose markers match.",
    "-x": "Stop at the first failure.",
    "-v": "Say more.",
    "-q": "Say less.",
    "-s": "Show the tests' output as it comes.",
    "--lf": "Only the tests that pytest's cache has as failed.",
    "--pdb": "Open the debugger at a failure. The tests then run in one process.",
}


class _PassOn(argparse.Action):
    def __call__(self, _parser: Any, options: argparse.Namespace, values: Any, spelling: str | None = None) -> None:
        options.for_pytest = (*options.for_pytest, spelling, *([values] if isinstance(values, str) else ()))


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.removeprefix('argument ')} (see `{self.prog} --help`)")

    def parse(self, args: Sequence[str]) -> argparse.Namespace:
        flags = [flag for action in self._actions for flag in action.option_strings]
        options, unknown = self.parse_known_intermixed_args(args)
        if unknown:
            flag = unknown[0].partition("=")[0]
            hint = _AFTER_THE_DASHES.get(self.prog, "")
            self.error(f"{flag!r} is not a flag. {suggest(flag, flags)}{hint}")
        return options


def _taking(value: Value) -> dict[str, Any]:
    """The keywords of ``add_argument`` for a flag that takes `value`."""

    def convert(text: str) -> object:
        try:
            return value.parse(text)
        except ValueError as error:  # argparse would replace a ValueError's message with its own.
            raise argparse.ArgumentTypeError(str(error)) from error

    bare = {"nargs": "?", "const": value.when_bare} if value.when_bare else {}
    return {"type": convert, "metavar": value.metavar, "action": "extend" if value.adds_up else "store", **bare}


def _add(parser: _Parser, flag: Flag) -> None:
    parser.add_argument(
        flag.spelling,
        **(_taking(flag.value) if flag.value else {"action": "store_true"}),
        default=list(flag.default) if isinstance(flag.default, tuple) else flag.default,
        required=flag.is_required,
        help=flag.help.replace("%", "%%"),
    )


def _add_request(parser: _Parser, kind: type[RunRequest | BenchRequest]) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="Files, folders or test ids. Default: pytest's own.")
    for flag in flags_of(kind):
        _add(parser, flag)


def _add_as_for_run(parser: _Parser, name: str) -> None:
    _add(parser, next(flag for flag in flags_of(RunRequest) if flag.name == name))


def _run_flags(parser: _Parser) -> None:
    parser.usage = "kernlane run [PATH...] [flags] [-- PYTEST_ARGS...]"
    _add_request(parser, RunRequest)
    group = parser.add_argument_group("pytest's own flags, which need no `--`")
    for spelling, meaning in PYTESTS_FLAGS.items():
        shape: dict[str, Any] = {"metavar": "EXPR"} if spelling in TAKE_AN_EXPRESSION else {"nargs": 0}
        group.add_argument(spelling, **shape, action=_PassOn, dest="for_pytest", default=(), help=meaning)


def _bench_flags(parser: _Parser) -> None:
    parser.usage = "kernlane bench --base REF [PATH...] [flags] [-- PYTEST_ARGS...]"
    _add_request(parser, BenchRequest)


def _devices_flag(parser: _Parser) -> None:
    _add_as_for_run(parser, "devices")


def _lease_flags(parser: _Parser) -> None:
    parser.usage = "kernlane lease [flags] -- COMMAND..."
    _devices_flag(parser)
    parser.add_argument("--memory", default="0B", metavar="SIZE", help="On each device, such as 31GiB.")
    parser.add_argument("--count", **_taking(POSITIVE), default=1, help="How many devices. Default: 1.")
    parser.add_argument("--exclusive", action="store_true", help="Share the devices with nobody.")


def _build_flags(parser: _Parser) -> None:
    parser.add_argument("--coverage", action="store_true", help="Build the instrumented flavour.")


def _merge_flags(parser: _Parser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="The --out folders of the runs.")
    parser.add_argument("--out", **_taking(FOLDER), required=True, help="Where the merged reports go.")
    parser.add_argument("--coverage", action="store_true", help="Fail if none of the runs measured coverage.")
    for name in ("fail_under", "patch", "fail_under_patch", "require_kernels", "base_kernels"):
        _add_as_for_run(parser, name)


def _init_flags(parser: _Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="Show what would be written, and write nothing.")
    parser.add_argument(
        "--source", metavar="URL", help="Where the project installs Kernlane from. Default: as this was."
    )


def _repro_flags(parser: _Parser) -> None:
    parser.usage = "kernlane repro [--dry-run] RESULTS [flags of run] [-- PYTEST_ARGS...]"
    parser.add_argument("results", type=Path, metavar="RESULTS", help="A lane's results.json.")
    parser.add_argument("--dry-run", action="store_true", help="Show the command and the differences, and run nothing.")


def _matrix_flags(parser: _Parser) -> None:
    parser.add_argument("--tag", metavar="TAG", help="Only the sessions with this tag.")


def _slurm_flags(parser: _Parser) -> None:
    add = parser.add_argument
    parser.usage = "kernlane slurm LANE [flags] [-- SBATCH_ARGS...]"
    add("lane", metavar="LANE", help="A lane of noxfile.py.")
    add("--shards", **_taking(POSITIVE), help="Default: the lane's.")
    add("--gpus", **_taking(COUNT), help="For each shard. Default: 1 for a lane on cuda, else 0.")
    add("--resubmit", **_taking(COUNT), default=2, help="How often to submit a lost shard again. Default: 2.")
    add("--out", **_taking(FOLDER), help="Where the merged reports go. Default: the lane's folder.")


def _clean_flags(parser: _Parser) -> None:
    parser.add_argument("--history", action="store_true", help="Also delete the history of times and memory.")


COMMANDS: dict[str, tuple[str, Callable[[_Parser], None]]] = {
    "run": ("Build the project and run its tests.", _run_flags),
    "bench": ("Compare the kernels' speed with that of another revision.", _bench_flags),
    "build": ("Build the project.", _build_flags),
    "check": ("Check that every example is run, and that the manifest is true.", lambda _parser: None),
    "init": ("Give this project its settings, lanes, tasks and workflows.", _init_flags),
    "doctor": ("Check this machine's tools and devices, and say how to mend them.", _devices_flag),
    "lease": ("Run a command under a lease on devices.", _lease_flags),
    "status": ("Show who holds the devices, and who waits.", _devices_flag),
    "merge": ("Join the results and coverage of several runs.", _merge_flags),
    "repro": ("Repeat the run that wrote a results file.", _repro_flags),
    "matrix": ("Print the lanes of noxfile.py as a GitHub Actions matrix.", _matrix_flags),
    "slurm": ("Run a lane's shards as a Slurm job array, and merge them.", _slurm_flags),
    "clean": ("Delete builds and reports.", _clean_flags),
}


def parser_for(command: str) -> _Parser:
    description, add_flags = COMMANDS[command]
    parser = _Parser(prog=f"kernlane {command}", description=description)
    add_flags(parser)
    return parser


def parse_command(args: Sequence[str]) -> str:
    listing = "\n".join(f"  {name:<8}{description}" for name, (description, _) in COMMANDS.items())
    parser = _Parser(prog="kernlane", epilog=f"commands:\n{listing}", formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--version", action="version", version=f"kernlane {__version__}")
    parser.add_argument(
        "command", **_taking(Value("COMMAND", one_of(*COMMANDS).parse)), help="Each has its own --help."
    )
    return str(parser.parse(args[:1]).command)


def split_at_dashes(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words before the first ``--``, and those after it."""
    cut = args.index("--") if "--" in args else len(args)
    return list(args[:cut]), list(args[cut + 1 :])


def parse_run(args: Sequence[str]) -> RunRequest:
    request = RunRequest(**_fields_from("run", args))
    request.check()
    return request


def parse_bench(args: Sequence[str]) -> BenchRequest:
    return BenchRequest(**_fields_from("bench", args))


def _fields_from(command: str, args: Sequence[str]) -> dict[str, Any]:
    ours, after_the_dashes = split_at_dashes(args)
    options = vars(parser_for(command).parse(ours))
    options["pytest_args"] = [*after_the_dashes, *options.pop("for_pytest", ())]  # A user's -m wins over a lane's.
    return {name: tuple(each) if isinstance(each, list) else each for name, each in options.items()}


def parse_repro(args: Sequence[str]) -> tuple[Path, bool, list[str]]:
    """The results file, whether it is a dry run, and the arguments that are for ``run``."""
    ours, for_pytest = split_at_dashes(args)
    own = [word for word in ours if word in ("--dry-run", "--help", "-h")]
    rest = [word for word in ours if word not in own]
    options = parser_for("repro").parse([*own, *rest[:1]])
    return options.results, options.dry_run, [*rest[1:], "--", *for_pytest]


def parse_lease(args: Sequence[str]) -> tuple[str, Need, list[str]]:
    """The choice of devices, the need, and the command."""
    ours, command = split_at_dashes(args)
    options = parser_for("lease").parse(ours)
    if not command:
        raise UsageError("there is no command to run. Write `kernlane lease [flags] -- COMMAND...`.")
    return options.devices, Need(parse_bytes(options.memory, "--memory"), options.count, options.exclusive), command
