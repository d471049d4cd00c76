"""`cap_threads`. It imports torch only when it is used."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def cap_threads(limit: int) -> Iterator[None]:
    """Have torch use at most `limit` threads inside the block. A lower setting stands, and the old one comes back."""
    if type(limit) is not int or limit < 1:
        raise ValueError(f"cap_threads was given {limit!r}, but needs a whole number from 1 up")
    import torch

    before = torch.get_num_threads()
    if before > limit:
        torch.set_num_threads(limit)
    try:
        yield
    finally:
        if torch.get_num_threads() != before:
            torch.set_num_threads(before)
