"""Finds the Python that a session names, and asks it what it really is."""

import json
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from kernlane._cli import nox_internals
from kernlane._config.variants import version_of
from kernlane._model.errors import MissingError

_OLDEST = (3, 10)
# An environment is made from the base interpreter: one made from inside another would depend on that one.
_DESCRIBE = """
import json, os, platform, sys
base, prefix = getattr(sys, "_base_executable", sys.executable), getattr(sys, "base_prefix", sys.prefix)
kind, threads = platform.python_implementation().lower(), "t" * ("t" in getattr(sys, "abiflags", ""))
print(json.dumps([os.path.realpath(base), os.path.realpath(prefix), kind, "%d.%d.%d" % sys.version_info[:3], threads]))
"""


class NotFound(MissingError):
    def __init__(self, description: str) -> None:
        super().__init__(f"Python {description} was not found. Install it, and put it on PATH.")
        self.description = description


@dataclass(frozen=True)
class Interpreter:
    executable: str
    prefix: str
    implementation: str
    version: str
    threads: str
    """``t`` for a free-threaded build."""
    is_pinned: bool = False
    """Whether it was asked for by its path or patch version, so that another of its minor version may be in use too."""

    @property
    def identity(self) -> str:
        """The same for an interpreter and for the environments that are made from it."""
        return f"{self.implementation} {self.version}{self.threads} in {self.prefix}"

    @property
    def short_name(self) -> str:
        kind = "" if self.implementation == "cpython" else self.implementation
        return f"{kind}{self.version.rpartition('.')[0]}{self.threads}"

    def is_version(self, version: str) -> bool:
        """`version` is such as ``3``, ``3.12.1``, ``3.13t`` or ``pypy3.10``."""
        number = version.removeprefix("pypy").removesuffix("t")
        is_right_kind = self.implementation == "pypy" or not version.startswith("pypy")
        has_right_threads = bool(self.threads) or not version.endswith("t")
        return is_right_kind and has_right_threads and f"{self.version}.".startswith(f"{number}.")


def describe(program: str | Path) -> Interpreter | None:
    """``None`` if it does not run, as with a dead link, or a shim of pyenv for a version that is not selected."""
    try:
        asked = subprocess.run([program, "-I", "-c", _DESCRIBE], capture_output=True, text=True)
    except OSError:
        return None
    return None if asked.returncode or not asked.stdout else Interpreter(*json.loads(asked.stdout.splitlines()[-1]))


@cache
def current() -> Interpreter:
    if not (found := describe(sys.executable)):
        raise MissingError(f"{sys.executable}, which runs this command, can't be started again. Reinstall it.")
    return found


def find(name: str, download: str = "auto") -> Interpreter:
    """Looks where Nox does. A program's name is no proof, so what is found must also be the version asked for."""
    program = nox_internals.find_python(name, download)
    if not program or not (found := describe(program)):
        raise NotFound(name)
    version = version_of(name)
    if version and not found.is_version(version):
        raise NotFound(f"{name} ({program} is {found.version})")
    if tuple(map(int, found.version.split("."))) < _OLDEST:
        raise MissingError(f"Python {name} is {found.version}, but Kernlane needs {_OLDEST[0]}.{_OLDEST[1]} or later.")
    return replace(found, is_pinned=not version or version.count(".") > 1)


def is_current(name: str) -> bool:
    if version := version_of(name):
        return current().is_version(version)
    program = nox_internals.find_python(name, download="never")
    found = describe(program) if program else None
    return found is not None and found.identity == current().identity
