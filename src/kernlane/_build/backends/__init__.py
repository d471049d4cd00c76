"""What differs between build systems. To add one, subclass `Backend` in a new file and list it in `_BACKENDS`."""

from kernlane._build.backends.backend import Backend
from kernlane._build.backends.cmake import CMakeBackend
from kernlane._build.backends.scikit_build import ScikitBuildBackend
from kernlane._config.settings import Project

_BACKENDS: tuple[type[Backend], ...] = (ScikitBuildBackend, CMakeBackend)
"""The first that applies builds the project."""


def backend_for(project: Project) -> Backend | None:
    """``None`` if there is nothing to build."""
    return next((backend(project) for backend in _BACKENDS if backend.applies_to(project)), None)
