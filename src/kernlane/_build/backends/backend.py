"""The interface of a build backend."""

import abc
from dataclasses import dataclass
from pathlib import Path

from kernlane._config.settings import Project

PREFIX = "kernlane-prefix"
"""The folder, below a build's destination, that stands for the import root."""


@dataclass(frozen=True)
class Flavour:
    """A way to build, with a build folder of its own."""

    name: str = "plain"
    type: str | None = None
    """A build type such as ``Debug``, in place of the project's own."""
    compile_flags: tuple[str, ...] = ()
    """For the host compiler, in every C, C++ and CUDA compilation, whatever flags the project sets itself."""
    link_flags: tuple[str, ...] = ()


class Backend(abc.ABC):
    """One build system, for one project. Each `folder` is the build folder of one flavour."""

    folder_name: str
    """What the build folder is called, inside the flavour's own."""
    programs: tuple[str, ...] = ()
    """What a build runs, besides the compiler. Each answers to ``--version``, and pip installs it by that name."""
    installs_whole_packages = False
    """Whether a build installs the project's Python files too, as a wheel does."""

    def __init__(self, project: Project) -> None:
        self.project = project

    @classmethod
    @abc.abstractmethod
    def applies_to(cls, project: Project) -> bool: ...

    @abc.abstractmethod
    def build(self, flavour: Flavour, folder: Path, destination: Path) -> None:
        """Bring `folder` up to date, and install the result under the empty `destination`.

        Files land in ``destination / PREFIX``, or, if their install path is absolute, at that path below `destination`.
        Raises BuildError, or MissingError if a tool is not installed.
        """

    @abc.abstractmethod
    def compiler(self, folder: Path) -> str:
        """The host compiler that made the build."""

    @abc.abstractmethod
    def objects(self, folder: Path) -> dict[Path, Path]:
        """The source of each object file that the build has now. Objects that earlier builds left are not listed."""

    @abc.abstractmethod
    def object_inputs(self, folder: Path) -> dict[Path, list[Path]]:
        """For each object file, by its path below `folder`: its source, and then every header that went into it.

        Raises OSError or CalledProcessError if the build system can't tell.
        """

    def package_homes(self) -> list[Path]:
        """The folders in which the project declares that it keeps its Python packages."""
        return []

    def remove_outside_outputs(self, folder: Path) -> None:
        """Delete what the build writes outside `folder`, since another flavour has written its own files there."""
        return

    def oldest_version(self, program: str) -> str | None:
        """The oldest release of one of `programs` that the project accepts, if it says."""
        return None

    def missing_package(self) -> str | None:
        """The project's PEP 517 backend, if a build needs it and this Python lacks it."""
        return None
