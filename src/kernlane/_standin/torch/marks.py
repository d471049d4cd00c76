"""What is noted on a tensor's storage, and so holds for all its views: where it is, and which test made it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

_ATTRIBUTE, _PINNED = "_kernlane_mark", "_kernlane_pinned"


@dataclass(frozen=True)
class Mark:
    """A tensor on the host has one if its values came from the device."""

    on_device: bool
    test_number: int
    has_a_made_up_shape: bool = False
    """It comes from an operator such as ``nonzero``, whose result's size depends on made-up values."""
    is_from_a_kernel: bool = False
    """A kernel was given it, or a tensor that it comes from."""


def tensors_in(values: Iterable[object]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def mark_of(value: object) -> Mark | None:
    return mark_of_storage(_bearer(value))


def mark_of_storage(storage: object) -> Mark | None:
    return getattr(storage, _ATTRIBUTE, None)


def mark_storage(storage: object, mark: Mark | None) -> object:
    setattr(storage, _ATTRIBUTE, mark)
    return storage


def given_to_a_kernel(arguments: Iterable[object]) -> None:
    for tensor in tensors_in(arguments):
        if (mark := mark_of(tensor)) and not mark.is_from_a_kernel:
            marked(tensor, replace(mark, is_from_a_kernel=True))


def is_on_device(value: object) -> bool:
    return bool((mark := mark_of(value)) and mark.on_device)


def has_a_made_up_shape(value: object) -> bool:
    return bool((mark := mark_of(value)) and mark.has_a_made_up_shape)


def is_out_of_reach(value: object) -> bool:
    """Whether it is a tensor that a kernel can't use."""
    storage = _storage(value)
    return bool(storage is not None and storage.nbytes() and not is_on_device(value) and not hasattr(storage, _PINNED))


def pinned(result: Any) -> Any:
    setattr(_storage(result), _PINNED, True)
    return result


def is_pinned(value: object) -> bool:
    return hasattr(_storage(value), _PINNED)


def marked(result: Any, mark: Mark | None) -> Any:
    for tensor in tensors_in([result]):
        if (bearer := _bearer(tensor)) is not None:
            mark_storage(bearer, mark)
    return result


def is_sparse(value: object) -> bool:
    with torch._C.DisableTorchFunction():
        return isinstance(value, torch.Tensor) and value.layout not in (torch.strided, torch.jagged)


def _bearer(value: object) -> object:
    """A sparse tensor has no storage, and so bears its mark itself."""
    storage = _storage(value)
    return value if storage is None and is_sparse(value) else storage


def _storage(value: object) -> Any:
    with torch._C.DisableTorchFunction():
        return value.untyped_storage() if isinstance(value, torch.Tensor) and torch._C._has_storage(value) else None
