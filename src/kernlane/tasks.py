"""Invoke tasks. In ``tasks.py``, write ``from kernlane.tasks import namespace``."""

import importlib.metadata
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import task

from kernlane._cli.invocation import call_kernlane, flags
from kernlane._cli.lane_venv import shared_python
from kernlane._cli.noxfile import read_lanes
from kernlane._cli.parser import parser_for, split_at_dashes
from kernlane._cli.request_task import request_task
from kernlane._config.lanes import folder_name
from kernlane._config.settings import Project, load_project
from kernlane._model.errors import ExitCode, KernlaneError, UsageError
from kernlane._model.request import BenchRequest, RunRequest
from kernlane._util.text import say

__all__ = ["beside", "namespace"]


@task(help={"coverage": "Build the instrumented flavour."})
def build(_context: Context, coverage: bool = False) -> None:
    """Build the project."""
    _call(lambda _project: ["build", *flags({"coverage": coverage})])


@request_task(RunRequest)
def test(options: Mapping[str, Any]) -> None:
    """Run the tests, with the flags of `kernlane run`. Arguments after `--` go to pytest."""
    _call(lambda _project: ["run", *options["paths"], *flags({**options, "paths": None}), *_for_pytest()])


@request_task(RunRequest, without=["paths"])
def device_test(options: Mapping[str, Any]) -> None:
    """Run the examples, with the flags of `kernlane run`. Arguments after `--` go to pytest."""

    def args(project: Project) -> list[str]:
        examples = os.path.relpath(project.root / project.settings.examples)
        if not os.access(examples, os.F_OK):
            say(f"there is no folder {examples}. Use `inv test` for the tests, or set tool.kernlane.examples")
        shard = parser_for("run").parse(flags({"shard": options["shard"] or None})).shard
        out = options["out"] or os.path.relpath(project.state / "out" / folder_name("device-test", shard))
        return ["run", examples, *flags({**options, "out": out}), *_for_pytest()]

    _call(args)


@task(
    iterable=["lanes"],
    help={
        "lanes": "Lanes or --out folders, as a,b or repeated. By default, every lane that has coverage.",
        "out": "Where the merged reports go.",
        "fail_under": "Exit 12 if a smaller percentage of lines is covered.",
        "patch": "List the lines changed since this commit that no test covered.",
        "fail_under_patch": "Exit 12 if a smaller percentage of those lines is covered.",
    },
)
def coverage(
    _context: Context,
    lanes: list[str],
    out: str | None = None,
    fail_under: str | None = None,
    patch: str | None = None,
    fail_under_patch: str | None = None,
) -> None:
    """Combine the results and coverage of several lanes."""

    def args(project: Project) -> list[str]:
        outputs = project.state / "out"
        merged = Path(out or outputs / "combined").resolve()
        names = [name.strip() for entry in lanes for name in entry.split(",")]
        folders = [folder for name in names for folder in _folders_named(project, name)]
        folders = folders or sorted(
            {found.parents[1] for found in outputs.glob("*/coverage/lcov.info")} - {merged, outputs / "combined"}
        )
        if not folders:
            raise UsageError(f"no lane in {outputs} has coverage. Run one with --coverage first.")
        options = {"out": os.path.relpath(merged), "coverage": True, "fail_under": fail_under}
        options |= {"patch": patch, "fail_under_patch": fail_under_patch}
        return ["merge", *map(os.path.relpath, folders), *flags(options)]

    _call(args)


@task(iterable=["folders"], auto_shortflags=False, help={"folders": "The runs' --out folders, as a,b or repeated."})
def merge(
    _context: Context,
    folders: list[str],
    out: str | None = None,
    fail_under: str | None = None,
    patch: str | None = None,
    fail_under_patch: str | None = None,
) -> None:
    """Join the results, history and coverage of several runs or shards. The folders may also follow `--`."""
    named = [*(name for entry in folders for name in entry.split(",")), *split_at_dashes(sys.argv)[1]]

    def args(project: Project) -> list[str]:
        merged = out or os.path.relpath(project.state / "out" / "merged")
        options = {"out": merged, "fail_under": fail_under, "patch": patch, "fail_under_patch": fail_under_patch}
        return ["merge", *named, *flags(options)]

    _call(args)


