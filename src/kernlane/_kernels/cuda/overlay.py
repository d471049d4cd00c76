"""Puts probes in the device code of a project's own build, with no edit to its sources or its build files."""

import hashlib
import os
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from kernlane._build.backends.backend import Flavour
from kernlane._build.compilers.own_code import compile_own
from kernlane._build.stage import Stage
from kernlane._config.settings import Project
from kernlane._kernels.cuda.copies import PREAMBLE, with_probes
from kernlane._kernels.cuda.source import CudaFile
from kernlane._model.errors import BuildError
from kernlane._os.files import write_atomically
from kernlane._util.text import say

_LIBRARY = "libkernlane_overlay.so"
_FILE_WITH_AN_ERROR = re.compile(r"([^/\n]+?)[(:]\d+\S*: (?:\w+ )?error\b")
_OUT_OF_ROOM = re.compile(r"\b(ptxas|nvlink) +(error|fatal)|relocation truncated")
_PERHAPS_THE_PROBES = "If the build fails only under --coverage, set tool.kernlane.coverage.probes = false."


class Overlay:
    """The copies that ``overlay.c`` shows the compiler. `files` is by path from the project's root."""

    def __init__(self, project: Project, files: Mapping[str, CudaFile]) -> None:
        self._project, self._files = project, files
        source = Path(__file__).with_name("overlay.c")
        self._programs = compile_own(project.state / "build", "overlay", {_LIBRARY: (source, "-shared", "-ldl")})
        self._folder = project.state / "build" / "probed"
        self.refused = [name for name in files if self._refusal_of(name).exists()]
        """The files that compile only without probes."""

    @property
    def probed(self) -> dict[str, CudaFile]:
        return {name: file for name, file in self._files.items() if name not in self.refused}

    def build(self, flavour: Flavour, build_as: Callable[[Flavour], Stage]) -> Stage:
        """A file that the compiler blames is tried without probes. Later builds keep its objects, and so remember."""
        flavour, stage = self._install(flavour), None
        while not stage:
            try:
                stage = build_as(flavour)
            except BuildError as error:
                self._withdraw_after(error)
        for name in self.refused:
            self._refusal_of(name).touch()
        return stage

    def _install(self, flavour: Flavour) -> Flavour:
        """The macro keeps a compiler's cache from taking these objects for any others, and has them built anew."""
        for name, file in self.probed.items():
            write_atomically(self._copy_of(name), with_probes(self._project.root.resolve(), name, file))
        settings = self._project.settings.coverage
        identity = hashlib.sha256(ascii([PREAMBLE, settings.sources, settings.omit]).encode()).hexdigest()[:8]
        env = {**os.environ, **flavour.variables}
        variables = {
            **flavour.variables,
            "KERNLANE_OVERLAY": str(self._folder),
            "LD_PRELOAD": _extended(env, "LD_PRELOAD", ":", _LIBRARY),  # It can't hold a path that has a space.
            "LD_LIBRARY_PATH": _extended(env, "LD_LIBRARY_PATH", ":", str(self._programs)),
            "NVCC_APPEND_FLAGS": _extended(env, "NVCC_APPEND_FLAGS", " ", "-Xfatbin=-compress=false"),
        }
        flags = (*flavour.compile_flags, f"-DKERNLANE_PROBES_{identity}")
        return replace(flavour, compile_flags=flags, variables=variables)

    def _withdraw_after(self, error: BuildError) -> None:
        blamed = set(_FILE_WITH_AN_ERROR.findall(str(error)))
        if not (names := [name for name in self.probed if Path(name).name in blamed]):
            raise BuildError(f"{error}\n{_PERHAPS_THE_PROBES}") if _OUT_OF_ROOM.search(str(error)) else error
        for name in names:
            self._copy_of(name).unlink(missing_ok=True)
        self.refused += names
        say(f"building again, with no probes in {', '.join(names)}")

    def _copy_of(self, name: str) -> Path:
        return self._folder / name / f"{zlib.crc32(self._files[name].text):08x}"

    def _refusal_of(self, name: str) -> Path:
        return self._copy_of(name).with_suffix(".refused")


def _extended(env: Mapping[str, str], variable: str, separator: str, value: str) -> str:
    return separator.join(filter(None, [env.get(variable), value]))
