"""On a GPU, torch runs ``backward`` in threads that Python did not start, and that therefore have no tracer."""

import functools
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from kernlane._util.post_import import when_imported

__tracebackhide__ = True


def trace_its_threads() -> None:
    when_imported("torch.autograd.function", _wrap)


def _wrap(module: ModuleType) -> None:
    node = module.BackwardCFunction
    for name in {"apply", "apply_boxed"} & vars(node).keys():
        setattr(node, name, _traced(getattr(node, name)))


def _traced(apply: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(apply)
    def trace_and_apply(*args: Any) -> Any:
        if not sys.gettrace() and (tracer := threading.gettrace()):
            sys.settrace(tracer)
        return apply(*args)

    return trace_and_apply