@task(auto_shortflags=False, help={"results": "A lane's results.json.", "dry_run": "Only show the command."})
def repro(_context: Context, results: str, dry_run: bool = False) -> None:
    """Repeat the run that wrote a results file."""
    _call(lambda _project: ["repro", results, *flags({"dry_run": dry_run})])


@request_task(BenchRequest)
def bench(options: Mapping[str, Any]) -> None:
    """Compare the kernels' speed with another revision's, with the flags of `kernlane bench`."""
    _call(lambda _project: ["bench", *options["paths"], *flags({**options, "paths": None}), *_for_pytest()])


@task
def check(_context: Context) -> None:
    """Check that every example is run, and that the manifest is true."""
    _call(lambda _project: ["check"])


@task(help={"history": "Also delete the history of times and memory."}, auto_shortflags=False)
def clean(_context: Context, history: bool = False) -> None:
    """Delete builds and reports."""
    _call(lambda _project: ["clean", *flags({"history": history})])


@task(auto_shortflags=False)
def lease(
    _context: Context,
    devices: str | None = None,
    memory: str | None = None,
    count: str | None = None,
    exclusive: bool = False,
) -> None:
    """Run the command after `--` under a lease, with the flags of `kernlane lease`."""
    options = {"devices": devices, "memory": memory, "count": count, "exclusive": exclusive}
    _call(lambda _project: ["lease", *flags(options), "--", *split_at_dashes(sys.argv)[1]])


@task(help={"devices": "Which devices, as for `kernlane run`."})
def devices(_context: Context, devices: str | None = None) -> None:
    """Show who holds the devices, and who waits."""
    _call(lambda _project: ["status", *flags({"devices": devices})])


def beside(module: Mapping[str, object]) -> Collection:
    """The tasks of a ``tasks.py``, given its ``globals()``, and Kernlane's under ``kernlane.``. Assign it to ``ns``."""
    own = ModuleType("tasks")
    vars(own).update(module)
    collection = Collection.from_module(own)
    collection.add_collection(namespace, "kernlane")
    return collection


def _folders_named(project: Project, name: str) -> list[Path]:
    """A lane that varies has a folder for each of its sessions. Those that have run are taken."""
    if "/" in name:
        return [Path(name)]
    folder = project.state / "out" / name
    lanes = _lanes(project.root) if find_spec("nox") and (project.root / "noxfile.py").is_file() else []
    varied = (folder.with_name(lane.name + lane.suffix) for lane in lanes if name in (lane.name, lane.name_with_python))
    return list(filter(Path.is_dir, varied)) or [folder]


_lanes = cache(read_lanes)  # Nox warns if a noxfile defines its sessions twice.


def _for_pytest() -> list[str]:
    """Invoke's own remainder is one string, which has lost the quoting of ``-k "a and b"``."""
    pytest_args = split_at_dashes(sys.argv)[1]
    return ["--", *pytest_args] if pytest_args else []


def _call(make_args: Callable[[Project], Sequence[str]]) -> None:
    try:
        project = load_project(Path.cwd())
        args = make_args(project)
        code = call_kernlane(_python(project), args, Path.cwd())
    except KernlaneError as error:
        raise Exit(f"kernlane: error: {error}", code=error.exit_code) from error
    except KeyboardInterrupt:
        code = ExitCode.INTERRUPTED
    if code:
        raise Exit(code=int(code))


def _python(project: Project) -> Path:
    """Invoke's own Python if Kernlane is installed in it, and otherwise that of the lanes."""
    installed = any(importlib.metadata.distributions(name="kernlane"))
    return Path(sys.executable) if installed else shared_python(project)


namespace = Collection(build, test, device_test, bench, coverage, merge, repro, check, clean, lease, devices)
