"""Makes a process import the run's build, ahead of the working directory and of any editable install.

Every Python process of a run loads this, so it imports little.
"""

import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from kernlane._util.installed import is_installed


class _StagedLoader(SourceFileLoader):
    """Keeps ``__file__`` beside the built files, but takes the code from the source, where tracebacks should point."""

    def __init__(self, fullname: str, path: str, source: str) -> None:
        super().__init__(fullname, path)
        self._source = SourceFileLoader(fullname, source)

    def get_code(self, fullname: str) -> CodeType | None:
        return self._source.get_code(fullname)


class _Finder:
    def __init__(self, homes: dict[str, str], sources: dict[str, str], insisted: list[str]) -> None:
        self._homes = homes
        self._insisted = insisted
        self._sources = sources

    def find_spec(self, name: str, path: Sequence[str] | None, _target: ModuleType | None = None) -> ModuleSpec | None:
        home = self._homes.get(name.partition(".")[0])
        if home is None:
            return self._in_place_of_an_installed_copy(name, path) if self._insisted else None
        spec = PathFinder.find_spec(name, path or [home])
        if spec and not path and not spec.origin and spec.submodule_search_locations:
            # Other distributions may have parts of a namespace package.
            folders = (f"{folder or '.'}/{name}" for folder in (home, *sys.path))
            parts = (each for each in folders if os.path.isdir(each) and not os.path.exists(f"{each}/__init__.py"))  # noqa: PTH110, PTH112
            spec.submodule_search_locations = list(dict.fromkeys(parts))
        if spec and spec.origin in self._sources and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _StagedLoader(name, spec.origin, self._sources[spec.origin])
        return spec

    def _in_place_of_an_installed_copy(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """For a single module, or a part of a namespace package. Its name alone may be anybody's, as ``utils`` is."""
        if isinstance(path, list):  # An ordinary package's, which is not ours.
            return None
        ours = PathFinder.find_spec(name, ["/".join([home, *name.split(".")[:-1]]) for home in self._insisted])
        if ours and ours.origin and (usual := PathFinder.find_spec(name, path)) and usual.origin:
            folder, _, file = usual.origin.rpartition("/")
            return ours if is_installed(folder) and ours.origin.endswith(f"/{file}") else None
        return None


def install(description: str) -> None:
    """Follow the file that `imports.describe_imports` wrote."""
    with open(description, "rb") as file:  # noqa: PTH123
        imports = json.load(file)
    sys.meta_path.insert(0, _Finder(imports["homes"], imports["sources"], imports["insisted"]))
    sys.path += [folder for folder in imports["fallback"] if folder not in sys.path]
