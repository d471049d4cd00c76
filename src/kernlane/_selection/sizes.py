"""Small and full size, and the functions with which a test follows them."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from kernlane._config.settings import SizeSettings, load_project
from kernlane._model.errors import UsageError
from kernlane._model.request import SIZES
from kernlane._selection.sampling import choose

_T = TypeVar("_T")

_SIGNS_OF_CI = (
    *("GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "CIRCLECI", "TRAVIS", "TF_BUILD", "JENKINS_URL"),
    *("TEAMCITY_VERSION", "CODEBUILD_BUILD_ID", "BITBUCKET_BUILD_NUMBER"),
)
_NO = ("0", "false", "no", "off")


def size_in(env: Mapping[str, str]) -> str:
    """``KERNLANE_SIZE``, which a run sets, or else small in CI and full elsewhere. ``CI`` overrules the other signs."""
    if given := env.get("KERNLANE_SIZE", "").strip().lower():
        if given not in SIZES:
            raise UsageError(f"KERNLANE_SIZE is {env['KERNLANE_SIZE']!r}. Set it to 'small' or 'full', or unset it.")
        return given
    names = ("CI",) if env.get("CI", "").strip() else _SIGNS_OF_CI
    return "small" if any(env.get(name, "").strip().lower() not in ("", *_NO) for name in names) else "full"


def size() -> str:
    """``"small"`` or ``"full"``."""
    return size_in(os.environ)


def shape(*dimensions: int, multiple: int = 1, minimum: int = 1) -> tuple[int, ...]:
    """The `dimensions` as they are at full size, and scaled down at small.

    A scaled dimension is rounded down to `multiple`, but is at least that and `minimum`. None ever grows.
    """
    for dimension in dimensions:
        _require_whole("shape", "each dimension", dimension, 0)
    _require_whole("shape", "multiple", multiple, 1)
    _require_whole("shape", "minimum", minimum, 1)
    if size() == "full":
        return dimensions
    scale, least = _settings().scale, -(-minimum // multiple) * multiple
    return tuple(min(full, max(least, int(full * scale + 1e-9) // multiple * multiple)) for full in dimensions)


class Sample(list[_T], Generic[_T]):
    """Remembers what it was cut from, so that pytest can give its cases the ids that they have at full size."""

    def __init__(self, whole: list[_T], positions: list[int]) -> None:
        super().__init__(whole[position] for position in positions)
        self.whole = whole
        self.positions = positions

    @property
    def is_intact(self) -> bool:
        return [*map(id, self)] == [id(self.whole[position]) for position in self.positions]


def sample(cases: Iterable[_T], small: int = 6) -> list[_T]:
    """All `cases` at full size. At small, that many of them, in their order, and the same in every process.

    They have every value of every parameter if so few can, and then as many pairs of values as could be found.
    A case is a tuple, a dict, a ``pytest.param``, a ``triton.Config``, a dataclass, or a single value.
    """
    _require_whole("sample", "small", small, 1)
    if isinstance(cases, set | frozenset | str):
        raise TypeError(f"sample was given a {type(cases).__name__}, but needs cases in a fixed order. Pass a list.")
    whole = list(cases)
    return whole if size() == "full" else Sample(whole, choose(whole, small))


def tuning_timeout(full: int = 100) -> int:
    """The seconds that an autotuner may spend on one configuration: `full` at full size, and at most 10 at small."""
    _require_whole("tuning_timeout", "full", full, 1)
    return full if size() == "full" else min(full, _settings().tuning_timeout)


def _require_whole(function: str, name: str, value: object, lowest: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < lowest:
        hint = " Write shape(*dimensions)." if isinstance(value, tuple | list) else ""
        raise ValueError(f"{function} was given {value!r}, but {name} must be a whole number from {lowest} up.{hint}")


def _settings() -> SizeSettings:
    return _settings_of(os.environ.get("KERNLANE_ROOT") or str(Path.cwd()))


@functools.cache
def _settings_of(folder: str) -> SizeSettings:
    return load_project(Path(folder)).settings.sizes
