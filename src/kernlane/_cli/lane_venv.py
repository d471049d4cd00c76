"""The lanes' virtual environments. Lanes with the same Python and requirements share one, and so one copy of torch."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from kernlane._cli import installers, interpreters
from kernlane._cli.backend_requirements import asked_by_the_backend
from kernlane._cli.interpreters import Interpreter
from kernlane._commands.init import source
from kernlane._config.declared import declared_by, uses_setuptools
from kernlane._config.pip_arguments import items_of, walk
from kernlane._config.settings import EnvironmentSettings, Project
from kernlane._config.variants import SHARED_ENVIRONMENT, Variant, digest
from kernlane._model.errors import MissingError
from kernlane._os.files import locked, remove, write_atomically
from kernlane._util.text import say


def shared_python(
    project: Project, base: Interpreter | None = None, added: Sequence[str] = (), *, refresh: bool = True
) -> Path:
    """The environment's Python, once it has what the settings require, and what the lane has `added`.

    If that is nothing, on this Python, there is no environment. Without `base`, any Python will do: an environment
    keeps the one that it has, so that a task does not undo what Nox has set up.
    """
    general = [*project.settings.requirements, *_own_requirements(project)]
    folder = project.root / ".nox" / folder_for(base or interpreters.current(), added)
    if not general and folder.name == SHARED_ENVIRONMENT:
        return Path(sys.executable)
    python, stamp = folder / "bin" / "python", folder / "kernlane-requirements.json"
    folder.parent.mkdir(exist_ok=True)
    if not (ignored := folder.with_name(".gitignore")).exists():  # For the lock's file.
        write_atomically(ignored, "*\n")
    with locked(folder.parent, waiting=f"waiting for another lane to set up {folder}"):
        had = json.loads(stamp.read_text()) if stamp.exists() else {}
        if not _is_usable(folder, had, base):
            had = _create(project, folder, base or interpreters.current())
            write_atomically(stamp, json.dumps(had))
        wanted = _fingerprint(project, [*general, *added])
        if had.get("requirements") != wanted and (refresh or "requirements" not in had):
            _install(project, folder, general, added)
            write_atomically(stamp, json.dumps({**had, "requirements": wanted}))
    return python


def current_python(project: Project, variant: Variant) -> Path:
    """For ``--no-venv``, where this Python must be what the session says that it is."""
    from kernlane._config.pins import unmet  # A bare Invoke lacks what this imports.

    if variant.python and not interpreters.is_current(variant.python):
        running = interpreters.current()
        raise MissingError(
            f"the session is for Python {variant.python}, but --no-venv uses the one that runs Nox, which is "
            f"{running.version}. Drop --no-venv, or add --force-python {running.short_name}."
        )
    if lacking := list(unmet(variant.requirements, project.root)):
        raise MissingError(
            f"--no-venv installs nothing, and in {sys.executable}, {'; '.join(lacking)}. "
            "Drop --no-venv, or install the lane's requirements."
        )
    return Path(sys.executable)


def folder_for(base: Interpreter, added: Sequence[str]) -> str:
    is_current = base.identity == interpreters.current().identity
    if is_current and not added:
        return SHARED_ENVIRONMENT
    details = [*([base.prefix] if base.is_pinned and not is_current else []), *added]
    return "-".join([SHARED_ENVIRONMENT, base.short_name, *([digest(details)] if details else [])])


def _is_usable(folder: Path, stamp: dict[str, str], base: Interpreter | None) -> bool:
    if stamp.get("place") != str(folder):  # An environment can't be moved.
        return False
    if not (now := interpreters.describe(folder / "bin" / "python")):
        return False
    # An earlier release did not record the interpreter.
    return stamp.get("python", now.identity) == now.identity == (base or now).identity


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


def _create(project: Project, folder: Path, base: Interpreter) -> dict[str, str]:
    """Returns its stamp."""
    say(f"creating the environment {folder} with Python {base.version}")
    remove(folder)
    try:
        # An isolated build gets the newest setuptools that it admits, and an old one here would satisfy the installer.
        builds_with_it = project.settings.environment.project and uses_setuptools(project)
        installers.create(folder, base.executable, with_setuptools=not builds_with_it)
    finally:
        if folder.is_dir():
            (folder / ".gitignore").write_text("*\n")  # Or else --changed would see thousands of unknown files.
    return {"place": str(folder), "python": base.identity}


def _install(project: Project, folder: Path, general: Sequence[str], added: Sequence[str]) -> None:
    """Each call of the installer has all the requirements, so that none can quietly undo another."""
    python = folder / "bin" / "python"
    arguments = _combined(project, folder, general, added) if added else list(general)
    if arguments:
        installers.install(python, arguments, project.root)
    more = []
    if project.settings.environment.project:
        more += asked_by_the_backend(project, python)
        if not declared_by(project).is_complete:
            say("setup.py computes some of its requirements. If one is missing, add it to tool.kernlane.requirements.")
    if not project.settings.requirements and folder.name != SHARED_ENVIRONMENT and not _can_run_kernlane(python):
        more.append(_this_kernlane())
    if more:
        installers.install(python, [*arguments, *more], project.root)


def _combined(project: Project, folder: Path, general: Sequence[str], added: Sequence[str]) -> list[str]:
    from kernlane._config.pins import combine  # A bare Invoke lacks what this imports.

    combined = combine(general, added, project.root, folder)
    for path, text in combined.files.items():
        path.write_text(text, encoding="utf-8")
    for loser, winner in dict.fromkeys(combined.replaced):
        say(f"the lane's {winner} replaces the project's {loser}")
    return combined.arguments


def _can_run_kernlane(python: Path) -> bool:
    return not subprocess.run(
        [python, "-c", "import kernlane, msgspec, psutil, pytest"], capture_output=True
    ).returncode


def _this_kernlane() -> str:
    try:
        return source.requirement()
    except MissingError as error:
        raise MissingError(
            "a lane with a Python or requirements of its own has an environment of its own, which needs Kernlane. "
            "Add that to tool.kernlane.requirements."
        ) from error


def _fingerprint(project: Project, arguments: Sequence[str]) -> str:
    """Covers the arguments, the files that they name, and where the project declares its dependencies."""
    declared = [project.pyproject.get(table) for table in ("project", "build-system", "dependency-groups")]
    found = hashlib.sha256(repr([arguments, project.settings.environment, declared]).encode())
    items = walk(items_of(arguments), project.root)
    named = [(folder if item.option else project.root) / item.value for item, folder in items]
    # Path.is_file would raise for a requirement that is too long to be a file's name.
    for file in filter(os.path.isfile, [*named, project.root / "setup.py", project.root / "setup.cfg"]):
        found.update(file.read_bytes())
    return found.hexdigest()
