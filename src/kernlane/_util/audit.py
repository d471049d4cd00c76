"""Listens to Python's audit events without endangering threads.

Before Python 3.12, ``sys.settrace`` fails while another thread's is running the audit hooks (CPython's gh-98257).
A hook written in Python lets threads switch just there. Under a tracer or a profiler, a thread that starts then dies
before its first line. So the hooks here are built-in functions, and only the wanted events reach Python code.
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any


def listen(events: Iterable[str], hear: Callable[[str, tuple[Any, ...]], None]) -> None:
    """For the rest of the process. In `hear`, the code that raised the event is ``sys._getframe(2)``."""

    def forward(event: str, _listener: object, args: tuple[Any, ...]) -> None:
        hear(event, args)

    listener = type("Listener", (), {event: property(fset=partial(forward, event)) for event in events})()
    sys.addaudithook(partial(setattr, listener))
    sys.addaudithook(vars(listener).pop)  # Any other event became an attribute, which would keep its arguments alive.
