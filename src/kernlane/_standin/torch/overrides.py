"""Knows which of torch's own operators a library has given a CUDA implementation from Python, as FlagGems does."""

from collections.abc import Callable
from typing import Any

import torch

from kernlane._standin.standin import StandIn

_KEYS: set[str] = set()
"""As torch's own register has them, such as ``aten/add.Tensor/CUDA``. That one also knows which have been withdrawn."""


def attach(standin: StandIn) -> None:
    @standin.wrap(torch.library.Library, "impl")
    def impl(original: Callable[..., None], library: Any, /, op_name: Any, fn: Any, *args: Any, **kwargs: Any) -> None:
        earlier = set(library._op_impls) if library.ns == "aten" else None
        original(library, op_name, fn, *args, **kwargs)
        if earlier is not None and not str(getattr(fn, "__module__", "")).startswith("torch."):
            _KEYS.update(library._op_impls - earlier)


def is_overridden(operator: Any) -> bool:
    return (
        bool(_KEYS) and (key := f"{operator.name().replace('::', '/')}/CUDA") in _KEYS and key in torch.library._impls
    )
