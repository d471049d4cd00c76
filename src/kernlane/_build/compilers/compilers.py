"""Puts `wrapper` in place of the compilers for one build folder, and reads what it has recorded."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernlane._build.backends.backend import Flavour
from kernlane._build.compilers import wrapper
from kernlane._build.sources import signature
from kernlane._os.files import remove, text_of, write_atomically

_NAMING = ("CC", "CXX", "CUDAHOSTCXX", "NVCC_CCBIN", "LDSHARED", "LDCXXSHARED")
VARIABLES = (*_NAMING, "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDA_HOME", "CUDACXX", "NVCC_APPEND_FLAGS")
"""Those that choose a compiler or its flags."""
_COMPILER = re.compile(r"([\w.]+-)*(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-[\d.]+)?")


@dataclass(frozen=True)
class Compilation:
    folder: Path
    source: Path
    output: Path
    """The file that the build asked for. It is a copy of `object`, or a library that was linked from that."""
    compiler: str

    @property
    def object(self) -> Path:
        return self.folder / wrapper.OBJECT

    def inputs(self) -> list[Path]:
        """The source, and then every header."""
        return [self.source, *map(Path, wrapper.read_inputs(str(self.folder))["headers"])]


class Compilers:
    """nvcc is not wrapped, since tools find the toolkit by nvcc's path. The host compiler that nvcc runs is."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._programs, self._objects = folder / "compilers", folder / "objects"
        self._failures, self._read = folder / "failures", folder / "headers.json"

    def install(self, flavour: Flavour, env: Mapping[str, str]) -> dict[str, str]:
        """`env`, changed so that a build started with it calls the wrapper."""
        env = dict(env)
        self._programs.mkdir(parents=True, exist_ok=True)
        for path in (self._failures, self._read):
            remove(path)
        settings = {
            "objects": str(self._objects),
            "failures": str(self._failures),
            "programs": str(self._programs),
            "compile": flavour.compile_flags,
            "link": flavour.link_flags,
            "ccache": "CCACHE_DISABLE" not in env and shutil.which("ccache", path=env["PATH"]),
        }
        write_atomically(self._folder / "compilers.json", json.dumps(settings))
        for name, real in _compilers_on(env["PATH"]).items():
            self._wrap(name, real)
        for variable in _NAMING:
            words = shlex.split(env.get(variable) or sysconfig.get_config_var(variable) or "")
            if any(map(_is_a_compilers_path, words)):
                env[variable] = " ".join(
                    self._wrap_by_path(word) if _is_a_compilers_path(word) else word for word in words
                )
        # A hit in the build's own ccache would hide a compilation, so only the wrapper uses that.
        return env | {"PATH": os.pathsep.join([str(self._programs), env["PATH"]]), "CCACHE_DISABLE": "1"}

    def discard_stale(self) -> None:
        """See to it that what was compiled from older files is compiled again, though the build knows no headers."""
        for each in self.compilations():
            if not wrapper.is_up_to_date(str(each.folder), str(each.source)):
                if each.output.is_relative_to(self._folder):
                    each.output.unlink(missing_ok=True)
                if each.source.is_relative_to(self._folder) and each.source.is_file() and not each.source.is_symlink():
                    each.source.touch()
                remove(each.folder)

    def finish(self) -> None:
        """After a build that has succeeded."""
        headers: dict[str, list[int] | None] = {}
        for each in self.compilations():
            headers |= {str(path): signature(path) for path in (each.compiler, each.source)}
            headers |= wrapper.read_inputs(str(each.folder))["headers"]
        write_atomically(self._read, json.dumps(headers))

    def is_current(self) -> bool:
        """Whether the compilers, and every file that they have read, are as they were at `finish`."""
        with suppress(ValueError):
            return all(signature(path) == then for path, then in json.loads(text_of(self._read)).items())
        return False

    def compilations(self) -> Iterator[Compilation]:
        for file in sorted(self._objects.glob(f"*/{wrapper.RECORD}")):
            record = json.loads(file.read_bytes())
            yield Compilation(file.parent, Path(record["source"]), Path(record["output"]), record["compiler"])

    def compiler(self) -> str:
        return next((each.compiler for each in self.compilations()), "c++")

    def failures(self) -> list[Path]:
        """The sources that could not be compiled, and the outputs that could not be linked, at the last try."""
        outcomes = dict(json.loads(line) for line in text_of(self._failures).splitlines())
        return [Path(path) for path, status in outcomes.items() if status]

    def _wrap(self, name: str, real: str) -> None:
        """It is written only when it changes, since some build systems take a newer compiler for another one."""
        command = [sys.executable, "-IS", wrapper.__file__, str(self._folder / "compilers.json"), real]
        if text_of(path := self._programs / name) != (script := f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'):
            write_atomically(path, script)
            path.chmod(0o755)

    def _wrap_by_path(self, real: str) -> str:
        """Gives a bare name, since few build systems bear a space in the path of a compiler."""
        self._wrap(name := Path(real).name, real)
        return name


def _compilers_on(path: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for folder in filter(os.path.isdir, path.split(os.pathsep)):
        for name in filter(_COMPILER.fullmatch, os.listdir(folder)):  # noqa: PTH208
            if os.access(program := os.path.abspath(f"{folder}/{name}"), os.X_OK):  # noqa: PTH100
                found.setdefault(name, program)
    return found


def _is_a_compilers_path(word: str) -> bool:
    return word.startswith("/") and bool(_COMPILER.fullmatch(Path(word).name))
