"""Runs an operator on the CPU, unless it is large: then its result is zeros that take no memory and no time.

Small tensors keep their true values, since sizes and indices are computed from them. Shapes are worked out here for the
common operators, because torch's meta device takes seconds to import.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from kernlane._model.units import GIB
from kernlane._standin.tally import Fact, Tally
from kernlane._standin.torch.marks import tensors_in
from kernlane._standin.torch.zeros import dense_strides, through_meta, zeros

__tracebackhide__ = True

_LARGE = 2**22
_MEDIUM = 2**14
_BUDGET = GIB
"""Once a test has made this many bytes of medium tensors, those count as large too."""
_WORTH_THE_META_DEVICE = 2**24
# Multiplications in a matrix product. Before a launch, it may be preparing an input.
_HEAVY_BEFORE, _HEAVY_AFTER = 2**28, 2**24

_OF_VALUES = re.compile(r"out of (range|bounds)|probability|singular|positive-definite|ZeroDivisionError")
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FACTORIES = {"empty", "zeros", "ones", "full", "rand", "randn", "randint", "normal"}
_FACTORIES |= {"new_empty", "new_zeros", "new_ones", "new_full"}
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "_int_mm"}
_SLOW = ("convolution", "_scaled_dot_product", "_scaled_mm", "_grouped_mm")
# The result of these may be far larger than their inputs.
_SQUARING = {"eye", "diag_embed"}
_GROWING = {"repeat", "repeat_interleave", "index", "index_select", "embedding", "constant_pad_nd", *_SQUARING}
_GROWING |= {
    "arange",
    "linspace",
    "randperm",
    "empty_strided",
    "new_empty_strided",
    "_cdist_forward",
    "_euclidean_dist",
}
_GROWING |= {f"{name}_backward" for name in ("slice", "select", "diagonal", "unfold", "embedding_dense")}


class Operation:
    """`inputs` are the tensors among the arguments."""

    def __init__(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], inputs: Sequence[Tensor], tally: Tally
    ) -> None:
        self._func = func
        self._name: str = func.overloadpacket.__name__
        self._args = args
        self._kwargs = kwargs
        self._inputs = inputs
        self._tally = tally
        self._large = _LARGE if tally.host_memory < _BUDGET else _MEDIUM

    def run(self) -> Any:
        func, args, kwargs = self._func, self._args, self._kwargs
        ordinary = all(tensor.is_cpu and tensor.layout is torch.strided for tensor in self._inputs)
        if func.is_view or self._name == "_unsafe_view" or not ordinary or str(kwargs.get("device") or "cpu") != "cpu":
            return func(*args, **kwargs)
        if self._writes_into_a_large_tensor():
            self._tally.add(Fact.ZEROED)
            return args[0] if func._schema.returns else None
        result = self._common()
        if (result := self._uncommon() if result is None else result) is not None:
            self._tally.add(Fact.ZEROED)
            return result
        return self._for_real()

    def _for_real(self) -> Any:
        try:
            result = self._func(*self._args, **self._kwargs)
        except (RuntimeError, IndexError) as error:
            # The CPU lacks many operators and types that a GPU has, and made-up values may be out of range.
            lacking = isinstance(error, NotImplementedError) or "not implemented for" in str(error)
            is_of_values = self._tally.has_made_up_values and _OF_VALUES.search(str(error))
            if not (lacking or is_of_values) or (result := self._through_meta()) is None:
                raise
        if self._name in _UNINITIALISED:
            result.untyped_storage().fill_(0)  # A launch would have filled it, and leftovers would make verdicts vary.
        if not self._func._schema.is_mutable:
            sizes = ((tensor.numel(), tensor.element_size()) for tensor in tensors_in([result]))
            self._tally.host_memory += sum(count * width for count, width in sizes if count > _MEDIUM)
        return result

    def _writes_into_a_large_tensor(self) -> bool:
        """Filling one a slice at a time would take as much memory as filling it at once."""
        if not self._name.endswith("_") or torch.Tag.inplace_view in self._func.tags:
            return False
        written = tensors_in(self._args[:1])
        return any(tensor.untyped_storage().nbytes() > self._large * tensor.element_size() for tensor in written)

    def _common(self) -> Any:
        name, inputs = self._name, self._inputs
        if self._func._schema.is_mutable:
            return None
        if name in _FACTORIES and (shape := next((arg for arg in self._args if isinstance(arg, list)), None)):
            args = [[1] * len(arg) if arg is shape else arg for arg in self._args]
            return self._shaped(shape, args, None) if math.prod(shape) > self._large else None
        if name in _PRODUCTS and inputs[-2].shape[-1:] == inputs[-1].shape[-2:-1]:
            shape = [*inputs[-2].shape[:-1], inputs[-1].shape[-1]]
            heavy = math.prod(shape) * inputs[-2].shape[-1] > (
                _HEAVY_AFTER if self._tally[Fact.LAUNCHED] else _HEAVY_BEFORE
            )
            return self._shaped(shape, self._args, None) if heavy or math.prod(shape) > self._large else None
        if inputs and (
            torch.Tag.pointwise in self._func.tags or name.endswith("_like") or name in ("_to_copy", "clone")
        ):
            shape = list(torch.broadcast_tensors(*inputs)[0].shape)  # type: ignore[no-untyped-call]
            return self._shaped(shape, self._args, self._order(shape)) if math.prod(shape) > self._large else None
        return None

    def _shaped(self, shape: Sequence[int], args: Sequence[Any], order: Sequence[int] | None) -> Any:
        """The type of the result comes from running the operator on a single element."""
        miniature = tree_map_only(Tensor, lambda tensor: zeros([1] * tensor.dim(), tensor.dtype), (args, self._kwargs))
        try:
            sample = self._func(*miniature[0], **miniature[1])
        except RuntimeError:  # As from dividing by those zeros, or a type that the CPU lacks.
            sample = None
        return (
            zeros(shape, sample.dtype, dense_strides(shape, order))
            if isinstance(sample, Tensor)
            else self._through_meta()
        )

    def _order(self, shape: Sequence[int]) -> list[int] | None:
        """The result's dimensions, outermost first. JITs specialise on strides, so they must come out as on a GPU."""
        if (layout := self._kwargs.get("memory_format")) not in (None, torch.preserve_format):
            return [0, 2, 3, 1] if layout is torch.channels_last else None
        model = next((tensor for tensor in self._inputs if tensor.shape == tuple(shape)), None)
        if model is None or model.is_contiguous() or 0 in (strides := model.stride()):
            return None
        return sorted(range(model.dim()), key=lambda dim: -strides[dim])

    def _uncommon(self) -> Any:
        counts = [tensor.numel() for tensor in self._inputs]
        worth = _WORTH_THE_META_DEVICE if self._large == _LARGE else _MEDIUM
        if self._name not in _GROWING:
            slow = self._name.startswith(_SLOW) and sum(counts) > _LARGE // 4
            return self._through_meta() if slow or sum(counts) > worth else None
        flat = (entry for arg in self._args for entry in (arg if isinstance(arg, list) else [arg]))
        numbers = [abs(n) for n in flat if isinstance(n, int | float) and abs(n) < 2**62]  # The rest mean "to the end".
        bound = math.prod(max(1, n) for n in (*numbers, *counts)) ** (2 if self._name in _SQUARING else 1)
        bound = sum(numbers) if self._name == "arange" else bound
        result = self._through_meta() if bound > worth else None
        return result if result is not None and result.numel() > self._large else None

    def _through_meta(self) -> Any:
        return through_meta(self._func, self._args, self._kwargs)
