"""Builds through pip and meson-python, in a build folder of Kernlane's choosing."""

from collections.abc import Mapping
from pathlib import Path

from kernlane._build.backends import databases, wheels
from kernlane._build.backends.watched import WatchedBackend
from kernlane._build.log import BuildLog
from kernlane._config.settings import Project


class MesonBackend(WatchedBackend):
    folder_name = "meson"
    programs = ("meson", "ninja")

    @classmethod
    def applies_to(cls, project: Project) -> bool:
        return cls.is_the_declared_backend(project)

    @classmethod
    def is_the_declared_backend(cls, project: Project) -> bool:
        return wheels.declared_backend(project) == "mesonpy"

    def describe(self) -> str:
        return "meson-python"

    def run(self, folder: Path, destination: Path, env: Mapping[str, str], log: BuildLog) -> None:
        wheels.require_modules("pip", "mesonpy")
        log.run(
            "building", wheels.pip_command(self.project.root, destination, {"build-dir": str(folder / "build")}), env
        )

    def is_current(self, folder: Path) -> bool:
        return super().is_current(folder) and not databases.ninja_has_work(folder / "build")

    def missing_requirements(self) -> list[str]:
        return wheels.missing_requirements(self.project)
