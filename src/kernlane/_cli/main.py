"""The ``kernlane`` command: the one place where errors are printed.

A command is imported only when it is chosen, since together they take half a second.
"""

import argparse
import gc
import io
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from kernlane._cli.parser import parse_bench, parse_command, parse_lease, parse_repro, parse_run, parser_for
from kernlane._config.settings import Project, load_project
from kernlane._model.errors import ExitCode, KernlaneError
from kernlane._os.machine import as_expected, open_standard_streams
from kernlane._util.text import print_error, say

_COLLECTION_THRESHOLDS = 100_000, 1000  # A run's verdicts and syntax trees are many, and none is garbage.


def main(args: Sequence[str] | None = None) -> int:
    open_standard_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A test's id must not fail the run in an ASCII locale.
    try:
        return int(_dispatch(sys.argv[1:] if args is None else args))
    except KeyboardInterrupt:
        return int(ExitCode.INTERRUPTED)
    except (KernlaneError, OSError) as error:
        if not (known := as_expected(error)):
            raise
        if not isinstance(error, BrokenPipeError):  # Under `| head`, other commands end without a word too.
            print_error(str(known))
        return int(known.exit_code)


def _dispatch(args: Sequence[str]) -> int:
    command, words = parse_command(args), args[1:]
    if command == "run":
        return _run(words)
    if command == "repro":
        return _repro(*parse_repro(words))
    if command == "bench":
        from kernlane._commands.bench.steps import bench

        request = parse_bench(words)
        return bench(_project(), request)
    if command == "slurm":
        from kernlane._cli.slurm import parse_slurm
        from kernlane._commands.slurm import run_on_slurm

        return run_on_slurm(project := _project(), parse_slurm(project, words))
    if command == "lease":
        from kernlane._commands.lease import lease

        wanted = parse_lease(words)
        return lease(_project(), *wanted)
    return _dispatch_plain(command, parser_for(command).parse(words))


def _project() -> Project:
    return load_project(Path.cwd())


def _run(words: Sequence[str]) -> int:
    request, project = parse_run(words), _project()
    gc.set_threshold(*_COLLECTION_THRESHOLDS)
    from kernlane._commands.run.steps import run

    code = run(project, request)
    gc.freeze()  # Python would search all that is left for cycles as it exits.
    return code


def _repro(results: Path, dry_run: bool, added: Sequence[str]) -> int:
    from kernlane._cli.repro import repro_args

    parse_run(args := repro_args(_project(), results, added))
    say(f"$ {shlex.join(['kernlane', 'run', *args])}")
    return ExitCode.OK if dry_run else _run(args)


def _dispatch_plain(command: str, options: argparse.Namespace) -> int:
    """The commands that take nothing after ``--``."""
    project = _project()
    if command == "matrix":
        from kernlane._cli.noxfile import read_lanes
        from kernlane._commands.matrix import matrix

        return matrix(read_lanes(project.root), options.tag)
    if command == "build":
        from kernlane._commands.build import build

        return build(project, coverage=options.coverage)
    if command == "init":
        from kernlane._commands.init.steps import init

        return init(project, options.source, dry_run=options.dry_run)
    if command == "doctor":
        from kernlane._commands.doctor.steps import doctor

        return doctor(project, options.devices)
    if command == "check":
        from kernlane._commands.check import check

        return check(project)
    if command == "status":
        from kernlane._commands.status import status

        return status(project, options.devices)
    if command == "merge":
        from kernlane._commands.merge.coverage import CoverageOptions
        from kernlane._commands.merge.steps import merge

        wanted = CoverageOptions(options.coverage, options.fail_under, options.patch, options.fail_under_patch)
        return merge(project, options.folders, options.out, wanted, options.base_kernels, options.require_kernels)
    from kernlane._commands.clean import clean

    return clean(project, history=options.history)
