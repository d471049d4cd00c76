"""Where a project keeps the Python packages that are its product."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from kernlane._config.settings import Project
from kernlane._os.files import text_of

VENDORED = frozenset({"3rdparty", "deps", "extern", "external", "third_party", "third-party", "thirdparty", "vendor"})
NOT_THE_PRODUCT = frozenset(
    {
        *("asv_bench", "bench", "benchmark", "benchmarks", "build", "ci", "dist", "doc", "docs", "scripts"),
        *("test", "tests", "testing"),
        *VENDORED,
    }
)
"""The usual names of top-level folders that hold something else."""
BESIDE_A_PACKAGE = NOT_THE_PRODUCT | {"demo", "demos", "example", "examples", "samples", "tools", "tutorials"}
_PACKAGE_DIR = re.compile(r"""package_dir\s*=\s*(?:\{\s*(?:''|"")\s*:\s*['"]|=\s*)([\w./-]+)""")


def homes_of(project: Project) -> list[Path]:
    """The folders in which the project may keep its packages: those that it declares, and then the usual ones."""
    root, tools = project.root, project.pyproject.get("tool", {})
    wheel = tools.get("scikit-build", {}).get("wheel", {}).get("packages", [])
    declared: list[Path | str] = [Path(path).parent for path in (wheel.values() if isinstance(wheel, dict) else wheel)]
    setuptools = tools.get("setuptools", {})
    declared += [folder for package, folder in setuptools.get("package-dir", {}).items() if not package]
    if isinstance(packages := setuptools.get("packages"), dict):
        declared += packages.get("find", {}).get("where", [])
    declared += (home for name in ("setup.py", "setup.cfg") for home in _PACKAGE_DIR.findall(text_of(root / name)))
    declared += ["lib"] if any(root.glob("lib/*/__init__.py")) and not (root / "lib/__init__.py").exists() else []
    homes = (Path(os.path.normpath(root / home)) for home in (*declared, "src", "python", "."))
    return [home for home in dict.fromkeys(homes) if home.is_dir() and home.resolve().is_relative_to(root)]


def packages_of(project: Project, files: Iterable[str]) -> dict[str, Path]:
    """The folder of each top-level package, by its name. A folder that only holds packages is a namespace package."""
    homes = homes_of(project)
    found: dict[str, Path] = {}
    for marker in sorted(project.root / name for name in files if PurePosixPath(name).name == "__init__.py"):
        # A home that is itself a package, as ``src`` may be, is found again from the root.
        home = next(home for home in homes if home in marker.parent.parents or home == project.root)
        if marker.parent != home and (name := marker.relative_to(home).parts[0]).isidentifier():
            found.setdefault(name, home / name)
    products = {name: folder for name, folder in found.items() if name not in NOT_THE_PRODUCT}
    return {name: folder for name, folder in products.items() if name not in BESIDE_A_PACKAGE} or products
