"""Stopping the running test's timeout."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import pytest

PAUSE = pytest.StashKey[Callable[[], AbstractContextManager[None]]]()
"""The pool sets it. Other runners have no clock to stop."""


def paused(config: pytest.Config) -> AbstractContextManager[None]:
    """The test's clock stops inside the block, and then starts again from zero."""
    return config.stash.get(PAUSE, nullcontext)()
