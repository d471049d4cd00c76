"""Keeps Kernlane's own work, inside a test, out of the sight of ``torch.compile``."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def call_uncompiled(function: Callable[..., _Result], *args: Any) -> _Result:
    """After a graph break, Dynamo compiles each new frame with a tensor in reach, and a module's globals may have one.

    This is what ``torch.compiler.disable`` does, without the seconds that importing Dynamo takes.
    """
    set_eval_frame = getattr(sys.modules.get("torch._C._dynamo.eval_frame"), "set_eval_frame", None)
    if set_eval_frame is None:
        return function(*args)
    compiler = set_eval_frame(None)
    try:
        return function(*args)
    finally:
        set_eval_frame(compiler)
