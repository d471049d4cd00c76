"""Decides what a stage holds: the installed files, joined with the packages that they were installed into."""

import filecmp
import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from kernlane._build.backends.backend import PREFIX, Backend


@dataclass(frozen=True)
class Layout:
    """`built` and `sources` map paths below the import root to the files that belong there."""

    home: Path
    """The import root, relative to the project: ``src``, say, or ``.``."""
    built: dict[Path, Path]
    sources: dict[Path, Path]

    @property
    def names(self) -> list[str]:
        """The top-level packages and modules."""
        modules = (path for path in (*self.built, *self.sources) if _is_module(path))
        return sorted({path.parts[0].partition(".")[0] for path in modules} - {"bin", "lib", "share", ""})

    @property
    def libraries(self) -> list[str]:
        return sorted(str(path) for path in self.built if ".so" in path.suffixes)


def plan_layout(backend: Backend, installed: Path, build_folder: Path) -> Layout:
    root, homes = backend.project.root, _homes(backend)
    built = {_import_path(file.relative_to(installed), homes): file for file in _files(installed)}
    if not any(path.suffix == ".so" for path in built):
        built |= _uninstalled_extensions(build_folder, homes)
    tops = {path.parts[0] for path in built}
    packages = {top: home for home in reversed(homes) for top in tops if _is_package(home / top)}
    sources = {path: twin for path, file in built.items() if (twin := _twin(path, file, homes))}
    if not backend.installs_whole_packages:
        sources |= _package_files(packages, built)
    home = next((home for home in homes if home in packages.values()), root)
    return Layout(home.relative_to(root), {p: file for p, file in built.items() if p not in sources}, sources)


def _homes(backend: Backend) -> list[Path]:
    """The folders in which the project may keep its packages."""
    root = backend.project.root
    homes = [*backend.package_homes(), root / "src", root / "python", root]
    return [home for home in dict.fromkeys(homes) if home.is_dir() and home.resolve().is_relative_to(root)]


def _import_path(installed: Path, homes: list[Path]) -> Path:
    """Where a file belongs below the import root, from its path below the build's destination."""
    parts = installed.parts
    for index in reversed(range(len(parts) - 1)):
        if parts[index] in ("site-packages", "dist-packages"):
            return Path(*parts[index + 1 :])
    if parts[0] == PREFIX:
        return Path(*parts[1:])
    absolute = "/" / installed
    return next((absolute.relative_to(home) for home in homes if absolute.is_relative_to(home)), installed)


def _uninstalled_extensions(build_folder: Path, homes: list[Path]) -> dict[Path, Path]:
    """With no install rules, an extension goes into the package whose folder it was built in, or else at the top."""
    found = {}
    for file in _files(build_folder):
        if file.suffix == ".so" and _is_module(file):
            parts = file.relative_to(build_folder).parts
            inside = (i for i, part in enumerate(parts) if any(_is_package(home / part) for home in homes))
            found[Path(*parts[next(inside, -1) :])] = file
    return found


def _package_files(packages: dict[str, Path], built: dict[Path, Path]) -> dict[Path, Path]:
    """The packages' own files, less those that the build replaces, such as a stale extension built in place."""
    extensions = {_without_suffixes(path) for path in built if path.suffix == ".so"}
    files = {file.relative_to(home): file for top, home in packages.items() for file in _files(home / top)}
    return {
        path: file
        for path, file in files.items()
        if path not in built and not (path.suffix == ".so" and _without_suffixes(path) in extensions)
    }


def _twin(path: Path, file: Path, homes: list[Path]) -> Path | None:
    """The Python source of which an installed file is a plain copy."""
    candidates = (home / path for home in homes if path.suffix == ".py")
    return next((twin for twin in candidates if twin.is_file() and filecmp.cmp(twin, file, shallow=False)), None)


def _is_package(folder: Path) -> bool:
    return folder.is_dir() and any(folder.glob("*.py"))


def _is_module(path: Path) -> bool:
    stem, dot, suffix = path.name.partition(".")
    if suffix == "so":
        return not stem.startswith("lib")
    return dot + suffix in (".py", *EXTENSION_SUFFIXES)


def _without_suffixes(path: Path) -> Path:
    return path.parent / path.name.partition(".")[0]


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name not in ("__pycache__", "CMakeFiles")]
        yield from (path for name in names if (path := Path(parent, name)).exists())
