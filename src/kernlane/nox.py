"""Lanes for ``noxfile.py``. A lane is a named list of ``kernlane run`` flags."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import nox

from kernlane._cli import interpreters, nox_internals
from kernlane._cli.invocation import assignments, call_kernlane, flags
from kernlane._cli.lane_venv import current_python, shared_python
from kernlane._cli.parser import parser_for, split_at_dashes
from kernlane._config import state_folder
from kernlane._config.lanes import ATTRIBUTE, DEFAULT_RUNNER, Lane, folder_name
from kernlane._config.settings import load_project
from kernlane._config.variants import Variant, Variants, variants_of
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
    python: str | Sequence[str] | None = None,
    env: Mapping[str, str | Sequence[str | None] | None] | None = None,
    requirements: Sequence[str] | Sequence[Sequence[str]] = (),
    **options: object,
) -> None:
    """Define a Nox session that calls ``kernlane run``.

    Each other keyword is a flag: ``time_limit=600`` is ``--time-limit 600``. What follows ``--`` on Nox's command
    line is added, and wins; paths given there replace the lane's. A lane is the same in CI and on a laptop, so one
    that states no ``size`` has ``"full"``.

    `runs_on` and `shards` are for ``kernlane matrix`` and ``kernlane slurm``. Without `default`, a bare ``nox`` leaves
    the lane out.

    `env` has variables for the command, and `requirements` has more arguments for ``pip install``. There is a session
    for each combination of a `python`, a value from each list in `env`, and a list from a list of `requirements`.
    """
    with _errors_name(name):
        if type(shards) is not int or shards < 1:
            raise UsageError(f"shards is {shards!r}, but must be a whole number from 1 up.")
        variants = variants_of(python, env, requirements)
    options = {**options, "size": options.get("size") or "full"}
    about = Lane(name, runs_on=_labels(runs_on), shards=shards)
    _Command("run", about, variants, paths, options, pytest_args).register(tags, default)


def bench_lane(
    name: str = "perf",
    *,
    paths: Sequence[str] = (),
    base: str = "main",
    pytest_args: Sequence[str] = (),
    tags: Sequence[str] = ("perf",),
    runs_on: str | Sequence[str] = DEFAULT_RUNNER,
    python: str | Sequence[str] | None = None,
    env: Mapping[str, str | Sequence[str | None] | None] | None = None,
    requirements: Sequence[str] | Sequence[Sequence[str]] = (),
    **options: object,
) -> None:
    """Define a Nox session that calls ``kernlane bench``, as `lane` does for ``run``. A bare ``nox`` leaves it out."""
    with _errors_name(name):
        variants = variants_of(python, env, requirements)
    about = Lane(name, runs_on=_labels(runs_on))
    _Command("bench", about, variants, paths, {"base": base, **options}, pytest_args).register(tags, default=False)


def use_environment(session: nox.Session) -> Path:
    """Put the lanes' shared environment on the ``PATH`` of a ``venv_backend="none"`` session, and give its Python.

    A session that names a Python gets the lanes' environment for that one. Under ``nox --no-venv`` it is the
    environment that runs Nox, and nothing is installed.
    """
    with _errors_end(session):
        python = _python_for(session, Variant(nox_internals.python_of(session)))
        nox_internals.look_for_programs_in(session, python.parent)
    session.env["PATH"] = os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)])
    return python


def _python_for(session: nox.Session, variant: Variant) -> Path:
    project, given = load_project(Path.cwd()), nox_internals.command_line(session)
    if given.no_venv:
        return current_python(project, variant)
    try:
        base = interpreters.find(variant.python, given.download_python) if variant.python else interpreters.current()
    except interpreters.NotFound as error:
        raise nox_internals.missing_python(error.description) from error
    return shared_python(project, base, variant.requirements, refresh=not given.no_install)


@contextmanager
def _errors_end(session: nox.Session) -> Iterator[None]:
    try:
        yield
    except KernlaneError as error:
        session.error(f"exit code {error.exit_code:d}: {error}")


@contextmanager
def _errors_name(lane: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"lane {lane!r} in the noxfile: {error}") from None


@dataclass(frozen=True)
class _Command:
    verb: str
    lane: Lane
    variants: Variants
    paths: Sequence[str]
    options: Mapping[str, object]
    pytest_args: Sequence[str]

    def register(self, tags: Sequence[str], default: bool) -> None:
        cases, python = self.variants.for_each_python, self.variants.python

        def run(session: nox.Session, variant: int = 0) -> None:
            self._call(session, cases[variant])

        shared = {name: value for name, value in cases[0].env if (name, value) not in cases[0].choices}
        command = ["kernlane", self.verb, *map(str, self.paths), *flags(self.options)]
        run.__doc__ = " ".join([*assignments(shared), *command])
        setattr(run, ATTRIBUTE, [self._described(variant) for variant in self.variants.every()])
        if cases[0].label:
            nox.parametrize("variant", [nox.param(index, id=case.label) for index, case in enumerate(cases)])(run)
        define = nox.session(name=self.lane.name, python=python, tags=list(tags), default=default, venv_backend="none")
        function = define(run)
        if self.variants.names_python:
            nox_internals.keep_pythons(function)

    def _described(self, variant: Variant) -> Lane:
        lane = replace(self.lane, variant=variant, names_python=self.variants.names_python)
        args = (*map(str, self.paths), *self._flags(lane.suffix), "--", *self.pytest_args)
        return replace(lane, args=args) if self.verb == "run" else lane

    def _flags(self, suffix: str = "", shard: tuple[int, int] | None = None) -> list[str]:
        state = state_folder.state_elsewhere(Path.cwd().resolve(), os.environ) or state_folder.NAME
        out = str(self.options.get("out", f"{state}/out/{self.lane.name}"))
        return flags({**self.options, "out": folder_name(out.rstrip("/") + suffix if suffix else out, shard)})

    def _call(self, session: nox.Session, case: Variant) -> None:
        with _errors_end(session):
            named = nox_internals.python_of(session, must_have_one=bool(self.variants.python))
            variant = replace(case, python=named)
            # Nox's command line can add Pythons, and then puts them in the names of any lane's sessions.
            suffix = variant.suffix(with_python=session.name.startswith(f"{self.lane.name}-{named}"))
            args = self._args(suffix, *split_at_dashes(session.posargs))
            python = _python_for(session, variant)
        if nox_internals.command_line(session).install_only:
            return
        if code := call_kernlane(python, args, Path.cwd(), variant.variables):
            meaning = next((known.name.lower().replace("_", " ") for known in ExitCode if known == code), "failed")
            session.error(f"exit code {code}: {meaning}")

    def _args(self, suffix: str, added: Sequence[str], more_pytest_args: Sequence[str]) -> list[str]:
        self._check()
        given = parser_for(self.verb).parse([*self._flags(), *added])
        ours = self._flags(suffix, getattr(given, "shard", None))
        args = [self.verb, *(() if given.paths else self.paths), *ours, *added]
        for_pytest = [*self.pytest_args, *more_pytest_args]
        return [*args, "--", *for_pytest] if for_pytest else args

    def _check(self) -> None:
        with _errors_name(self.lane.name):
            for keyword, value in {"paths": self.paths, "pytest_args": self.pytest_args}.items():
                if isinstance(value, str):
                    raise UsageError(f"{keyword} is {value!r}, but must be a list. Write {value.split()!r}.")
            parser_for(self.verb).parse(self._flags())


def _labels(runs_on: str | Sequence[str]) -> tuple[str, ...]:
    return (runs_on,) if isinstance(runs_on, str) else tuple(runs_on)
