"""The interface of a build backend."""

import abc
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernlane._build.log import BuildLog
from kernlane._config.settings import Project

PREFIX = "kernlane-prefix"
"""The folder, below a build's destination, that stands for the import root."""


@dataclass(frozen=True)
class Flavour:
    """A way to build, with a build folder of its own."""

    name: str = "plain"
    compile_flags: tuple[str, ...] = ()
    """For the host compiler, in every C, C++ and CUDA compilation. They come after the project's own flags."""
    link_flags: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For the build's environment. A change to these alone rebuilds nothing."""
    keeps_symbols: bool = field(default=False, repr=False)
    """pybind11 and nanobind strip their modules in CMake's build types that have no debug information."""


class Backend(abc.ABC):
    """One build system, for one project. Each `folder` is the build folder of one flavour."""

    folder_name: str
    """What the build folder is called, inside the flavour's own."""
    programs: tuple[str, ...] = ()
    """What a build runs, besides the compiler. Each answers to ``--version``, and pip installs it by that name."""
    may_install_nothing = False
    """Whether extensions are to be looked for in the build folder, if the build installs none."""

    def __init__(self, project: Project) -> None:
        self.project = project

    @classmethod
    @abc.abstractmethod
    def applies_to(cls, project: Project) -> bool:
        """Whether the project makes it plain that this is how its native code is built."""

    @classmethod
    def is_the_declared_backend(cls, project: Project) -> bool:
        """Whether it serves the project's ``[build-system]``."""
        return False

    @abc.abstractmethod
    def describe(self) -> str:
        """The words that follow "building with"."""

    @abc.abstractmethod
    def build(self, flavour: Flavour, folder: Path, destination: Path, log: BuildLog) -> None:
        """Bring `folder` up to date, and install the result under the empty `destination`.

        Files land in ``destination / PREFIX``, or, if their install path is absolute, at that path below `destination`.
        Raises BuildError, or MissingError if a tool is not installed.
        """

    @abc.abstractmethod
    def is_current(self, folder: Path) -> bool:
        """Whether a build would do nothing, given that none of the project's files and settings has changed."""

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

    def copy_of_the_project(self, folder: Path) -> Path | None:
        """The folder that the compilers see in place of the project's root, if there is one."""
        return None

    def original(self, folder: Path, path: Path) -> Path:
        """The project's file that a compiler has read as `path`."""
        copy = self.copy_of_the_project(folder)
        if not copy or not str(path).startswith(f"{folder}/"):  # pathlib would take seconds over torch's headers.
            return path
        own = Path(os.path.normpath(self.project.root / os.path.relpath(path, copy)))
        return own if own.exists() else path.resolve()

    def remove_outside_outputs(self, folder: Path) -> None:
        """Delete what the build writes outside `folder`, since another flavour has written its own files there."""
        return

    def oldest_version(self, program: str) -> str | None:
        """The oldest release of one of `programs` that the project accepts, if it says."""
        return None

    def missing_requirements(self) -> list[str]:
        """The packages that the project says its build needs, and that this Python lacks."""
        return []

    def missing_program(self) -> str | None:
        """The program that the project builds with, if it is none of `programs` and can't be found."""
        return None
