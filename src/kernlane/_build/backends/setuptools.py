"""Builds with setuptools: plain extensions, Cython, pybind11, torch's extensions, or a ``setup.py`` that runs CMake."""

import importlib.util
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from kernlane._build.backends import wheels
from kernlane._build.backends.backend import PREFIX
from kernlane._build.backends.pep517 import Pep517Backend
from kernlane._build.log import BuildLog
from kernlane._config.settings import Project
from kernlane._os import host
from kernlane._os.files import text_of

_BUILDS_NATIVE_CODE = re.compile(
    r"^[^#\n]*(ext_modules|Extension\(|cythonize|build_ext|skbuild|cffi_modules|rust_extensions|['\"]cmake['\"])",
    re.MULTILINE,
)


class SetuptoolsBackend(Pep517Backend):
    folder_name = "setuptools"

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        script = text_of(project.root / "setup.py").lower()
        self.programs = ("cmake", "ninja") if "cmake" in script else ("ninja",) if "cpp_extension" in script else ()

    @classmethod
    def applies_to(cls, project: Project) -> bool:
        """Settings for CMake say that Kernlane is to run CMake itself. So it does if there is no setuptools."""
        build, has_cmake = project.settings.build, (project.root / "CMakeLists.txt").exists()
        if build.source != "." or (has_cmake and (build.defines or not importlib.util.find_spec("setuptools"))):
            return False
        declares = "ext-modules" in project.pyproject.get("tool", {}).get("setuptools", {})
        is_native = declares or _BUILDS_NATIVE_CODE.search(text_of(project.root / "setup.py"))
        return cls.is_the_declared_backend(project) and bool(is_native)

    @classmethod
    def is_the_declared_backend(cls, project: Project) -> bool:
        return wheels.declared_backend(project).partition(".")[0] == "setuptools"

    def describe(self) -> str:
        return "setuptools"

    def run(self, folder: Path, destination: Path, env: Mapping[str, str], log: BuildLog) -> None:
        """It makes no wheel: the ``bdist_wheel`` of many CUDA libraries downloads a release in place of building."""
        wheels.require_modules("setuptools")
        source, site = self.mirror(folder).root, destination / PREFIX
        script = ["setup.py"] if (source / "setup.py").exists() else ["-c", "import setuptools; setuptools.setup()"]
        steps = ["build", f"--build-lib={site}", "install_egg_info", f"--install-dir={site}"]
        steps += ["install_scripts", f"--install-dir={site / 'bin'}"]
        jobs = {"CMAKE_BUILD_PARALLEL_LEVEL": str(host.cpu_count())}
        log.run("building", [sys.executable, *script, *steps], jobs | self.environment(env), source)
