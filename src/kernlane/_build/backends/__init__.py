"""What differs between build systems. To add one, subclass `Backend` in a new file and list it in `_BACKENDS`."""

from kernlane._build.backends.backend import Backend
from kernlane._build.backends.cmake import CMakeBackend
from kernlane._build.backends.command import CommandBackend
from kernlane._build.backends.meson import MesonBackend
from kernlane._build.backends.pep517 import Pep517Backend
from kernlane._build.backends.scikit_build import ScikitBuildBackend
from kernlane._build.backends.setuptools import SetuptoolsBackend
from kernlane._config.settings import Project
from kernlane._model.errors import UsageError

_BACKENDS: tuple[type[Backend], ...] = (
    ScikitBuildBackend,
    MesonBackend,
    SetuptoolsBackend,
    Pep517Backend,
    CMakeBackend,
    CommandBackend,
)
"""The first that applies builds the project."""


def backend_for(project: Project) -> Backend | None:
    """``None`` if there is nothing to build."""
    settings = project.settings.build
    if settings.backend == "command" and not settings.command:
        raise UsageError('tool.kernlane.build.backend is "command". Name that too, as in command = ["make", "-j"].')
    if settings.backend == "none":
        return None
    if settings.backend == "command" or (settings.command and settings.backend == "auto"):
        return CommandBackend(project)
    if settings.backend == "cmake":
        return CMakeBackend(project)
    if settings.backend == "pip":
        return next(kind for kind in _BACKENDS if kind.is_the_declared_backend(project))(project)
    return next((kind(project) for kind in _BACKENDS if kind.applies_to(project)), None)
