"""Where the tests' imports come from, and the proof that they did."""

import json
import os
import pkgutil
from collections.abc import Iterable
from pathlib import Path

from kernlane._build.stage import Stage
from kernlane._model.errors import BuildError
from kernlane._util import unmocked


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


def check_origins(stage: Stage, loaded: Iterable[tuple[str, str]]) -> None:
    """Refuse a run whose tests loaded a namesake of a library that was built, and not the library itself."""
    loaded = sorted(loaded)
    ours = {name for name, path in loaded if Path(path).is_relative_to(stage.folder)}
    for name, path in loaded:
        # A bare file name, such as _C.so, can also belong to an unrelated package.
        if not Path(path).is_relative_to(stage.folder) and ("/" in name or name not in ours):
            raise BuildError(
                f"the tests loaded {path} instead of this build's {name}, so they say nothing about this build. "
                "Delete or uninstall that copy, or stop the tests from loading it by its path."
            )
