"""Lets folders of tests use the same module names, as if each folder ran in a process of its own.

Python keeps one module for each name, so the second ``test_rms_norm.py`` fails to collect, and ``import rms_norm``
silently gives the first folder's. Whenever pytest moves to another folder, this puts that folder first on
``sys.path``, and swaps the modules whose names now mean another file. Each file is still imported only once.
"""

import functools
import os
import sys
from collections.abc import Generator
from pathlib import Path
from types import ModuleType

import pytest

from kernlane import _compat

__tracebackhide__ = True


class SameNames:
    def __init__(self, config: pytest.Config) -> None:
        self._root = config.rootpath
        self._append = _compat.early_options(config).importmode == "append"
        self._original = set(sys.path)
        self._folders: set[str] = set()
        self._chain: list[str] = []
        self._shelf: dict[str, dict[str, dict[str, ModuleType]]] = {}
        """Modules out of use: by top-level name, then by folder, with their submodules."""
        self._names_in = functools.cache(_names_in)
        self._import_root = functools.cache(_import_root)
        _compat.wrap_conftest_imports(config.pluginmanager, lambda path: self._enter(path.parent))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, object, object]:
        if isinstance(collector, pytest.Module):
            self._enter(collector.path.parent)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._enter(item.path.parent)
        return (yield)

    def _enter(self, folder: Path) -> None:
        home = self._import_root(folder)
        if self._chain[:1] == [str(home)]:
            return
        self._folders.add(str(home))
        left, self._chain = self._chain, [name for name in map(str, (home, *home.parents)) if name in self._folders]
        self._reorder_path()
        for name in set(self._shelf).union(*map(self._names_in, {*left, *self._chain})):
            if name in sys.modules or name in self._shelf:
                self._settle(name)

    def _reorder_path(self) -> None:
        """Other test folders go last. They stay, since under plain pytest a suite may come to rely on them."""
        entries = [entry for entry in dict.fromkeys(sys.path) if entry not in self._chain]
        others = [entry for entry in entries if self._is_another_test_folder(entry)]
        usual = [entry for entry in entries if entry not in others]
        sys.path[:] = [*usual, *self._chain, *others] if self._append else [*self._chain, *usual, *others]

    def _settle(self, name: str) -> None:
        """Make `name` mean what a fresh import would find now."""
        loaded = _folder_of(name)
        if name in sys.modules and (loaded is None or not self._is_local(loaded)):
            return
        providers = [entry for entry in map(str, sys.path) if name in self._names_in(entry)]
        # As in Python, a module or a regular package anywhere on the path beats a folder with no __init__.py.
        wanted = next((entry for entry in providers if self._names_in(entry)[name]), None)
        if wanted is None and loaded and not self._is_another_test_folder(loaded):
            return
        wanted = wanted or next(iter(providers), loaded)
        if wanted == loaded:
            return
        shelf = self._shelf.setdefault(name, {})
        if loaded:
            shelf[loaded] = {member: sys.modules.pop(member) for member in _family(name)}
        sys.modules.update(shelf.pop(wanted or "", {}))

    def _is_another_test_folder(self, folder: str) -> bool:
        return folder in self._folders and folder not in self._chain and folder not in self._original

    def _is_local(self, folder: str) -> bool:
        """Whether it is one of the project's own import roots, as opposed to an environment's or the build's."""
        if folder in self._folders:
            return True
        inside = folder in sys.path and Path(folder).is_relative_to(self._root) and not folder.startswith(sys.prefix)
        return inside and not any(part.startswith(".") for part in Path(folder).relative_to(self._root).parts)


def _import_root(folder: Path) -> Path:
    """The folder that pytest puts on ``sys.path`` for a file in `folder`."""
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder = folder.parent
    return folder


def _names_in(folder: str) -> dict[str, bool]:
    """The top-level Python names there. The value is false for a namespace package."""
    if not os.path.isdir(folder) or not os.access(folder, os.R_OK):  # noqa: PTH112
        return {}
    packages = {
        entry.name: (entry / "__init__.py").exists() for entry in Path(folder).iterdir() if any(entry.glob("*.py"))
    }
    return packages | {module.stem: True for module in Path(folder).glob("*.py")}


def _family(name: str) -> list[str]:
    if not hasattr(sys.modules[name], "__path__"):
        return [name]
    return [member for member in list(sys.modules) if member == name or member.startswith(f"{name}.")]


def _folder_of(name: str) -> str | None:
    """The import root from which `name` was loaded. For a namespace package, that of its first module."""
    for member in _family(name) if name in sys.modules else ():
        if file := getattr(sys.modules[member], "__file__", None):
            return str(Path(file).parents[member.count(".") + (Path(file).stem == "__init__")])
    return None
