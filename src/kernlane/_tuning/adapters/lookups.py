"""For a library that works out a cache key in the middle of the function that does the work."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

from kernlane._tuning.tuning import Tuning

__tracebackhide__ = True

_Function = tuple[object, str]


def work_once(tuning: Tuning, workers: Iterable[_Function], lookup: _Function, key: Callable[..., str]) -> None:
    """Hold `Tuning.once` from the `lookup` until the one of `workers` that called it returns.

    `key` is given the lookup's arguments.
    """
    holding: ContextVar[ExitStack | None] = ContextVar("holding", default=None)

    def work(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            stack.callback(holding.reset, holding.set(stack))
            return original(*args, **kwargs)

    for owner, name in workers:
        tuning.wrap(owner, name)(work)

    @tuning.wrap(*lookup)
    def look_up(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if stack := holding.get():
            holding.set(None)
            stack.enter_context(tuning.once(key(*args, **kwargs)))
        return original(*args, **kwargs)
