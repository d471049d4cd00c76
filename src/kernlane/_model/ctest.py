"""A test that CTest lists, and the id that it has in a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

CTEST = "ctest"
"""Stands where a Python test's id has its file."""


def is_ctest(test: str) -> bool:
    return test.startswith(f"{CTEST}::")


@dataclass(frozen=True)
class CTest:
    name: str
    """CTest's name for it, with a number added if an earlier test has the same."""
    command: tuple[str, ...] = ()
    """Empty if CTest did not find the program."""
    properties: Mapping[str, Any] = field(default_factory=dict)
    """As ``ctest --show-only=json-v1`` gives them."""
    tree: Path = Path()
    """The folder in which ``ctest`` lists it."""
    defined_at: tuple[Path, int] | None = None

    @property
    def id(self) -> str:
        return f"{CTEST}::{self.name}"

    def slowed(self, factor: int) -> "CTest":
        """With `factor` times its ``TIMEOUT``."""
        longer = {"TIMEOUT": self.properties["TIMEOUT"] * factor} if "TIMEOUT" in self.properties else {}
        return replace(self, properties={**self.properties, **longer})

    def listed(self, name: str) -> list[str]:
        """The value of a property that is a list."""
        return list(self.properties.get(name, ()))
