"""What a build backend needs beyond ``build-system.requires``, which it can say only once it is installed."""

import json
import os
import subprocess
from pathlib import Path

from kernlane._config.declared import build_backend, uses_setuptools
from kernlane._config.settings import Project
from kernlane._model.errors import MissingError

# Each backend's name and module. Their hooks only read the project.
_ASKED = {"scikit_build_core": ("scikit-build-core", "scikit_build_core.build"), "mesonpy": ("meson-python", "mesonpy")}
# setuptools' own hook would run setup.py, and write an egg-info folder. All that it adds is wheel, before version 70.1.
_FOR_SETUPTOOLS = (
    "from importlib.util import find_spec; "
    "answer = [] if not find_spec('setuptools') or find_spec('setuptools.command.bdist_wheel') else ['wheel']"
)


def asked_by_the_backend(project: Project, python: Path) -> list[str]:
    """Such as setuptools-scm for scikit-build-core's dynamic version, or ninja and patchelf for meson-python."""
    if known := _ASKED.get(build_backend(project).partition(".")[0]):
        name, code = known[0], f"import {known[1]} as backend; answer = backend.get_requires_for_build_wheel()"
    elif uses_setuptools(project):
        name, code = "setuptools", _FOR_SETUPTOOLS
    else:
        return []
    env = {**os.environ, "PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)])}
    command = [str(python), "-I", "-B", "-c", f"{code}; import json; print(json.dumps(answer))"]
    asked = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)
    if asked.returncode:
        raise MissingError(f"{name} could not say what the build requires:\n{(asked.stdout + asked.stderr).strip()}")
    return list(json.loads(asked.stdout.splitlines()[-1]))
