"""Which files a project consists of, as opposed to what builds, tools and runs have left in its folder."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kernlane._build.packages import BESIDE_A_PACKAGE
from kernlane._config.settings import Project
from kernlane._os import git
from kernlane._os.files import text_of
from kernlane._os.log import FILE_NAME

COMPILED = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".hip")
"""The suffixes of the sources that gcov can measure."""
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".ipp", ".tpp")
OTHER_LANGUAGES = {".pyx": "Cython", ".rs": "Rust", ".f": "Fortran", ".f90": "Fortran", ".F90": "Fortran"}
NATIVE = (*COMPILED, *HEADERS, *OTHER_LANGUAGES)

_PRODUCTS = (".a", ".d", ".gcda", ".gcno", ".o", ".pyc", ".so")
_SIGNS_OF_A_FOREIGN_FOLDER = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", "meson-private", FILE_NAME)


def project_files(project: Project) -> list[str]:
    """Paths from the root: what git does not ignore, in submodules too, and all of ``build.required_paths``.

    Of the files that git does not track, those that look like products are left out.
    """
    root, state = project.root, f"{os.path.relpath(project.state, project.root)}/"
    required = (file for name in project.settings.build.required_paths for file in _all_below(root, name))
    return sorted({name for name in (*_files_in(root), *required) if not name.startswith(state)})


def signature(path: str | Path) -> list[int] | None:
    """It changes when the file does. ``None`` if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [status.st_size, status.st_mtime_ns]


def repository_of(project: Project) -> Path:
    """The top of the checkout that tracks the project, or else the project's own root."""
    top = next((each for each in (project.root, *project.root.parents) if (each / ".git").exists()), project.root)
    with suppress(git.GitError):
        return top if top == project.root or git.git(project.root, "ls-files", "--cached") else project.root
    return project.root


def files_for_a_build(project: Project) -> list[str]:
    """`project_files`, and the rest of its repository, since a project in a subfolder may compile sources beside it."""
    if (top := repository_of(project)) == project.root:
        return project_files(project)
    around = (os.path.relpath(f"{top}/{name}", project.root) for name in _files_in(top))
    return [*project_files(project), *sorted(name for name in around if name.startswith("../"))]


def own_files(project: Project) -> list[str]:
    """`project_files`, less those of its submodules. A source archive has these without their ``.git``."""
    declared = re.findall(r"^\s*path\s*=\s*(.+?)/?\s*$", text_of(project.root / ".gitmodules"), re.MULTILINE)
    folders = tuple(f"{folder}/" for folder in declared)
    return [name for name in project_files(project) if not name.startswith(folders)]


def native_sources(project: Project) -> list[str]:
    """Those that seem to be a part of the product. Headers are left out."""
    native = (name for name in own_files(project) if name.endswith((*COMPILED, *OTHER_LANGUAGES)))
    return [name for name in native if BESIDE_A_PACKAGE.isdisjoint(name.split("/")[:-1])]


def empty_submodules(root: Path) -> list[str]:
    """By git's index, since ``.gitmodules`` may name some that are long gone."""
    return [name for name in git.submodules(root) if not (root / name).is_dir() or not any((root / name).iterdir())]


def _files_in(root: Path) -> Iterator[str]:
    try:
        entries = git.listing(root)
    except git.GitError:
        entries = {}
    if not entries:  # There is no repository, or this folder is one that a repository ignores.
        yield from _untracked(root, _walk(root))
        return
    untracked = _untracked(root, (name for name, is_tracked in entries.items() if not is_tracked))
    for name in (*(name for name, is_tracked in entries.items() if is_tracked), *untracked):
        if not os.path.isdir(path := f"{root}/{name}") or os.path.islink(path):  # noqa: PTH112, PTH114
            yield name
        elif Path(path, ".git").exists() or not entries[name] or os.listdir(path):  # noqa: PTH208
            yield from (f"{name.rstrip('/')}/{inner}" for inner in _files_in_submodule(Path(path)))


def _files_in_submodule(folder: Path) -> Iterator[str]:
    """Without its ``.git``, git would answer for the enclosing repository."""
    return _files_in(folder) if (folder / ".git").exists() else _untracked(folder, _walk(folder))


def _untracked(root: Path, names: Iterable[str]) -> Iterator[str]:
    verdicts = {"": False}

    def is_foreign(folder: str) -> bool:
        if folder not in verdicts:
            verdicts[folder] = is_foreign(folder.rpartition("/")[0]) or _is_foreign(root, folder)
        return verdicts[folder]

    for name in names:
        folder, _, file = name.rpartition("/")
        if not (is_foreign(folder) or file.startswith(".") or file.endswith(_PRODUCTS) or ".so." in file):
            yield name


def _is_foreign(root: Path, folder: str) -> bool:
    name = folder.rpartition("/")[2]
    if folder in ("build", "dist") or name.startswith(".") or name.endswith((".egg-info", "__pycache__")):
        return True
    return any((root / folder / sign).exists() for sign in _SIGNS_OF_A_FOREIGN_FOLDER)


def _walk(root: Path) -> Iterator[str]:
    """A link to a folder counts as a file, as it does for git."""
    for parent, folders, files in os.walk(root):
        prefix = "" if parent == str(root) else f"{os.path.relpath(parent, root)}/"
        links = [name for name in folders if Path(parent, name).is_symlink()]
        folders[:] = [name for name in folders if not _is_foreign(root, prefix + name)]
        yield from (prefix + name for name in (*files, *links))


def _all_below(root: Path, name: str) -> Iterator[str]:
    if not (root / name).resolve().is_relative_to(root) or (root / name).is_symlink():
        return
    if (root / name).is_file():
        yield name
    for parent, folders, files in os.walk(root / name):
        folders[:] = [each for each in folders if each not in (".git", "__pycache__")]
        yield from (os.path.relpath(f"{parent}/{file}", root) for file in files if file != ".git")
