"""The flags of every command."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from kernlane import __version__
from kernlane._devices.device import Need
from kernlane._model.errors import UsageError
from kernlane._model.request import DEFAULT_TIMEOUT, FEWEST_ROUNDS, BenchRequest, RunRequest
from kernlane._model.targets import Target, parse_target
from kernlane._model.units import parse_size
from kernlane._selection.sizes import SIZES
from kernlane._util.text import suggest

_Request = TypeVar("_Request", RunRequest, BenchRequest)

_AFTER_THE_DASHES = {
    "kernlane bench": " Flags for pytest go after `--`.",
    "kernlane run": " Flags for pytest go after `--`.",
    "kernlane slurm": " Flags for sbatch go after `--`.",
    "kernlane lease": " The command goes after `--`.",
}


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


def _number(kind: Callable[[str], float], lowest: float, highest: float, wanted: str) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not lowest <= value <= highest:
            raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
        return value

    return convert


def _one_of(*choices: str) -> dict[str, Any]:
    def convert(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not a choice. {suggest(text, choices)}")
        return text

    return {"type": convert, "metavar": "|".join(choices), "default": choices[0]}


def _optionally(*choices: str) -> dict[str, Any]:
    return {**_one_of(*choices), "default": None}


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shard. Write 2/4 for the second of four, counting from 1")
    return int(match[1]), int(match[2])


def _names(text: str) -> list[str]:
    if not (names := [name for part in text.split(",") if (name := part.strip())]):
        raise argparse.ArgumentTypeError(f"{text!r} names nothing. Write, for example, 'a,b'")
    return names


def _targets(text: str) -> list[Target]:
    try:
        return list(dict.fromkeys(map(parse_target, _names(text))))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _seed(text: str) -> float | None:
    return None if text == "none" else _number(int, 0, 2**64, "a whole number from 0 up, or 'none'")(text)


_COUNT = _number(int, 0, 4096, "a whole number from 0 to 4096")
_POSITIVE = _number(int, 1, 1e9, "a whole number from 1 up")
_SECONDS = _number(float, 0, 1e8, "a number of seconds, such as 600 (0 is no limit)")
_PERCENT = _number(float, 0, 100, "a percentage from 0 to 100, such as 85")


def _devices_flag(parser: _Parser) -> None:
    choices = "auto (default), none, cuda, cuda:0,2-4, cpu, cpu:2x10GiB, or a declared pool"
    parser.add_argument("--devices", default="auto", metavar="SPEC", help=choices)


def _path_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files, folders or test ids (default: pytest's own)")
    add("--dirs", type=_names, action="extend", default=[], metavar="A,B", help="only these folders of the examples")


def _run_flags(parser: _Parser) -> None:
    add = parser.add_argument
    parser.usage = "kernlane run [PATH...] [flags] [-- PYTEST_ARGS...]"
    _path_flags(parser)
    add("--out", type=Path, metavar="DIR", help="where the reports go (default: .kernlane/out/default)")
    add("--no-build", action="store_true", help="use the last build, or else what is installed")
    _devices_flag(parser)
    add("--runner", **_one_of("pool", "xdist"), help="what distributes the tests (default: pool)")
    add("--workers", type=_COUNT, metavar="N", help="0 runs in one process (default: one for each CPU)")
    add("--isolate", **_optionally("none", "file", "test"), help="give each file or test a fresh process")
    add("--timeout", type=_SECONDS, metavar="SECONDS", help=f"for each test (default: {DEFAULT_TIMEOUT:g})")
    add("--time-limit", type=_SECONDS, metavar="SECONDS", help="for the build and all tests")
    add("--retries", type=_COUNT, default=0, metavar="N", help="rerun a failed test in a fresh worker")
    add("--seed", type=_seed, default=0, metavar="N", help="the source of each test's seed, or none (default: 0)")
    add("--coverage", action="store_true", help="measure Python and C++ lines")
    add("--coverage-sources", type=_names, action="extend", default=[], metavar="A,B", help="measure these paths")
    add("--fail-under", type=_PERCENT, metavar="PERCENT", help="exit 12 if fewer lines are covered")
    add(
        "--compile-only", type=_targets, default=[], metavar="TARGETS", help="run no kernel; compile for sm_90a,sm_100a"
    )
    add("--compile-ahead", action="store_true", help="compile each test's kernels before it takes a device")
    add("--size", **_optionally(*SIZES), help="default: small in CI, and full elsewhere")
    add("--max-cases", type=_POSITIVE, metavar="N", help="run a covering sample of each parametrised test")
    add("--manual", **_one_of("exclude", "include", "only"), help="the tests marked manual (default: exclude)")
    add("--shard", type=_shard, metavar="2/4", help="run one of several parts of equal time")
    add("--changed", metavar="REF", help="run only what the changes since REF can affect")
    add("--rerun-failed", type=Path, metavar="RESULTS", help="run only the tests that did not succeed there")
    add("--tests-of", type=Path, metavar="RESULTS", help="run exactly the tests that are listed there")
    add("--rounds", type=_POSITIVE, default=1, metavar="N", help="how often compare_kernel runs each kernel")
    add("--skip-golden", action="store_true", help="compare_kernel computes no reference: its tests are unchecked")
    add("--collect", **_optionally("auto", "once", "each"), help="collect once and fork, or in each worker")


def _bench_flags(parser: _Parser) -> None:
    add, usual = parser.add_argument, BenchRequest("")
    parser.usage = "kernlane bench --base REF [PATH...] [flags] [-- PYTEST_ARGS...]"
    percent = _number(float, 0.1, 1000, "a percentage from 0.1 to 1000, such as 5")
    rounds = _number(int, FEWEST_ROUNDS, 1000, f"a whole number from {FEWEST_ROUNDS} to 1000")
    add("--base", required=True, metavar="REF", help="the revision to compare the working tree with")
    _path_flags(parser)
    add("--out", type=Path, metavar="DIR", help="where the reports go (default: .kernlane/out/bench)")
    add("--threshold", type=percent, metavar="PERCENT", help="the extra time that fails (default: %(default)g)")
    add("--max-rounds", type=rounds, metavar="N", help="after which it is too noisy to tell (default: %(default)d)")
    _devices_flag(parser)
    add("--count", type=_POSITIVE, metavar="N", help="how many devices to lease (default: %(default)d)")
    add("--size", **_one_of(*SIZES), help="default: %(default)s")
    add("--timeout", type=_SECONDS, metavar="SECONDS", help=f"for each benchmark (default: {DEFAULT_TIMEOUT:g})")
    add("--time-limit", type=_SECONDS, metavar="SECONDS", help="for the builds, the wait and all rounds")
    parser.set_defaults(threshold=usual.threshold, max_rounds=usual.max_rounds, count=usual.count, size=usual.size)


def _lease_flags(parser: _Parser) -> None:
    parser.usage = "kernlane lease [flags] -- COMMAND..."
    _devices_flag(parser)
    parser.add_argument("--memory", default="0B", metavar="SIZE", help="on each device, such as 31GiB")
    parser.add_argument("--count", type=_POSITIVE, default=1, metavar="N", help="how many devices (default: 1)")
    parser.add_argument("--exclusive", action="store_true", help="share the devices with nobody")


def _build_flags(parser: _Parser) -> None:
    parser.add_argument("--coverage", action="store_true", help="build the instrumented flavour")


def _merge_flags(parser: _Parser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="the --out folders of the runs")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where the merged reports go")
    parser.add_argument("--coverage", action="store_true", help="fail if none of the runs measured coverage")
    parser.add_argument("--fail-under", type=_PERCENT, metavar="PERCENT", help="exit 12 if fewer lines are covered")


def _init_flags(parser: _Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show what would be written, and write nothing")
    parser.add_argument(
        "--source", metavar="URL", help="where the project installs Kernlane from (default: as this was)"
    )


def _repro_flags(parser: _Parser) -> None:
    parser.usage = "kernlane repro [--dry-run] RESULTS [flags of run] [-- PYTEST_ARGS...]"
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a lane's results.json")
    parser.add_argument("--dry-run", action="store_true", help="show the command and the differences, and run nothing")


def _matrix_flags(parser: _Parser) -> None:
    parser.add_argument("--tag", metavar="TAG", help="only the sessions with this tag")


def _slurm_flags(parser: _Parser) -> None:
    add = parser.add_argument
    parser.usage = "kernlane slurm LANE [flags] [-- SBATCH_ARGS...]"
    add("lane", metavar="LANE", help="a lane of noxfile.py")
    add("--shards", type=_POSITIVE, metavar="N", help="default: the lane's")
    add("--gpus", type=_COUNT, metavar="N", help="for each shard (default: 1 if the lane has devices='cuda', else 0)")
    add("--resubmit", type=_COUNT, default=2, metavar="N", help="how often to submit a lost shard again (default: 2)")
    add("--out", type=Path, metavar="DIR", help="where the merged reports go (default: the lane's folder)")


def _clean_flags(parser: _Parser) -> None:
    parser.add_argument("--history", action="store_true", help="also delete the history of times and memory")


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
    parser.add_argument("command", type=_one_of(*COMMANDS)["type"], metavar="COMMAND", help="each has its own --help")
    return str(parser.parse(args[:1]).command)


def split_at_dashes(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words before the first ``--``, and those after it."""
    cut = args.index("--") if "--" in args else len(args)
    return list(args[:cut]), list(args[cut + 1 :])


