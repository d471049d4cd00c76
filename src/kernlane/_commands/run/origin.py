"""What a run records of itself, so that it can be repeated elsewhere. It takes nothing from the environment."""

import importlib.metadata
import os
import platform
import shlex
from dataclasses import fields
from pathlib import Path
from typing import Any

from kernlane import __version__
from kernlane._jits.libraries import JITS
from kernlane._model.request import RunRequest
from kernlane._model.results import Origin, Verdict
from kernlane._os import git

_PACKAGES = ("pytest", *(jit.name for jit in JITS), "numpy")


def describe_origin(root: Path, request: RunRequest, model: str = "") -> Origin:
    commit = git.head(root)
    flags = {field.name: _plain(getattr(request, field.name)) for field in fields(request) if field.name != "out"}
    flags["paths"] = [_from_the_root(root, path) for path in request.paths]
    return Origin(commit, git.digest_of_edits(root) if commit else "", versions(), model, flags)


def versions() -> dict[str, str]:
    installed = {
        name: each.version for name in _PACKAGES for each in [*importlib.metadata.distributions(name=name)][:1]
    }
    return {"python": platform.python_version(), "kernlane": __version__, **installed}


def command_for(test: Verdict, request: RunRequest, rootdir: Path) -> str:
    """One line that runs `test` alone as this run did, from the same folder."""
    default, (file, colons, names) = RunRequest(), test.id.partition("::")
    path = os.path.relpath(rootdir / file) + colons + names
    words = ["kernlane", "run", f"./{path}" if path.startswith(("-", "@")) else path]
    words += ["--size", str(request.size), "--seed", str(request.seed).lower()]
    words += ["--compile-only", test.target] if request.compile_only and test.target else []
    for name in ("devices", "timeout", "rounds", "manual", "skip_golden"):
        if (value := getattr(request, name)) != getattr(default, name):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join([*words, *(["--", *request.pytest_args] if request.pytest_args else [])])


def _from_the_root(root: Path, argument: str) -> str:
    path, colons, names = argument.partition("::")
    return os.path.relpath(Path(path).resolve(), root) + colons + names


def _plain(value: object) -> Any:
    if isinstance(value, tuple):
        return list(map(str, value))
    return value if isinstance(value, bool | int | float | None) else str(value)
