"""Builds through pip with any backend, in a copy of the project."""

import importlib.util
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from kernlane._build.backends import wheels
from kernlane._build.backends.cmake import defines_of
from kernlane._build.backends.watched import MirroredBackend
from kernlane._build.log import BuildLog
from kernlane._build.sources import COMPILED, native_sources
from kernlane._config.settings import Project
from kernlane._os.files import text_of
from kernlane._os.log import log as run_log

_MAKE_NATIVE_CODE = re.compile(r"maturin|hatch.cython|py.build.cmake|sipbuild|scikit.build|enscons", re.IGNORECASE)
_FOR_EXTENSIONS = re.compile(r"cython|pybind11|nanobind|ext_modules", re.IGNORECASE)
_PRETENDED_VERSION = "SETUPTOOLS_SCM_PRETEND_VERSION"


class Pep517Backend(MirroredBackend):
    folder_name = "pip"

    @classmethod
    def applies_to(cls, project: Project) -> bool:
        """A backend or a hook of the project's own may do anything, so it counts only beside native sources."""
        system, tools = project.pyproject.get("build-system", {}), project.pyproject.get("tool", {})
        has_cmake = (project.root / "CMakeLists.txt").exists()
        if project.settings.build.source != "." or (
            has_cmake and (project.settings.build.defines or "backend-path" in system)
        ):
            return False
        if _MAKE_NATIVE_CODE.search(str(system)):
            return True
        if "backend-path" in system:
            return bool(
                _FOR_EXTENSIONS.search(str(system) + text_of(project.root / "setup.py")) or _has(project, ".pyx")
            )
        has_a_hook = "build" in tools.get("poetry", {}) or "'custom':" in str(tools.get("hatch", {}).get("build"))
        return (
            (has_a_hook or (project.root / "pdm_build.py").exists())
            and not has_cmake
            and _has(project, ".pyx", *COMPILED)
        )

    @classmethod
    def is_the_declared_backend(cls, project: Project) -> bool:
        return True

    def describe(self) -> str:
        return f"pip and {wheels.declared_backend(self.project)}"

    def run(self, folder: Path, destination: Path, env: Mapping[str, str], log: BuildLog) -> None:
        wheels.require_modules("pip")
        log.run("building", wheels.pip_command(self.mirror(folder).root, destination, {}), self.environment(env))

    def missing_requirements(self) -> list[str]:
        return wheels.missing_requirements(self.project)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """By convention, a backend that drives CMake passes ``CMAKE_ARGS`` on to it."""
        defines = shlex.join(f"-D{name}={value}" for name, value in defines_of(self.project).items())
        arguments = {"CMAKE_ARGS": f"{env.get('CMAKE_ARGS', '')} {defines}".strip()} if defines else {}
        return {**self._version_from_git(env), **env, **arguments}

    def _version_from_git(self, env: Mapping[str, str]) -> dict[str, str]:
        """The copy is no checkout, so setuptools-scm is asked in the project itself."""
        requirements = str(self.project.pyproject.get("build-system", ""))
        if not re.search(r"setuptools.scm|hatch.vcs|^$", requirements) or not importlib.util.find_spec(
            "setuptools_scm"
        ):
            return {}
        code = "import setuptools_scm; print(setuptools_scm.get_version(search_parent_directories=True))"
        asked = subprocess.run([sys.executable, "-c", code], cwd=self.project.root, env=env, capture_output=True)
        if asked.returncode:
            run_log.info("setuptools-scm finds no version: %s", asked.stderr.decode(errors="replace").strip())
            return {}
        return {_PRETENDED_VERSION: asked.stdout.decode().split()[-1]}


def _has(project: Project, *suffixes: str) -> bool:
    return any(name.endswith(suffixes) for name in native_sources(project))
