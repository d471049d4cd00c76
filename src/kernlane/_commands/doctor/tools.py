"""The compilers, gcov and the build's own tools."""

import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernlane._build.backends import backend_for
from kernlane._build.backends.cmake import CMakeBackend
from kernlane._build.sources import empty_submodules, native_sources
from kernlane._commands.doctor.finding import Failed, Finding, Level, call
from kernlane._config.settings import Project
from kernlane._coverage.native import gcov_for
from kernlane._devices.device import Device
from kernlane._model.errors import MissingError
from kernlane._os import host
from kernlane._standin.toolchain import why_unable
from kernlane._util.text import gist

# Only gcov's and llvm-cov's own release reads a count file without one of these.
_UNREAD = re.compile(r"version .*prefer|cannot open|not a gcov|invalid|mismatch", re.IGNORECASE)


def compiler(project: Project, scratch: Path) -> Iterator[Finding]:
    cxx = shlex.split(os.environ.get("CXX") or "c++")
    (scratch / "probe.cpp").write_text("#include <vector>\nint main() { return std::vector<int>().size(); }\n")
    try:
        version = call(*cxx, "--version").partition("\n")[0]
        call(*cxx, "probe.cpp", "-o", "plain", cwd=scratch)
    except Failed as failure:
        yield Finding("compiler", gist(str(failure)), _needed_by(project), "Install g++ or clang, or name one in CXX.")
        return
    yield Finding("compiler", version)
    yield _gcov(cxx, scratch)


def _gcov(cxx: Sequence[str], scratch: Path) -> Finding:
    try:
        call(*cxx, "--coverage", "-c", "probe.cpp", cwd=scratch)
        call(*cxx, "--coverage", "probe.o", "-o", "counted", cwd=scratch)
    except Failed as failure:
        fix = "C++ coverage needs the compiler's profiling library. For clang, install libclang-rt-dev."
        return Finding("gcov", gist(str(failure)), Level.WARNING, fix)
    try:
        gcov = gcov_for(cxx[-1])
        call("env", "-u", "GCOV_PREFIX", "./counted", cwd=scratch)
        if _UNREAD.search(said := call("sh", "-c", '"$@" 2>&1', "sh", *gcov, "probe.gcda", cwd=scratch)):
            raise Failed(said)
    except (MissingError, Failed) as error:
        fix = f"Install the gcov or llvm-cov of the same release as {cxx[-1]}, and name it in GCOV if it isn't found."
        return Finding("gcov", str(error).strip().partition("\n")[0], Level.WARNING, fix)
    return Finding("gcov", f"{shlex.join(gcov)} reads this compiler's counts")


def build(project: Project) -> Finding:
    if backend := backend_for(project):
        return Finding("build", f"the project is built with {backend.describe()}")
    native = next(iter(native_sources(project)), None)
    if not native or project.settings.build.backend == "none":
        return Finding("build", "nothing is built")
    fix = "Unless a JIT compiles it, say how it is built: see tool.kernlane.build."
    return Finding("build", f"nothing is built, although there is {native}", Level.WARNING, fix)


def build_tools(project: Project) -> Iterator[Finding]:
    """With nothing to build, CMake's tools are still looked at, since JITs and tests may run them."""
    backend = backend_for(project) or CMakeBackend(project)
    for program in backend.programs:
        yield _program(program, backend.oldest_version(program), _needed_by(project))
    if backend_for(project) and not Path(sysconfig.get_path("include"), "Python.h").exists():
        yield Finding("Python", "its headers are missing", Level.WARNING, "To build an extension, install python3-dev.")
    if backend_for(project) and (empty := empty_submodules(project.root)):
        fix = "If the build needs them, run `git submodule update --init --recursive`."
        yield Finding("git", f"these submodules are empty: {', '.join(empty)}", Level.WARNING, fix)
    if absent := backend.missing_program():
        yield Finding("backend", f"{absent} is not found", Level.PROBLEM, "Install it, or correct build.command.")
    if missing := backend.missing_requirements():
        fix = "Install the build-system.requires of pyproject.toml. The lanes do that for their own environment."
        yield Finding("backend", f"{', '.join(missing)} is not installed", Level.PROBLEM, fix)


def _program(name: str, oldest: str | None, if_missing: Level) -> Finding:
    try:
        version = _numbers(call(name, "--version"))
    except Failed as failure:
        return Finding(name, gist(str(failure)), if_missing, f"Run `pip install {name}`.")
    if oldest and version < (wanted := _numbers(oldest)):
        text = f"{_dotted(version)}, and the project needs {_dotted(wanted)}"
        return Finding(name, text, Level.PROBLEM, f"Run `pip install --upgrade {name}`.")
    return Finding(name, _dotted(version))


def nvcc(devices: Sequence[Device], scratch: Path) -> Iterator[Finding]:
    """It is never required, since Triton brings its own compiler."""
    if not (program := shutil.which("nvcc", path=host.search_path())):
        fix = "For JITs that call it, as TileLang does, install the CUDA toolkit and put its bin folder on PATH."
        yield Finding("nvcc", "it is not on PATH", Level.WARNING, fix)
        return
    (scratch / "probe.cu").write_text("__global__ void probe() {}\n")
    try:
        release = _dotted(_numbers(call(program, "--version").partition("release")[2]))
        targets = sorted(call(program, "--list-gpu-code").split(), key=lambda name: (len(name), name))
        call(program, "-cubin", "probe.cu", cwd=scratch)
    except Failed as failure:
        fix = "Repair the toolkit, or give it a host compiler that it supports in NVCC_CCBIN."
        yield Finding("nvcc", gist(str(failure)), Level.WARNING, fix)
        return
    yield Finding("nvcc", f"CUDA {release}, for {' '.join(targets)}")
    for target in dict.fromkeys(device.target for device in devices):
        if target and (problem := why_unable(program, target)):
            what, _, fix = problem.partition("\n")[0].partition(f"{target}. ")
            yield Finding("nvcc", f"{what}{target}, which a GPU here is", Level.WARNING, fix)


def _needed_by(project: Project) -> Level:
    return Level.PROBLEM if backend_for(project) else Level.WARNING


def _numbers(text: str) -> tuple[int, ...]:
    """The first version in `text`."""
    return tuple(map(int, match[0].split("."))) if (match := re.search(r"\d+(\.\d+)*", text)) else ()


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
