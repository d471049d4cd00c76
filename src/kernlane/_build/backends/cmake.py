"""Builds with CMake and Ninja."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from kernlane._build.backends import databases
from kernlane._build.backends.backend import PREFIX, Backend, Flavour
from kernlane._build.log import BuildLog
from kernlane._config.settings import Project
from kernlane._model.errors import MissingError
from kernlane._os import host
from kernlane._os.files import remove, text_of, write_atomically
from kernlane._os.log import log as run_log

_LAUNCHERS = [f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("C", "CXX", "CUDA")]
# CMake reads these only while its cache is empty.
_SETTLED_AT_FIRST = (*_LAUNCHERS, "CC", "CXX", "CUDACXX", "CUDAHOSTCXX", "CFLAGS", "CXXFLAGS", "CUDAFLAGS", "LDFLAGS")
_MINIMUM = re.compile(r"^\s*cmake_minimum_required\s*\(\s*VERSION\s+([\d.]+)", re.IGNORECASE | re.MULTILINE)
_COMPILER = re.compile(r"^CMAKE_(\w+)_COMPILER:\w+=(.+)$", re.MULTILINE)
_ESCAPES = str.maketrans({",": "$<COMMA>", ">": "$<ANGLE-R>"})
_FLAGS_SCRIPT = """\
macro(kernlane_extend_rules)
  foreach(kernlane_language C CXX CUDA)
    set(kernlane_rule CMAKE_${{kernlane_language}}_COMPILE_OBJECT)
    if(${{kernlane_rule}} AND NOT ${{kernlane_rule}}_EXTENDED)
      set(${{kernlane_rule}}_EXTENDED TRUE)
      if(CMAKE_${{kernlane_language}}_COMPILER_ID STREQUAL "NVIDIA")
        string(APPEND ${{kernlane_rule}} [==[ {nvcc}]==])
      else()
        string(APPEND ${{kernlane_rule}} [==[ {host}]==])
      endif()
    endif()
  endforeach()
endmacro()
kernlane_extend_rules()
include_guard(GLOBAL)
foreach(kernlane_language C CXX CUDA)
  variable_watch(CMAKE_${{kernlane_language}}_INFORMATION_LOADED kernlane_extend_rules)
endforeach()
add_link_options([==[$<HOST_LINK:{link}>]==])
"""


class CMakeBackend(Backend):
    folder_name = "cmake"
    programs = ("cmake", "ninja")
    may_install_nothing = True

    @classmethod
    def applies_to(cls, project: Project) -> bool:
        """A source folder that was named is taken at its word, so that a wrong one fails the build."""
        return (project.root / "CMakeLists.txt").is_file() or project.settings.build.source != "."

    def describe(self) -> str:
        source = self.project.settings.build.source
        return "CMake" if source == "." else f"CMake (from {source})"

    def build(self, flavour: Flavour, folder: Path, destination: Path, log: BuildLog) -> None:
        configuration = Configuration(self.project, flavour, folder)
        configuration.prepare()
        if not configuration.is_recorded():
            log.run("configuring", _configure_command(configuration, folder), configuration.env)
            configuration.record()
        log.run("building", ["cmake", "--build", str(folder)], configuration.env)
        # DESTDIR also catches absolute destinations, which would otherwise write into the user's environment.
        install = ["cmake", "--install", str(folder), "--prefix", f"/{PREFIX}"]
        log.run("installing", install, configuration.env | {"DESTDIR": str(destination)})

    def is_current(self, folder: Path) -> bool:
        return not databases.ninja_has_work(folder)

    def compiler(self, folder: Path) -> str:
        compilers = dict(_COMPILER.findall(text_of(folder / "CMakeCache.txt")))
        return str(compilers.get("CXX") or compilers.get("C") or "c++")

    def objects(self, folder: Path) -> dict[Path, Path]:
        return databases.objects_in_compile_commands(folder)

    def object_inputs(self, folder: Path) -> dict[Path, list[Path]]:
        return databases.inputs_in_ninja_log(folder)

    def remove_outside_outputs(self, folder: Path) -> None:
        if not (folder / "build.ninja").exists():
            return
        _require_programs()
        try:
            listing = databases.ninja_tool(folder, "targets", "all")
        except subprocess.CalledProcessError as error:  # The build that follows meets the same fault.
            run_log.info("Ninja can't list the outputs of %s: %s", folder, error)
            return
        for line in listing.splitlines():
            output, _, rule = line.rpartition(": ")
            if "_LINKER_" in rule and not (path := (folder / output).resolve()).is_relative_to(folder):
                path.unlink(missing_ok=True)

    def oldest_version(self, program: str) -> str | None:
        lists = text_of(self.project.root / self.project.settings.build.source / "CMakeLists.txt")
        return match[1] if program == "cmake" and (match := _MINIMUM.search(lists)) else None


class Configuration:
    """All that CMake is told for one flavour. The build folder records it, so that a change can reset CMake's cache."""

    def __init__(self, project: Project, flavour: Flavour, folder: Path) -> None:
        self.source = project.root / project.settings.build.source
        self.build_type = project.settings.build.type
        if flavour.keeps_symbols and self.build_type in ("Release", "MinSizeRel"):
            self.build_type = "RelWithDebInfo"
        self.env = {**_environment(), **flavour.variables}
        self.defines = {"CMAKE_EXPORT_COMPILE_COMMANDS": "ON", **defines_of(project)}
        if " " in f"{project.root}{folder}{sys.prefix}":
            # GNU ld escapes no space in its list of inputs, so Ninja would link again at every build.
            self.defines.setdefault("CMAKE_LINK_DEPENDS_USE_LINKER", "OFF")
        self._folder = folder
        self._stamp = folder / "kernlane-settings.json"
        self._flags_file, self._flags = folder / "kernlane-flags.cmake", _flags_script(flavour, project.root)
        if self._flags:
            self.defines["CMAKE_PROJECT_INCLUDE"] = str(self._flags_file)

    def prepare(self) -> None:
        """Make the build folder fit for CMake to run with this configuration."""
        if not self.is_recorded():
            remove(self._stamp)
            remove(self._folder / "CMakeCache.txt")
        if self._flags and self._flags != text_of(self._flags_file):  # Each write makes CMake configure again.
            write_atomically(self._flags_file, self._flags)

    def is_recorded(self) -> bool:
        return text_of(self._stamp) == self._as_json()

    def record(self) -> None:
        self._stamp.write_text(self._as_json())

    def _as_json(self) -> str:
        settled = [self.env.get(name) for name in _SETTLED_AT_FIRST]
        return json.dumps([str(self.source), sys.executable, self.build_type, self.defines, settled])


