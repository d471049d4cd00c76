"""Backends whose build system can't be given flags or asked about its objects, so its compilers are watched instead."""

import abc
import functools
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from kernlane._build.backends.backend import Backend, Flavour
from kernlane._build.compilers.compilers import VARIABLES, Compilers
from kernlane._build.log import BuildLog
from kernlane._build.mirror import Mirror
from kernlane._config.settings import Project
from kernlane._os import host
from kernlane._os.files import remove, text_of, write_atomically


class WatchedBackend(Backend):
    @abc.abstractmethod
    def run(self, folder: Path, destination: Path, env: Mapping[str, str], log: BuildLog) -> None:
        """As `build`. The compilers that `env` leads to add the flavour's flags."""

    def build(self, flavour: Flavour, folder: Path, destination: Path, log: BuildLog) -> None:
        self._start_afresh_if_needed(flavour, folder)
        self.prepare(folder, log)
        compilers = Compilers(folder)
        compilers.discard_stale()
        env = compilers.install(flavour, {**os.environ, **flavour.variables, "PATH": host.search_path()})
        self.run(folder, destination, env, log)
        if failed := [path for path in compilers.failures() if self._is_a_product(path, folder, destination)]:
            # A setup.py may fall back on plain Python, and the tests of the native code would then skip.
            name = self.original(folder, failed[0]) if failed[0].exists() else failed[0].name
            raise log.failure(f"{name} could not be built, although the build went on without it")
        compilers.finish()

    def prepare(self, folder: Path, log: BuildLog) -> None:
        """Bring what the compilers will read up to date."""
        return

    def is_current(self, folder: Path) -> bool:
        return Compilers(folder).is_current()

    def compiler(self, folder: Path) -> str:
        return Compilers(folder).compiler()

    def objects(self, folder: Path) -> dict[Path, Path]:
        return {each.object: self.original(folder, each.source) for each in Compilers(folder).compilations()}

    def object_inputs(self, folder: Path) -> dict[Path, list[Path]]:
        original = functools.cache(functools.partial(self.original, folder))
        return {
            each.object.relative_to(folder): list(map(original, each.inputs()))
            for each in Compilers(folder).compilations()
        }

    def _is_a_product(self, path: Path, folder: Path, destination: Path) -> bool:
        """As opposed to a probe of what the compiler can do, which is no file of the project's."""
        sources = (
            self.original(folder, each) for each in (path, path.with_suffix(".pyx")) if each.is_relative_to(folder)
        )
        return path.is_relative_to(destination) or any(not each.is_relative_to(folder) for each in sources)

    def _start_afresh_if_needed(self, flavour: Flavour, folder: Path) -> None:
        """Build systems such as make notice no change of the compiler or of its flags."""
        variables = [os.environ.get(name) for name in VARIABLES]
        wanted = json.dumps([sys.executable, str(folder), repr(flavour), repr(self.project.settings.build), variables])
        if text_of(stamp := folder / "kernlane-settings.json") != wanted:
            remove(folder)
            write_atomically(stamp, wanted)


class MirroredBackend(WatchedBackend):
    """For a build that writes beside its sources. It runs in a copy of the project, one for each flavour."""

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._mirrors: dict[Path, Mirror] = {}

    def prepare(self, folder: Path, log: BuildLog) -> None:
        mirror = self.mirror(folder)
        if any(map(self.is_a_script, mirror.refresh())):
            for name in [name for name in mirror.products() if name not in mirror.copied]:
                if self.outlasts_its_script(name):
                    remove(mirror.root / name)
        log.alias(mirror.root, self.project.root)

    def is_a_script(self, name: str) -> bool:
        """Whether this file of the project says how to build."""
        return Path(name).name in ("setup.py", "setup.cfg", "pyproject.toml")

    def outlasts_its_script(self, product: str) -> bool:
        """Whether the build would keep this file after a change to how it is made, as Cython keeps its C."""
        return product.endswith((".c", ".cpp"))

    def mirror(self, folder: Path) -> Mirror:
        if folder not in self._mirrors:
            self._mirrors[folder] = Mirror(self.project, folder)
        return self._mirrors[folder]

    def copy_of_the_project(self, folder: Path) -> Path | None:
        return self.mirror(folder).root
