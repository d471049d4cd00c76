"""Refuses a run whose tests have loaded other code than the checkout's."""

import filecmp
import os
import pkgutil
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from kernlane._build.packages import BESIDE_A_PACKAGE, homes_of
from kernlane._build.sources import HEADERS, NATIVE, project_files
from kernlane._build.stage import Stage
from kernlane._config.settings import Project
from kernlane._impact.source.includes import Includes
from kernlane._model.errors import BuildError
from kernlane._os import git
from kernlane._selection.examples import is_test

_ENDS_A_NAME = re.compile(rb"\.[\w+]{1,5}\0")
_LONGEST_NAME = 256
_VERSION_FILE = re.compile(r"_*version_*(\.\w+)?", re.IGNORECASE)
_OR_ELSE = "To test what is installed all the same, pass --no-build."


def own_modules(project: Project) -> dict[str, Path]:
    """The folder or the file of each top-level package and module in the checkout, by name."""
    found: dict[str, Path] = {}
    for home in homes_of(project):
        for module in pkgutil.iter_modules([str(home)]):
            if module.name not in BESIDE_A_PACKAGE and not is_test(Path(f"{module.name}.py")):
                found.setdefault(module.name, home / (module.name if module.ispkg else f"{module.name}.py"))
    return found


def check_libraries(stage: Stage, loaded: Iterable[tuple[str, str]]) -> None:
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


def check_imports(project: Project, stage: Stage | None, loaded: Iterable[tuple[str, str]]) -> None:
    """`loaded` pairs names of `own_modules` with what the tests had of them: a folder, a module or a library."""
    checkout = _Checkout(project)
    for name, place in sorted(loaded):
        path = stage.sources.get(Path(place), Path(place)) if stage else Path(place)
        if (
            (stage and path.is_relative_to(stage.folder))
            or not path.exists()
            or (name and name not in checkout.modules)
        ):
            continue
        if ".so" in path.suffixes:
            checkout.check_age(name, path)
        else:
            checkout.check_copy(name, path)


class _Checkout:
    def __init__(self, project: Project) -> None:
        self._project, self._root = project, project.root
        self.modules: Mapping[str, Path] = own_modules(project)
        self._strangers: set[str] = set()

    @cached_property
    def _files(self) -> list[str]:
        return project_files(self._project)

    @cached_property
    def _native(self) -> dict[str, float]:
        """When each of the project's native files last changed."""
        ours = (
            file for file in self._files if file.endswith(NATIVE) and BESIDE_A_PACKAGE.isdisjoint(file.split("/")[:-1])
        )
        return {file: path.stat().st_mtime for file in ours if (path := self._root / file).is_file()}

    def check_copy(self, name: str, copy: Path) -> None:
        if (own := self.modules[name]).resolve() == copy.resolve():
            return
        paths = [path for file in self._files if (path := self._root / file).is_relative_to(own)]
        pairs = [(path, twin) for path in paths if (twin := copy / path.relative_to(own)).is_file()]
        is_the_project = canonicalize_name(name) in map(canonicalize_name, self._names_of_the_project())
        shared, modules = sum(path.suffix == ".py" for path, _ in pairs), sum(path.suffix == ".py" for path in paths)
        if not is_the_project and (len(pairs) < 2 or 2 * shared <= modules):
            self._strangers.add(name)  # Anybody's package may be called ``utils``.
        elif differing := next((path for path, twin in pairs if _differs(path, twin)), None):
            raise BuildError(
                f"the tests imported {name} from {copy}, which differs from this checkout in "
                f"{differing.relative_to(self._root)}, so they say nothing about the checkout. "
                f"Uninstall that copy, or install the checkout in editable mode. {_OR_ELSE}"
            )

    def check_age(self, name: str, library: Path) -> None:
        """One that git tracks has the time of the checkout, which tells nothing."""
        if name in self._strangers or self._is_tracked(library):
            return
        made_at = library.stat().st_mtime
        later = {file for file, changed_at in self._native.items() if changed_at > made_at}
        if later and (newer := next(filter(later.__contains__, self._sources_of(library)), None)):
            raise BuildError(
                f"the tests loaded {library}, which is older than its source {newer}. Rebuild it, or have Kernlane "
                f"build the project: see tool.kernlane.build. {_OR_ELSE}"
            )

    def _sources_of(self, library: Path) -> list[str]:
        """Unless it is stripped, a library has the names of the files that it was compiled from."""
        native, content = list(self._native), library.read_bytes()
        compiled = [file for file in native if not file.endswith(HEADERS)]
        ends = (match.end() for match in _ENDS_A_NAME.finditer(content))
        names = b"".join(
            content[max(0, end - _LONGEST_NAME) : end] for end in ends
        )  # Far less to search, for each file.
        if named := [file for file in compiled if any(name in names for name in _names_in_a_library(file))]:
            return sorted(Includes(self._root, native).closure(named, ()))
        return native if compiled and b"\0.symtab\0" not in content else []

    def _is_tracked(self, path: Path) -> bool:
        return os.path.relpath(path, self._root) in self._files and bool(git.head(self._root))

    def _names_of_the_project(self) -> Iterator[str]:
        yield from (self._root.name, str(self._project.pyproject.get("project", {}).get("name", "")))


def _differs(own: Path, installed: Path) -> bool:
    """A build may write the version into its copy of a file. One that git lists may have been deleted."""
    return not _VERSION_FILE.fullmatch(own.name) and not (own.is_file() and filecmp.cmp(own, installed, shallow=False))


def _names_in_a_library(file: str) -> list[bytes]:
    path = PurePosixPath(file)
    made = {".pyx": (".c", ".cpp"), ".cu": (".cu", ".cudafe1.cpp")}.get(path.suffix, (path.suffix,))
    return [os.fsencode(f"{path.stem}{suffix}\0") for suffix in made]
