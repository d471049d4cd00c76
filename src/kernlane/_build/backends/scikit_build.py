"""Builds through pip and scikit-build-core, which drives CMake and Ninja in a build folder of Kernlane's choosing."""

import importlib.util
import sys
from pathlib import Path

from kernlane._build.backends.backend import PREFIX, Flavour
from kernlane._build.backends.cmake import CMakeBackend, Configuration
from kernlane._build.backends.step import run_step
from kernlane._config.settings import Project
from kernlane._model.errors import MissingError


class ScikitBuildBackend(CMakeBackend):
    installs_whole_packages = True

    @classmethod
    def applies_to(cls, project: Project) -> bool:
        return project.uses_scikit_build

    def build(self, flavour: Flavour, folder: Path, destination: Path) -> None:
        """``cmake --install`` alone would leave out the Python files and metadata that scikit-build-core adds."""
        configuration = Configuration(self.project, flavour, folder)
        configuration.prepare()
        run_step("building", self._pip_command(configuration, folder, destination), configuration.env)
        configuration.record()

    def missing_package(self) -> str | None:
        return None if importlib.util.find_spec("scikit_build_core") else "scikit-build-core"

    def _pip_command(self, configuration: Configuration, folder: Path, destination: Path) -> list[str]:
        if missing := [name for name in ("pip", "scikit_build_core") if not importlib.util.find_spec(name)]:
            raise MissingError(
                f"building this project needs {' and '.join(missing)} in {sys.executable}. "
                "Install pip and the build-system.requires of pyproject.toml there."
            )
        settings = {"build-dir": str(folder), "cmake.build-type": configuration.build_type, "install.strip": "false"}
        settings |= {f"cmake.define.{name}": value for name, value in configuration.defines.items()}
        return [
            *(sys.executable, "-m", "pip", "install", "--verbose", "--disable-pip-version-check", "--no-index"),
            *("--no-build-isolation", "--no-deps", "--no-compile", "--target", str(destination / PREFIX)),
            *(f"--config-settings={name}={value}" for name, value in settings.items()),
            str(self.project.root),
        ]
