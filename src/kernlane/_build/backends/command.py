"""Builds with a command of the project's own, in a copy of the project, and takes what that adds to the copy."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from kernlane._build.backends.watched import MirroredBackend
from kernlane._build.log import BuildLog
from kernlane._build.packages import packages_of
from kernlane._build.sources import own_files
from kernlane._config.settings import Project
from kernlane._model.errors import MissingError
from kernlane._os import host
from kernlane._os.files import text_of

_LINKS_A_LIBRARY = re.compile(r"^[^#\n]*(?<![\w-])-?-shared\b", re.MULTILINE)
_SCRIPT = re.compile(r"(GNU)?[Mm]akefile.*|.*\.(mk|sh)|setup\.py")
_INTERMEDIATE = (".a", ".d", ".gcda", ".gcno", ".gch", ".o", ".pyc")


class CommandBackend(MirroredBackend):
    folder_name = "command"

    @classmethod
    def applies_to(cls, project: Project) -> bool:
        """Most makefiles of Python projects only lint and test."""
        return any(_LINKS_A_LIBRARY.search(text_of(project.root / name)) for name in ("Makefile", "makefile"))

    @property
    def _command(self) -> tuple[str, ...]:
        return self.project.settings.build.command or ("make", f"-j{host.cpu_count()}")

    def is_a_script(self, name: str) -> bool:
        return bool(_SCRIPT.fullmatch(Path(name).name)) or name in map(os.path.normpath, self._command)

    def outlasts_its_script(self, product: str) -> bool:
        return True

    def describe(self) -> str:
        return f"`{shlex.join(self._command)}`"

    def run(self, folder: Path, destination: Path, env: Mapping[str, str], log: BuildLog) -> None:
        mirror = self.mirror(folder)
        if missing := self.missing_program():
            raise MissingError(f"building needs {missing}, which was not found. See to tool.kernlane.build.command.")
        log.run("building", self._command, env, mirror.root)
        packages = packages_of(self.project, own_files(self.project)).values()
        markers = (os.path.relpath(each, self.project.root) for package in packages for each in package.glob("*.py"))
        products = [
            name for name in mirror.products() if not name.endswith(_INTERMEDIATE) and not name.startswith("../")
        ]
        if not products and not self.project.settings.build.command:
            raise log.failure("`make` has built nothing. Name the command that does in tool.kernlane.build.command")
        for name in {*products, *(name for name in markers if name in mirror.copied)}:
            copy = destination / os.path.relpath(self.project.root / name, "/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(mirror.root / name, copy, follow_symlinks=False)

    def missing_program(self) -> str | None:
        program = self._command[0]
        found = shutil.which(self.project.root / program if "/" in program else program, path=host.search_path())
        return None if found else program
