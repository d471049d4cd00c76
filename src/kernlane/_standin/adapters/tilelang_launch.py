"""What TileLang's host code would check at a launch. On the stand-in that code can't run."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from tilelang import tvm

from kernlane._standin.standin import BadLaunch

_ir = getattr(tvm, "tirx", None) or tvm.tir


def check_arguments(adapter: Any, arguments: Sequence[object]) -> dict[Any, int]:
    """Raises for a wrong dtype or shape, and gives the value of each symbolic size."""
    function, sizes = adapter.prim_func, dict[Any, int]()
    for variable, declared, given in zip(function.params, adapter.params, arguments, strict=False):
        if isinstance(given, int):
            sizes[variable] = given
        elif isinstance(given, torch.Tensor) and (buffer := function.buffer_map.get(variable)) is not None:
            if declared.dtype.bits < 8 or declared.dtype.lanes > 1:  # It is packed, in any of several ways.
                continue
            about = f"kernel {function.attrs['global_symbol']} input {buffer.name}"
            if given.dtype != (dtype := declared.torch_dtype()) and max(given.element_size(), dtype.itemsize) > 1:
                raise BadLaunch(f"{about} has the dtype {given.dtype}, where {dtype} is expected")
            if not _fits(buffer.shape, given.shape, sizes):
                raise BadLaunch(f"{about} has the shape {list(given.shape)}, where {buffer.shape} is expected")
    return sizes


def _fits(declared: Sequence[Any], given: Sequence[int], sizes: dict[Any, int]) -> bool:
    for size, actual in zip(declared, given, strict=False):
        expected = sizes.setdefault(size, actual) if isinstance(size, _ir.Var) else getattr(size, "value", actual)
        if expected != actual:
            return False
    return len(declared) == len(given)


def largest_extents(adapter: Any, sizes: dict[Any, int], tag: str) -> list[int]:
    """Of the grid for ``blockIdx``, and of the block for ``threadIdx``. One that can't be worked out counts as 1."""
    if "_kernlane_extents" not in vars(adapter):
        adapter._kernlane_extents = list(_extents_in(adapter.prim_func))
    largest = dict.fromkeys((f"{tag}.{axis}" for axis in "xyz"), 1)
    for name, extent in (each for each in adapter._kernlane_extents if each[0] in largest):
        if not isinstance(extent, _ir.IntImm):
            values = {
                variable: _ir.IntImm(variable.dtype, size) for variable, size in sizes.items() if _holds(variable, size)
            }
            extent = tvm.arith.Analyzer().simplify(_ir.stmt_functor.substitute(extent, values))
        largest[name] = max(largest[name], extent.value if isinstance(extent, _ir.IntImm) else 1)
    return list(largest.values())


def _holds(variable: Any, size: int) -> bool:
    return str(variable.dtype) in ("int32", "int64") and abs(size) < 2**31


def _extents_in(function: Any) -> Iterator[tuple[str, Any]]:
    nodes: list[Any] = []
    _ir.stmt_functor.post_order_visit(function.body, nodes.append)
    for node in nodes:
        if isinstance(node, _ir.AttrStmt) and node.attr_key == "thread_extent":
            yield str(node.node.thread_tag), node.value
        elif isinstance(node, _ir.For) and node.thread_binding is not None:
            yield str(node.thread_binding.thread_tag), node.extent
