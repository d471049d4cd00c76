"""Where the tests' imports come from, and where they did come from."""

import json
import os
import pkgutil
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from kernlane._build.stage import Stage
from kernlane._util import unmocked
from kernlane._util.installed import is_installed


def describe_imports(root: Path, stage: Stage | None, path: Path, *, insist: bool) -> dict[str, str]:
    """Write the file that `finder.install` follows, and give the variable that points to it.

    What was built always wins. Without a build, the checkout comes last, since it would hide an installed copy that
    has its extension. With `insist` its packages win all the same, as they must where another revision is installed.
    """
    folders = [str(folder) for folder in (root / "src", root) if folder.is_dir()]
    homes: dict[str, str] = {}
    sources: dict[str, str] = {}
    insisted = [str(home) for home in (root / "src", root / "python", root)] if insist else []
    winning = insisted or ([str(root / "src")] if stage else [])
    for home in reversed(winning):
        homes |= {module.name: home for module in pkgutil.iter_modules([home]) if module.ispkg}
    if stage:
        homes |= dict.fromkeys(stage.names, str(stage.site))
        sources = {str(copy): str(source) for copy, source in stage.sources.items() if copy.suffix == ".py"}
        folders.append(str(stage.site))
    path.write_text(json.dumps({"homes": homes, "sources": sources, "insisted": insisted, "fallback": folders}))
    return {"KERNLANE_IMPORTS": str(path)}


def mapped_files() -> set[str]:
    lines = os.fsdecode(unmocked.read("/proc/self/maps")).splitlines()
    return {line[line.index("/") :] for line in lines if "/" in line}


def loaded_copies(libraries: Iterable[str]) -> set[tuple[str, str]]:
    """Each of `libraries` that this process has mapped, by import or by ctypes, with the file that it came from."""
    mapped = mapped_files()
    return {(name, path) for name in libraries for path in mapped if path.endswith(f"/{name}")}


def places_of(modules: Iterable[str], root: Path) -> set[tuple[str, str]]:
    """For each of `modules` that this process has imported: its folders or its file, and each library below those.

    Any other library in the project, outside hidden folders and environments, comes with an empty name.
    """
    places = set()
    for name in modules:
        if type(module := sys.modules.get(name)) is ModuleType and (file := vars(module).get("__file__")):
            places |= {(name, os.fspath(place)) for place in vars(module).get("__path__", [file])}
    libraries = [path for path in mapped_files() if path.endswith(".so")]
    places |= {(name, path) for name, place in places for path in libraries if path.startswith(f"{place}/")}
    inside = (path for path in libraries if path.startswith(f"{root}/") and "/." not in path[len(str(root)) :])
    return places | {("", path) for path in inside if not is_installed(path) and not path.startswith(sys.prefix)}
