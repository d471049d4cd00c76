"""Whose code implements a pytest hook: the project's, an installed package's, or pytest's and Kernlane's."""

import inspect
import os
from typing import NamedTuple

import pytest

from kernlane._util.installed import is_installed

_OURS = ("_pytest", "kernlane")


class Owner(NamedTuple):
    plugin: object
    package: str
    file: str
    wraps: bool

    @property
    def is_the_project(self) -> bool:
        return not is_installed(self.file)

    def name(self, root: os.PathLike[str]) -> str:
        return os.path.relpath(self.file, root) if self.is_the_project else f"the plugin {self.package}"


def owners(config: pytest.Config, *hooks: str) -> list[Owner]:
    """Of any of `hooks`, apart from pytest and Kernlane."""
    found = []
    for each in (each for hook in hooks for each in getattr(config.hook, hook).get_hookimpls()):
        function = inspect.unwrap(each.function)
        package = function.__module__.partition(".")[0]
        if package not in _OURS:
            found.append(Owner(each.plugin, package, function.__code__.co_filename, each.wrapper or each.hookwrapper))
    return found


def projects_plugins(config: pytest.Config, *hooks: str) -> list[object]:
    return [owner.plugin for owner in owners(config, *hooks) if owner.is_the_project]