def defines_of(project: Project) -> dict[str, str]:
    defines = {"BUILD_TESTING": "ON"} if project.settings.build.ctest else {}
    for name, value in project.settings.build.defines.items():
        defines[name] = ("ON" if value else "OFF") if isinstance(value, bool) else str(value)
    return defines


def _require_programs() -> None:
    path = host.search_path()
    if missing := [tool for tool in CMakeBackend.programs if not shutil.which(tool, path=path)]:
        raise MissingError(
            f"building needs {' and '.join(missing)}, not found on PATH. "
            f"Run `pip install {' '.join(missing)}`, or pass --no-build."
        )


def _environment() -> dict[str, str]:
    _require_programs()
    path = host.search_path()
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


def _flags_script(flavour: Flavour, root: Path) -> str:
    """Read after each ``project()``. At the end of the rule itself, flags come after any that a target has.

    A language that is enabled later gets them as soon as CMake has loaded its rules. The last prefix map undoes any
    of the project's, under which gcov would not find the sources.
    """
    if not flavour.compile_flags and not flavour.link_flags:
        return ""
    flags = [*flavour.compile_flags, f"-ffile-prefix-map={root}/={root}/"]
    # nvcc puts its own -O after all that it is told to pass on.
    for_nvcc = [flag if flag.startswith("-O") else f"-Xcompiler={flag}" for flag in flavour.compile_flags]
    return _FLAGS_SCRIPT.format(host=_for_a_rule(flags), nvcc=_for_a_rule(for_nvcc), link=_listed(flavour.link_flags))


def _for_a_rule(flags: Iterable[str]) -> str:
    """CMake splits a rule at each semicolon, and copies the rest into Ninja's file as it is."""
    return shlex.join(flag for flag in flags if ";" not in flag).replace("$", "$$")


def _listed(flags: Iterable[str]) -> str:
    """As a list inside a generator expression."""
    return ";".join(flag.translate(_ESCAPES) for flag in flags)


def _configure_command(configuration: Configuration, folder: Path) -> list[str]:
    # Through a script, since CMake warns of each -D that the project does not use.
    hints = folder / "kernlane-python.cmake"
    spellings = ("Python", "Python3", "PYTHON")
    script = (f'set({name}_EXECUTABLE [==[{sys.executable}]==] CACHE FILEPATH "")\n' for name in spellings)
    write_atomically(hints, "".join(script))
    defines = {"CMAKE_BUILD_TYPE": configuration.build_type, **configuration.defines}
    flags = (f"-D{name}={value}" for name, value in defines.items())
    return ["cmake", "-S", str(configuration.source), "-B", str(folder), "-G", "Ninja", "-C", str(hints), *flags]
