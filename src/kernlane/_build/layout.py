"""Decides what a stage holds: the installed files, joined with the packages that they were installed into."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import takewhile
from pathlib import Path

from kernlane._build.backends.backend import PREFIX, Backend
from kernlane._build.packages import NOT_THE_PRODUCT, homes_of
from kernlane._config.settings import Project
from kernlane._util.installed import PACKAGE_FOLDERS


@dataclass(frozen=True)
class Layout:
    """`built` and `sources` map paths below the import root to the files that belong there."""

    home: Path
    """The import root, relative to the project: ``src``, say, or ``.``."""
    built: dict[Path, Path]
    sources: dict[Path, Path]
    beside: dict[Path, Path] = field(default_factory=dict)
    """What the build puts into the project outside its packages, by the path from the project's root."""

    @property
    def names(self) -> list[str]:
        """The top-level packages and modules."""
        modules = (path for path in (*self.built, *self.sources) if _is_module(path))
        return sorted({path.parts[0].partition(".")[0] for path in modules} - {"bin", "lib", "share", ""})

    @property
    def libraries(self) -> list[str]:
        return sorted(str(path) for path in (*self.built, *self.beside) if ".so" in path.suffixes)


def plan_layout(backend: Backend, installed: Path, build_folder: Path, copies: Mapping[str, str]) -> Layout:
    """`copies` are the `plain_copies` when the build was made. The stage has the project's files of today instead."""
    root, homes = backend.project.root, homes_of(backend.project)
    built, beside, sources = {}, {}, {}
    for file in _files(installed):
        name = file.relative_to(installed)
        if (path := _import_path(name, homes)) is None:
            beside[("/" / name).relative_to(root)] = file
        elif str(name) not in copies:
            built[path] = file
        elif (source := root / copies[str(name)]).exists():
            sources[path] = source
    if backend.may_install_nothing and not any(path.suffix == ".so" for path in (*built, *beside)):
        built |= _uninstalled_extensions(build_folder, homes)
    tops = {path.parts[0] for path in (*built, *sources)}
    packages = {top: home / top for home in reversed(homes) for top in tops if _is_package(home / top)}
    home = next((home for home in homes if any(folder.parent == home for folder in packages.values())), root)
    packages |= {path.parts[0]: file.parent for path, file in sources.items() if path.parts[1:] == ("__init__.py",)}
    return Layout(home.relative_to(root), built, _package_files(packages, built) | sources, beside)


def plain_copies(project: Project, installed: Path, files: Iterable[str]) -> dict[str, str]:
    """For each installed file that is only a copy, by its path below `installed`, the name of the project's own.

    A project may install a folder under another name, so the file whose path ends most like the copy's is taken.
    """
    namesakes = defaultdict(list)
    for name in files:
        namesakes[name.rpartition("/")[2]].append(name)
    copies = {}
    for file in _files(installed):
        likeliest = sorted(namesakes[file.name], key=lambda name: (-_shared_ending(file, Path(name)), len(name)))
        if not file.stat().st_size:  # Any empty file would match.
            likeliest = [name for name in likeliest if _shared_ending(file, Path(name)) > 1]
        if twin := next((name for name in likeliest if _are_alike(project.root / name, file)), None):
            copies[str(file.relative_to(installed))] = twin
    return copies


def _shared_ending(one: Path, other: Path) -> int:
    pairs = zip(reversed(one.parts), reversed(other.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _are_alike(source: Path, copy: Path) -> bool:
    return source.is_file() and filecmp.cmp(source, copy, shallow=False)


def _import_path(installed: Path, homes: list[Path]) -> Path | None:
    """Where a file belongs below the import root, from its path below the build's destination.

    ``None`` for one that goes into the project, and that is neither a module nor in a package.
    """
    parts = installed.parts
    for index in reversed(range(len(parts) - 1)):
        if parts[index] in PACKAGE_FOLDERS:
            return Path(*parts[index + 1 :])
    if parts[0] == PREFIX:
        return Path(*parts[1:])
    if not (home := next((home for home in homes if ("/" / installed).is_relative_to(home)), None)):
        return installed
    top = (path := ("/" / installed).relative_to(home)).parts[0]
    is_imported = _is_package(home / top) or (_is_module(path) and top not in NOT_THE_PRODUCT)
    return path if is_imported or top == "bin" else None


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
    files = {top / file.relative_to(folder): file for top, folder in packages.items() for file in _files(folder)}
    return {
        path: file
        for path, file in files.items()
        if path not in built and not (path.suffix == ".so" and _without_suffixes(path) in extensions)
    }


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
