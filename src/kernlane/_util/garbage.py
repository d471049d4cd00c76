"""Spares Python's garbage collector from searching, again and again, objects that are there to stay."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 999


@contextmanager
def few_full_collections() -> Iterator[None]:
    """Young objects are searched as often as ever, which is cheapest: they are still in the CPU's cache.

    A threshold that is set meanwhile stands.
    """
    young, middle, usual = gc.get_threshold()
    gc.set_threshold(young, middle, _RARELY)
    try:
        yield
    finally:
        young, middle, now = gc.get_threshold()
        gc.set_threshold(young, middle, usual if now == _RARELY else now)
