"""Which of a project's files the report is about."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path

from kernlane._build.packages import BESIDE_A_PACKAGE, NOT_THE_PRODUCT, homes_of, packages_of
from kernlane._build.sources import NATIVE, own_files, project_files
from kernlane._config.settings import Project
from kernlane._model.errors import UsageError
from kernlane._util.installed import is_installed
from kernlane._util.text import suggest

_TESTS = ("test_*.py", "*_test.py", "conftest.py")
_TOOLING = ("noxfile.py", "setup.py", "tasks.py")
_SIGNS_OF_A_FOREIGN_FOLDER = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", ".git")


@dataclass(frozen=True)
class Scope:
    root: Path
    sources: tuple[Path, ...]
    omit: tuple[str, ...]
    examples: frozenset[Path] = frozenset()
    """These are measured even if they are named like tests."""
    files: tuple[str, ...] = ()
    """All that the project consists of."""
    products: frozenset[Path] | None = None
    """If the user has named no sources and the project has packages: those, and the modules that it installs."""

    def name_of(self, path: Path) -> str | None:
        """The path that the report gives a file, or ``None`` if it is left out."""
        path = Path(os.path.normpath(path))
        source = next((source for source in self.sources if path.is_relative_to(source)), None)
        if source is None or self.is_omitted(name := str(path.relative_to(self.root))):
            return None
        is_test = any(fnmatchcase(path.name, pattern) for pattern in _TESTS) and path not in self.examples
        if is_test or not self._is_wanted(path) or not path.is_file():
            return None
        steps = (path, *path.parents)[: len(path.parts) - len(source.parts)]
        return None if any(self._is_foreign(step, source) for step in steps) else name

    @property
    def is_the_default(self) -> bool:
        return self.sources == (self.root,)

    def is_omitted(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.omit)

    def with_installed(self, files: Iterable[Path]) -> "Scope":
        """What the build installs is the product too, wherever the project keeps it."""
        if self.products is None:
            return self
        return replace(self, products=self.products.union(file for file in files if file.suffix == ".py"))

    def python_files(self) -> dict[str, Path]:
        """By name. Those that no test imports too."""
        return {name: path for path in self._python_paths() if (name := self.name_of(path))}

    def _python_paths(self) -> Iterator[Path]:
        for source in self.sources:
            if source.suffix == ".py":
                yield source
            for parent, folders, names in os.walk(source):
                folders[:] = [name for name in folders if not self._is_foreign(Path(parent, name), source)]
                yield from (Path(parent, name) for name in names if name.endswith(".py"))

    @cached_property
    def native_files(self) -> dict[Path, str]:
        """The name of each native source and header, by the path that its links lead to.

        A file that the project has both by itself and through a link goes by its own name.
        """
        paths = (path for name in self.files for path in self._native_at(name))
        names = {path: name for path in paths if (name := self.name_of(path)) and not _is_made_by_cython(path)}
        return {path.resolve(): names[path] for path in sorted(names, key=_is_linked)[::-1]}

    def _native_at(self, name: str) -> Iterable[Path]:
        if name.endswith(NATIVE):
            return [self.root / name]
        if "." in name.rpartition("/")[2][1:]:
            return ()
        is_a_linked_folder = (path := self.root / name).is_symlink() and path.is_dir()
        return (each for each in path.rglob("*") if each.name.endswith(NATIVE)) if is_a_linked_folder else ()

    def _is_wanted(self, path: Path) -> bool:
        *folders, _ = path.relative_to(self.root).parts
        if self.products is None or path in self.examples:
            return path.suffix == ".py" or not self.is_the_default or BESIDE_A_PACKAGE.isdisjoint(folders)
        if {"test", "tests"}.intersection(folders):
            return False
        if not self.products.isdisjoint((path, *path.parents)):
            return True
        return path.suffix != ".py" and BESIDE_A_PACKAGE.isdisjoint(folders)

    def _is_foreign(self, path: Path, source: Path) -> bool:
        """Hidden folders, environments, build folders and submodules, and by default the usual non-product names."""
        is_at_the_top = source == self.root == path.parent
        if path.name.startswith(".") or (is_at_the_top and path.name in (*NOT_THE_PRODUCT, *_TOOLING)):
            return True
        return is_installed(path.name) or self._has_foreign_signs(path)

    @cached_property
    def _has_foreign_signs(self) -> Callable[[Path], bool]:
        return cache(lambda path: any((path / sign).exists() for sign in _SIGNS_OF_A_FOREIGN_FOLDER))


def _is_linked(path: Path) -> bool:
    return path.resolve() != path


def _is_made_by_cython(path: Path) -> bool:
    return path.suffix in (".c", ".cpp") and path.with_suffix(".pyx").exists()


def coverage_scope(project: Project, flag: Sequence[str], examples: Iterable[Path]) -> Scope:
    place = "--coverage-sources" if flag else "tool.kernlane.coverage.sources"
    names, sources = flag or project.settings.coverage.sources, []
    for name in names or (".",):
        source = Path(os.path.normpath(project.root / name))
        if not source.is_relative_to(project.root):
            raise UsageError(f"{place}: {name!r} is outside {project.root}. Name a path inside the project.")
        if not source.exists():
            beside = (os.path.relpath(entry, project.root) for entry in source.parent.glob("[!.]*"))
            raise UsageError(f"{place}: {name!r} does not exist in {project.root}. {suggest(name, beside)}")
        sources.append(source)
    files = tuple(project_files(project) if names else own_files(project))
    products = None if names else _products(project, files)
    return Scope(project.root, tuple(sources), project.settings.coverage.omit, frozenset(examples), files, products)


def _products(project: Project, files: Sequence[str]) -> frozenset[Path] | None:
    """All of a folder such as ``src`` is the product, with or without an ``__init__.py``."""
    if not (packages := packages_of(project, files).values()):
        return None
    modules = project.pyproject.get("tool", {}).get("setuptools", {}).get("py-modules", ())
    homes = (home for home in homes_of(project) if home != project.root)
    return frozenset([*packages, *homes, *(project.root / f"{name}.py" for name in modules)])
