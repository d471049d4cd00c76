"""What a run records of itself, so that it can be repeated elsewhere. It takes nothing from the environment."""

import importlib.metadata
import os
import platform
import shlex
from itertools import chain
from pathlib import Path
from typing import Any

from kernlane import __version__
from kernlane._jits.libraries import JITS
from kernlane._model.flags import Trait, flags_of
from kernlane._model.request import RunRequest, restate
from kernlane._model.results import Origin, Verdict
from kernlane._os import git

_PACKAGES = ("pytest", *(jit.name for jit in JITS), "numpy")


def describe_origin(root: Path, request: RunRequest, model: str = "") -> Origin:
    commit = git.head(root)
    unrecorded = {flag.name for flag in flags_of(request, Trait.UNRECORDED)}
    flags = {name: _plain(value) for name, value in vars(request).items() if name not in unrecorded}
    flags["paths"] = [_from_the_root(root, path) for path in request.paths]
    return Origin(commit, git.digest_of_edits(root) if commit else "", versions(), model, flags)


def versions() -> dict[str, str]:
    installed = {
        name: each.version for name in _PACKAGES for each in [*importlib.metadata.distributions(name=name)][:1]
    }
    return {"python": platform.python_version(), "kernlane": __version__, **installed}


def command_for(test: Verdict, request: RunRequest, rootdir: Path) -> str:
    """One line that runs `test` alone as this run did, from the same folder."""
    file, colons, names = test.id.partition("::")
    path = os.path.relpath(rootdir / file) + colons + names
    fields = {**vars(request), "compile_only": test.target if request.compile_only else None}
    words = ["kernlane", "run", f"./{path}" if path.startswith(("-", "@")) else path]
    words += chain.from_iterable(restate(fields, Trait.IN_COMMAND))
    return shlex.join([*words, *(["--", *request.pytest_args] if request.pytest_args else [])])


def _from_the_root(root: Path, argument: str) -> str:
    path, colons, names = argument.partition("::")
    return os.path.relpath(Path(path).resolve(), root) + colons + names


def _plain(value: object) -> Any:
    if isinstance(value, tuple):
        return list(map(str, value))
    return value if isinstance(value, bool | int | float | None) else str(value)
