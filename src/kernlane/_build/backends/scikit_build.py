"""Builds through pip and scikit-build-core, which drives CMake and Ninja in a build folder of Kernlane's choosing."""

from pathlib import Path

from kernlane._build.backends import wheels
from kernlane._build.backends.backend import Flavour
from kernlane._build.backends.cmake import CMakeBackend, Configuration
from kernlane._build.log import BuildLog
from kernlane._config.settings import Project


class ScikitBuildBackend(CMakeBackend):
    @classmethod
    def applies_to(cls, project: Project) -> bool:
        return cls.is_the_declared_backend(project)

    @classmethod
    def is_the_declared_backend(cls, project: Project) -> bool:
        return project.uses_scikit_build

    def describe(self) -> str:
        return "scikit-build-core"

    def build(self, flavour: Flavour, folder: Path, destination: Path, log: BuildLog) -> None:
        """``cmake --install`` alone would leave out the Python files and metadata that scikit-build-core adds."""
        wheels.require_modules("pip", "scikit_build_core")
        configuration = Configuration(self.project, flavour, folder)
        configuration.prepare()
        settings = {"build-dir": str(folder), "cmake.build-type": configuration.build_type, "install.strip": "false"}
        settings |= {f"cmake.define.{name}": value for name, value in configuration.defines.items()}
        log.run("building", wheels.pip_command(self.project.root, destination, settings), configuration.env)
        configuration.record()

    def missing_requirements(self) -> list[str]:
        return wheels.missing_requirements(self.project)
