"""What every process of a run inherits."""

import os
from collections.abc import Iterator
from pathlib import Path

from kernlane import _boot
from kernlane._build.imports import describe_imports
from kernlane._caching import routing
from kernlane._commands.build import Built
from kernlane._config import variants
from kernlane._devices.device import pinned_environment
from kernlane._kernels import boot as kernels
from kernlane._model.sanitizers import of_the_host
from kernlane._os import host
from kernlane._plan import Plan
from kernlane._sanitize import host as sanitizers
from kernlane._sanitize import preload
from kernlane._sanitize.allocator import boot as allocator
from kernlane._standin import install
from kernlane._tuning import boot
from kernlane._util import installed


def environment_for(plan: Plan, built: Built) -> dict[str, str]:
    env = {**os.environ, **pinned_environment(plan.devices), "PATH": host.search_path()}
    env |= {"KERNLANE_SIZE": plan.size, "KERNLANE_ROOT": str(plan.project.root)}
    if plan.request.seed is not None:  # A set of cases then has one order, and so its ids one meaning, in every run.
        env["PYTHONHASHSEED"] = env.get("PYTHONHASHSEED") or str(1 + plan.request.seed % (2**32 - 1))
    if not (plan.side or plan.request.compile_only):  # A benchmark must time what its users get.
        env |= host.huge_page_environment(env)
    for part in (install, boot, kernels, routing, preload, allocator):  # A run that a test starts has its own.
        env.pop(part.VARIABLE, None)
    env.pop(variants.PROGRAM, None)
    env |= describe_imports(plan.project.root, built.stage, plan.scratch / "imports.json", insist=bool(plan.side))
    env[installed.VARIABLE] = os.pathsep.join(_pip_targets(env.get("PYTHONPATH", ""), plan.project.root.resolve()))
    env["PYTHONPATH"] = _boot.python_path(env)
    if built.stage:
        env |= sanitizers.environment(of_the_host(plan.request.sanitize), built.stage.compiler, env)
        env["KERNLANE_BUILD_DIR"] = str(built.stage.build_folder)
        if (programs := built.stage.site / "bin").is_dir() and not programs.is_symlink():
            env["PATH"] = os.pathsep.join([str(programs), env["PATH"]])
    return env


def _pip_targets(search_path: str, root: Path) -> Iterator[str]:
    """The folders that ``pip install --target`` has filled. One that overlaps the project may hold its code too."""
    for folder in map(Path, filter(None, search_path.split(os.pathsep))):
        is_apart = not ((real := folder.resolve()).is_relative_to(root) or root.is_relative_to(real))
        if is_apart and any(folder.glob("*.dist-info/INSTALLER")):
            yield os.path.abspath(folder)  # noqa: PTH100  # As Python names the files in it.
