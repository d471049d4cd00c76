"""The one virtual environment that all lanes share, so that torch is installed once."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernlane._config.settings import EnvironmentSettings, Project
from kernlane._model.errors import MissingError
from kernlane._os.files import locked, remove
from kernlane._os.signals import call
from kernlane._util.text import say

_INCLUDE = re.compile(r"^\s*(?:-r|-c|--requirement|--constraint)[ =]*(\S.*?)\s*(?:\s#.*)?$", re.MULTILINE)


def shared_python(project: Project, *, refresh: bool = True) -> Path:
    """The environment's Python, once it has what the settings require. If that is nothing, this Python."""
    if not (requirements := [*project.settings.requirements, *_own_requirements(project)]):
        return Path(sys.executable)
    folder = project.root / ".nox" / "kernlane"
    python, stamp = folder / "bin" / "python", folder / "kernlane-requirements.json"
    folder.parent.mkdir(exist_ok=True)
    with locked(folder.parent, waiting=f"waiting for another lane to set up {folder}"):
        place, wanted = str(folder), _fingerprint(project)
        had = json.loads(stamp.read_text()) if stamp.exists() and python.exists() else {}
        if had.get("place") != place:  # An environment can't be moved.
            _create(folder)
            stamp.write_text(json.dumps(had := {"place": place}))
        if had.get("requirements") != wanted and (refresh or "requirements" not in had):
            _install(project, python, requirements)
            if project.settings.environment.project and (more := _asked_by_the_backend(project, python)):
                _install(project, python, more)
            stamp.write_text(json.dumps({"place": place, "requirements": wanted}))
    return python


def _own_requirements(project: Project) -> list[str]:
    if project.settings.environment == EnvironmentSettings():
        return []
    try:
        from kernlane._config.requirements import own_requirements  # A bare Invoke lacks what this imports.
    except ModuleNotFoundError as error:
        raise MissingError(
            f"reading tool.kernlane.environment needs the module {error.name!r}. "
            f"Run `{sys.executable} -m pip install packaging dependency-groups`."
        ) from error
    return own_requirements(project)


def _create(folder: Path) -> None:
    say(f"creating the environment {folder}")
    remove(folder)
    folder.mkdir()
    (folder / ".gitignore").write_text("*\n")  # Or else --changed would see thousands of unknown files.
    # From the base interpreter: an environment made from inside another would depend on that one.
    base = getattr(sys, "_base_executable", sys.executable)
    if call([base, "-m", "venv", str(folder)]):
        raise MissingError(f"`{base} -m venv` failed. On Debian or Ubuntu, install python3-venv.")


def _install(project: Project, python: Path, requirements: Sequence[str]) -> None:
    say(f"installing {shlex.join(requirements)}")
    if call([str(python), "-m", "pip", "install", "--quiet", *requirements], project.root):
        raise MissingError(
            "pip could not install tool.kernlane.requirements; its message is above. "
            "On a host with no network, use the current environment instead: `nox --no-venv -s LANE`."
        )


def _asked_by_the_backend(project: Project, python: Path) -> list[str]:
    """scikit-build-core works some of its requirements out, such as setuptools-scm for a dynamic version."""
    if not project.uses_scikit_build:
        return []
    ask = "import json, scikit_build_core.build as backend; print(json.dumps(backend.get_requires_for_build_wheel()))"
    env = {**os.environ, "PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)])}
    asked = subprocess.run([python, "-I", "-c", ask], cwd=project.root, env=env, capture_output=True, text=True)
    if asked.returncode:
        raise MissingError(f"scikit-build-core could not say what the build requires:\n{asked.stderr.strip()}")
    return list(json.loads(asked.stdout.splitlines()[-1]))


def _fingerprint(project: Project) -> str:
    """Covers the arguments, the files that they name, and the dependencies that the project declares."""
    arguments = project.settings.requirements
    declared = [project.pyproject.get(table) for table in ("project", "build-system", "dependency-groups")]
    digest = hashlib.sha256(repr([arguments, project.settings.environment, declared]).encode())
    named = (re.sub(r"^(-r|-c|--requirement=|--constraint=)", "", argument) for argument in arguments)
    for file in _with_includes([project.root / name for name in named], set()):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _with_includes(paths: Sequence[Path], seen: set[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_file() and path.resolve() not in seen:
            seen.add(path.resolve())
            yield path
            included = _INCLUDE.findall(path.read_text(errors="replace")) if path.suffix != ".whl" else []
            yield from _with_includes([path.parent / name for name in included], seen)