def parse_run(args: Sequence[str]) -> RunRequest:
    _check_together(request := _parse_request("run", RunRequest, args))
    return request


def parse_bench(args: Sequence[str]) -> BenchRequest:
    return _parse_request("bench", BenchRequest, args)


def _parse_request(command: str, kind: type[_Request], args: Sequence[str]) -> _Request:
    ours, pytest_args = split_at_dashes(args)
    options = {**vars(parser_for(command).parse(ours)), "pytest_args": pytest_args}
    values = (options[field.name] for field in fields(kind))
    return kind(*(tuple(value) if isinstance(value, list) else value for value in values))  # type: ignore[arg-type]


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
    return options.devices, Need(parse_size(options.memory, "--memory"), options.count, options.exclusive), command


def _check_together(request: RunRequest) -> None:
    if request.pool_flags and not request.uses_the_pool:
        other = "--runner xdist" if request.runner == "xdist" else "--workers 0"
        raise UsageError(f"{request.pool_flags[0]} needs the pool, which {other} turns off. Drop one of the two.")
    if request.compile_only and request.compile_ahead:
        raise UsageError("--compile-only has no device pass to compile ahead of. Drop --compile-ahead.")
    choosers = {"--changed": request.changed, "--rerun-failed": request.rerun_failed, "--tests-of": request.tests_of}
    if len(given := [flag for flag, value in choosers.items() if value]) > 1:
        raise UsageError(f"{given[0]} and {given[1]} each choose the tests. Drop one of the two.")
    if not request.coverage and (request.fail_under is not None or request.coverage_sources):
        flag = "--coverage-sources" if request.coverage_sources else "--fail-under"
        raise UsageError(f"{flag} has no coverage to apply to. Add --coverage.")
