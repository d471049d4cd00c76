"""Knows which of torch's own operators a library has given a CUDA implementation from Python, as FlagGems does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from kernlane._standin.standin import StandIn

_OVERRIDES: dict[str, Callable[..., Any]] = {}
"""By the keys of torch's own register, such as ``aten/add.Tensor/CUDA``. That knows which have been withdrawn."""


def attach(standin: StandIn) -> None:
    @standin.wrap(torch.library.Library, "impl")
    def impl(original: Callable[..., None], library: Any, /, op_name: Any, fn: Any, *args: Any, **kwargs: Any) -> None:
        earlier = set(library._op_impls) if library.ns == "aten" else None
        original(library, op_name, fn, *args, **kwargs)
        if earlier is not None and not str(getattr(fn, "__module__", "")).startswith("torch."):
            keys = [torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)] * bool(kwargs.get("with_keyset"))
            _OVERRIDES.update(dict.fromkeys(library._op_impls - earlier, partial(fn, *keys)))


def override_of(operator: Any) -> Callable[..., Any] | None:
    """To be called directly: the dispatcher would refuse a number that stands for a tensor, as in ``x + 1``."""
    key = f"{operator.name().replace('::', '/')}/CUDA" if _OVERRIDES else ""
    return _OVERRIDES.get(key) if key in torch.library._impls else None
