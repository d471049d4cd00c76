"""A test that runs again gets the memory of its last run back, with the right answers still in it.

A configuration that leaves part of its output unwritten would then pass. So uninitialised tensors start as zeros, which
is what they hold in a new process, and so is safe for any test.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kernlane._util.patches import Patches

__tracebackhide__ = True

_ALLOCATORS = ("empty", "empty_like", "empty_strided", "Tensor.new_empty", "Tensor.new_empty_strided")


@contextmanager
def fresh_memory() -> Iterator[None]:
    torch: Any = sys.modules.get("torch")

    def zeroed(allocate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        tensor = allocate(*args, **kwargs)
        if not torch.compiler.is_compiling() and type(tensor) is torch.Tensor and "out" not in kwargs:
            with suppress(NotImplementedError):  # It has no storage, as when it is sparse or made under vmap.
                tensor.untyped_storage().fill_(0)
        return tensor

    if torch:
        # torch lists the functions that obey a default device when it first has one, and must not list the wrappers.
        with torch.device("cpu"):
            torch.empty(0)
    with Patches() as patches:
        for owner, _, name in (path.rpartition(".") for path in _ALLOCATORS if torch):
            patches.wrap(getattr(torch, owner) if owner else torch, name)(zeroed)
        yield
