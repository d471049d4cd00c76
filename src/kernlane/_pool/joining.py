"""Brings a process that started before the build into the run, as ``sitecustomize`` does the later ones."""

import importlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from kernlane._build import finder
from kernlane._coverage import recording


def join_the_run(before: Mapping[str, str], env: Mapping[str, str]) -> None:
    """It started with the variables `before`, and should have had `env`. What its imports have set since stays."""
    for name in before.keys() - env.keys():
        os.environ.pop(name, None)
    os.environ.update(env.items() - before.items())
    if "KERNLANE_COVERAGE" in env.keys() - before.keys():
        recording.start(env["KERNLANE_COVERAGE"])
    finder.install(env["KERNLANE_IMPORTS"])
    importlib.invalidate_caches()  # The build may have made a folder that is on the path.


def has_imported_too_soon(root: Path) -> bool:
    """Whether a loaded module is the project's, or would now be found elsewhere, as in the build."""
    for name, module in list(sys.modules.items()):
        if "." in name or name in sys.stdlib_module_names or name in ("kernlane", "sitecustomize"):
            continue
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec and spec.has_location and spec.name == name:
            now = next(filter(None, (each.find_spec(name, None) for each in sys.meta_path)), spec)
            file = Path(spec.origin)
            if now.origin != spec.origin or (file.is_relative_to(root) and "site-packages" not in file.parts):
                return True
    return False
