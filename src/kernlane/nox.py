"""Lanes for ``noxfile.py``. A lane is a named list of ``kernlane run`` flags."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import nox

from kernlane._cli import nox_internals
from kernlane._cli.invocation import call_kernlane, flags
from kernlane._cli.lane_venv import shared_python
from kernlane._cli.parser import parser_for, split_at_dashes
from kernlane._config import state_folder
from kernlane._config.lanes import ATTRIBUTE, DEFAULT_RUNNER, Lane, folder_name
from kernlane._config.settings import load_project
from kernlane._model.errors import ExitCode, KernlaneError, UsageError

__all__ = ["bench_lane", "lane", "use_environment"]


def lane(
    name: str,
    *,
    paths: Sequence[str] = (),
    pytest_args: Sequence[str] = (),
    tags: Sequence[str] = (),
    runs_on: str | Sequence[str] = DEFAULT_RUNNER,
    shards: int = 1,
    default: bool = True,
    **options: object,
) -> None:
    """Define a Nox session that calls ``kernlane run``.

    Each other keyword is a flag: ``time_limit=600`` is ``--time-limit 600``. What follows ``--`` on Nox's command
    line is added, and wins; paths given there replace the lane's. A lane is the same in CI and on a laptop, so one
    that states no ``size`` has ``"full"``.

    `runs_on` and `shards` are for ``kernlane matrix`` and ``kernlane slurm``. Without `default`, a bare ``nox`` leaves
    the lane out.
    """
    if type(shards) is not int or shards < 1:
        raise UsageError(f"lane {name!r} in the noxfile: shards is {shards!r}, but must be a whole number from 1 up.")
    options = {**options, "size": options.get("size") or "full"}
    command = _Command("run", name, paths, options, pytest_args)
    args = (*map(str, paths), *command.flags(), "--", *pytest_args)
    command.register(Lane(name, args, _labels(runs_on), shards), tags, default)


def bench_lane(
    name: str = "perf",
    *,
    paths: Sequence[str] = (),
    base: str = "main",
    pytest_args: Sequence[str] = (),
    tags: Sequence[str] = ("perf",),
    runs_on: str | Sequence[str] = DEFAULT_RUNNER,
    **options: object,
) -> None:
    """Define a Nox session that calls ``kernlane bench``, as `lane` does for ``run``. A bare ``nox`` leaves it out."""
    command = _Command("bench", name, paths, {"base": base, **options}, pytest_args)
    command.register(Lane(name, runs_on=_labels(runs_on)), tags, default=False)


def use_environment(session: nox.Session) -> Path:
    """Put the lanes' shared environment on the ``PATH`` of a ``venv_backend="none"`` session, and give its Python.

    Under ``nox --no-venv`` that is the environment that runs Nox, and nothing is installed.
    """
    try:
        project = load_project(Path.cwd())
        given = nox_internals.command_line(session)
        python = Path(sys.executable) if given.no_venv else shared_python(project, refresh=not given.no_install)
        nox_internals.look_for_programs_in(session, python.parent)
    except KernlaneError as error:
        session.error(f"exit code {error.exit_code:d}: {error}")
    session.env["PATH"] = os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)])
    return python


@dataclass(frozen=True)
class _Command:
    verb: str
    lane: str
    paths: Sequence[str]
    options: Mapping[str, object]
    pytest_args: Sequence[str]

    def flags(self, shard: tuple[int, int] | None = None) -> list[str]:
        state = state_folder.state_elsewhere(Path.cwd().resolve(), os.environ) or state_folder.NAME
        out = str(self.options.get("out", f"{state}/out/{self.lane}"))
        return flags({**self.options, "out": folder_name(out, shard)})

    def register(self, about: Lane, tags: Sequence[str], default: bool) -> None:
        def run(session: nox.Session) -> None:
            self._call(session)

        run.__doc__ = " ".join(["kernlane", self.verb, *map(str, self.paths), *flags(self.options)])
        setattr(run, ATTRIBUTE, about)
        nox.session(name=self.lane, tags=list(tags), default=default, venv_backend="none")(run)

    def _call(self, session: nox.Session) -> None:
        try:
            args = self._args(*split_at_dashes(session.posargs))
        except UsageError as error:
            session.error(f"exit code {error.exit_code:d}: {error}")
        python = use_environment(session)
        if nox_internals.command_line(session).install_only:
            return
        if code := call_kernlane(python, args, Path.cwd()):
            meaning = next((known.name.lower().replace("_", " ") for known in ExitCode if known == code), "failed")
            session.error(f"exit code {code}: {meaning}")

    def _args(self, added: Sequence[str], more_pytest_args: Sequence[str]) -> list[str]:
        self._check()
        given = parser_for(self.verb).parse([*self.flags(), *added])
        args = [self.verb, *(() if given.paths else self.paths), *self.flags(getattr(given, "shard", None)), *added]
        for_pytest = [*self.pytest_args, *more_pytest_args]
        return [*args, "--", *for_pytest] if for_pytest else args

    def _check(self) -> None:
        try:
            for keyword, value in {"paths": self.paths, "pytest_args": self.pytest_args}.items():
                if isinstance(value, str):
                    raise UsageError(f"{keyword} is {value!r}, but must be a list. Write {value.split()!r}.")
            parser_for(self.verb).parse(self.flags())
        except UsageError as error:
            raise UsageError(f"lane {self.lane!r} in the noxfile: {error}") from error


def _labels(runs_on: str | Sequence[str]) -> tuple[str, ...]:
    return (runs_on,) if isinstance(runs_on, str) else tuple(runs_on)
