"""What the backends that build through a project's ``[build-system]`` have in common."""

import importlib.metadata
import importlib.util
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from kernlane._build.backends.backend import PREFIX
from kernlane._config.settings import Project
from kernlane._model.errors import MissingError
from kernlane._os import host


def declared_backend(project: Project) -> str:
    """Its module. PEP 517 makes setuptools the default."""
    return str(project.pyproject.get("build-system", {}).get("build-backend", "setuptools")).partition(":")[0]


def require_modules(*names: str) -> None:
    if missing := [name for name in names if not importlib.util.find_spec(name.partition(".")[0])]:
        raise MissingError(
            f"building this project needs {' and '.join(missing)} in {sys.executable}. "
            "Install that and the build-system.requires of pyproject.toml there, or pass --no-build."
        )


def pip_command(source: Path, destination: Path, settings: Mapping[str, str]) -> list[str]:
    """Without isolation, since the tests must load the very torch that the extension was compiled against."""
    return [
        *(sys.executable, "-m", "pip", "install", "--verbose", "--disable-pip-version-check", "--no-index"),
        *("--no-build-isolation", "--no-deps", "--no-compile", "--target", str(destination / PREFIX)),
        *(f"--config-settings={name}={value}" for name, value in settings.items()),
        str(source),
    ]


def missing_requirements(project: Project) -> list[str]:
    """Of ``build-system.requires``. A program such as CMake may come from the system instead."""
    from packaging.requirements import InvalidRequirement, Requirement  # It would delay the start of every run.

    missing = []
    for entry in project.pyproject.get("build-system", {}).get("requires", ["setuptools"]):
        try:
            wanted = Requirement(entry)
        except InvalidRequirement:
            missing.append(str(entry))
            continue
        is_needed = wanted.name != "wheel" and (not wanted.marker or wanted.marker.evaluate())
        is_there = any(importlib.metadata.distributions(name=wanted.name))
        if is_needed and not is_there and not shutil.which(wanted.name, path=host.search_path()):
            missing.append(wanted.name)
    return missing
