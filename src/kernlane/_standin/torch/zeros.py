"""Tensors of zeros that take no memory, however large."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

__tracebackhide__ = True

_WORTH_MAPPING = 2**14
_MAP_NORESERVE = 0x4000


def zeros(shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] | None = None) -> Tensor:
    """Linux backs a page only once it is written, and with this flag does not count the rest against its limit."""
    strides = strides or dense_strides(shape)
    size = dtype.itemsize * (1 + sum(max(0, count - 1) * stride for count, stride in zip(shape, strides, strict=True)))
    if size > _WORTH_MAPPING:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    else:
        storage = torch.zeros(size, dtype=torch.uint8, device="cpu").untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, tuple(shape), tuple(strides))


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> list[int]:
    """`order` has the dimensions, outermost first."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(order or range(len(shape))):
        strides[dim], step = step, step * max(1, shape[dim])
    return strides


def through_meta(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Zeros in the shape of an operator's result, or ``None`` where that shape depends on the data."""
    originals: dict[int, Tensor] = {}

    def to_meta(tensor: Tensor) -> Tensor:
        twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        originals[id(twin)] = tensor
        return twin

    def back(twin: Tensor) -> Tensor:
        return originals[id(twin)] if id(twin) in originals else zeros(twin.shape, twin.dtype, twin.stride())

    twins, keywords = tree_map_only(Tensor, to_meta, (args, kwargs))
    if any(argument.name == "device" for argument in func._schema.arguments):
        keywords["device"] = torch.device("meta")
    with suppress(RuntimeError):  # Running it for real then raises what a GPU would.
        return tree_map_only(Tensor, back, func(*twins, **keywords))
    return None
