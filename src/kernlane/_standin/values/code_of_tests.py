"""Tells a project's tests, with their helpers and examples, from its product."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from kernlane._build.packages import BESIDE_A_PACKAGE
from kernlane._standin.values.reads import is_own

_NAMED_FOR_TESTS = re.compile(r"(^|[/_])(conf)?test")


@dataclass(frozen=True)
class CodeOfTests:
    """All of a project but its packages, and in those, what is named for tests."""

    root: str
    patterns: Sequence[str]
    """Of further paths."""

    def has(self, module: str, file: str) -> bool:
        if not (is_own(file) and (path := Path(file).resolve()).is_relative_to(self.root)):
            return False
        name, package = str(path.relative_to(self.root)), module.partition(".")[0]
        is_outside_the_packages = package in BESIDE_A_PACKAGE or (package == module and path.stem != "__init__")
        is_listed = any(fnmatchcase(name, each) or name.startswith(f"{each.rstrip('/')}/") for each in self.patterns)
        return is_outside_the_packages or is_listed or bool(_NAMED_FOR_TESTS.search(name))
