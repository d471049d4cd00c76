"""Gives the cases of `kernlane.sample` the ids that they have at full size.

pytest numbers a case that it can't name, and duplicates. So it is given the whole list, and the rest is dropped after.
"""

from collections.abc import Generator, Sequence
from typing import Any

import pytest

from kernlane import _compat
from kernlane._selection.sizes import Sample

LEFT_OUT = pytest.StashKey[int]()


def keep_ids(metafunc: pytest.Metafunc) -> Generator[None, object, object]:
    """The body of a wrapper around ``pytest_generate_tests``."""
    parametrize = metafunc.parametrize
    kept: dict[str, set[int]] = {}

    def parametrize_whole(argnames: str | Sequence[str], argvalues: Any, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if isinstance(argvalues, Sample) and argvalues and argvalues.is_intact:
            first = argnames.split(",")[0].strip() if isinstance(argnames, str) else argnames[0]
            kept[first], argvalues = set(argvalues.positions), argvalues.whole
        parametrize(argnames, argvalues, *args, **kwargs)

    vars(metafunc)["parametrize"] = parametrize_whole
    outcome = yield
    dropped = _compat.keep_calls(metafunc, lambda indices: all(indices[name] in kept[name] for name in kept))
    metafunc.config.stash[LEFT_OUT] = metafunc.config.stash.get(LEFT_OUT, 0) + dropped
    return outcome
