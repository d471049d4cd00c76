"""Drives CMake and Ninja, directly or through scikit-build-core."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from kernlane._os import host
from kernlane._os import processes
from kernlane._config.settings import Project
from kernlane._model.errors import BuildError, MissingError
from kernlane._os.files import remove, write_atomically
from kernlane._util.text import clip

PREFIX = "kernlane-prefix"

_LAUNCHERS = [f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("C", "CXX", "CUDA")]
# CMake reads these only while its cache is empty.
_SETTLED_AT_FIRST = (*_LAUNCHERS, "CC", "CXX", "CUDACXX", "CUDAHOSTCXX", "CFLAGS", "CXXFLAGS", "CUDAFLAGS", "LDFLAGS")
_LINES_KEPT = 400


@dataclass(frozen=True)
class Flavour:
    """A way to build, with a build folder of its own."""

    name: str = "plain"
    type: str | None = None
    defines: Mapping[str, str] = field(default_factory=dict)


def build_and_install(project: Project, flavour: Flavour, folder: Path, destination: Path) -> None:
    """Bring the build in `folder` up to date, and install it under `destination`."""
    env = _environment()
    defines = _defines(project, flavour)
    build_type = flavour.type or project.settings.build.type
    stamp = folder / "kernlane-settings.json"
    settled = [env.get(name) for name in _SETTLED_AT_FIRST]
    settings = json.dumps([str(project.root / project.settings.build.source), sys.executable, build_type, defines, settled])
    fresh = not stamp.exists() or stamp.read_text() != settings
    if fresh:
        remove(stamp)
        remove(folder / "CMakeCache.txt")
    if project.uses_scikit_build:
        _run("building", _pip_command(project.root, folder, destination, build_type, defines), env)
        stamp.write_text(settings)
        return
    if fresh:
        _run("configuring", _configure_command(project.root / project.settings.build.source, folder, build_type, defines), env)
        stamp.write_text(settings)
    _run("building", ["cmake", "--build", str(folder)], env)
    # DESTDIR also catches absolute destinations, which would otherwise write into the user's environment.
    install = ["cmake", "--install", str(folder), "--prefix", f"/{PREFIX}"]
    _run("installing", install, env | {"DESTDIR": str(destination)}, echo=False)


def remove_outside_outputs(folder: Path) -> None:
    """Delete what the build in `folder` links outside itself, where another flavour has since linked its own."""
    if (folder / "build.ninja").exists():
        listing = subprocess.run(["ninja", "-C", folder, "-t", "targets", "all"], env=_environment(), capture_output=True)
        for line in os.fsdecode(listing.stdout).splitlines():
            output, _, rule = line.rpartition(": ")
            if "_LINKER_" in rule and not (path := (folder / output).resolve()).is_relative_to(folder):
                path.unlink(missing_ok=True)


def _environment() -> dict[str, str]:
    path = host.search_path()
    if missing := [tool for tool in ("cmake", "ninja") if not shutil.which(tool, path=path)]:
        raise MissingError(
            f"building needs {' and '.join(missing)}, not found on PATH. "
            f"Run `pip install {' '.join(missing)}`, or pass --no-build."
        )
    prefixes = [os.environ.get("CMAKE_PREFIX_PATH"), sysconfig.get_path("purelib")]
    return {
        "CMAKE_BUILD_PARALLEL_LEVEL": str(host.cpu_count()),
        **_launchers(path),
        **os.environ,
        "PATH": path,
        "CMAKE_GENERATOR": "Ninja",
        "CMAKE_PREFIX_PATH": os.pathsep.join(filter(None, prefixes)),
    }


def _launchers(path: str) -> dict[str, str]:
    ccache = shutil.which("ccache", path=path)
    return dict.fromkeys(_LAUNCHERS, ccache) if ccache else {}


def _defines(project: Project, flavour: Flavour) -> dict[str, str]:
    defines = {"CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
    for name, value in project.settings.build.defines.items():
        defines[name] = ("ON" if value else "OFF") if isinstance(value, bool) else str(value)
    return defines | dict(flavour.defines)


def _configure_command(root: Path, folder: Path, build_type: str, defines: Mapping[str, str]) -> list[str]:
    # Through a script, since CMake warns of each -D that the project does not use.
    hints = folder / "kernlane-python.cmake"
    spellings = ("Python", "Python3", "PYTHON")
    script = (f'set({name}_EXECUTABLE [==[{sys.executable}]==] CACHE FILEPATH "")\n' for name in spellings)
    write_atomically(hints, "".join(script))
    flags = (f"-D{name}={value}" for name, value in {"CMAKE_BUILD_TYPE": build_type, **defines}.items())
    return ["cmake", "-S", str(root), "-B", str(folder), "-G", "Ninja", "-C", str(hints), *flags]


def _pip_command(root: Path, folder: Path, destination: Path, build_type: str, defines: Mapping[str, str]) -> list[str]:
    """``cmake --install`` alone would leave out the Python files and metadata that the backend adds."""
    if missing := [name for name in ("pip", "scikit_build_core") if not importlib.util.find_spec(name)]:
        raise MissingError(
            f"building this project needs {' and '.join(missing)} in {sys.executable}. "
            "Install pip and the build-system.requires of pyproject.toml there."
        )
    settings = {"build-dir": str(folder), "cmake.build-type": build_type, "install.strip": "false"}
    settings |= {f"cmake.define.{name}": value for name, value in defines.items()}
    return [
        *(sys.executable, "-m", "pip", "install", "--verbose", "--disable-pip-version-check", "--no-index"),
        *("--no-build-isolation", "--no-deps", "--no-compile", "--target", str(destination / PREFIX)),
        *(f"--config-settings={name}={value}" for name, value in settings.items()),
        str(root),
    ]


def _run(activity: str, command: Sequence[str], env: Mapping[str, str], *, echo: bool = True) -> None:
    recent: deque[str] = deque(maxlen=_LINES_KEPT)
    reading, writing = os.pipe()
    with closing(processes.start(command, env, output=writing)) as child, os.fdopen(reading, errors="replace") as output:
        os.close(writing)
        for line in output:
            recent.append(line)
            if echo:
                print(line, end="", flush=True)
        status = child.status()
    if status:
        raise BuildError(f"{activity} failed: {Path(command[0]).name} {processes.describe_exit(status)}\n{_gist(recent)}")


def _gist(lines: deque[str]) -> str:
    """The output from just before its first error."""
    first = next((i for i, line in enumerate(lines) if "error:" in line or "CMake Error" in line), len(lines) - 20)
    return clip("".join(list(lines)[max(0, first - 1) :][:25]).rstrip(), 8000)
