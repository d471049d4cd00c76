"""Under coverage, SIGTERM has a Python handler that saves. Unlike the default action, such a handler can be missed.

``with multiprocessing.Pool()`` terminates its workers and waits for them, so each miss would hang an innocent test.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from kernlane._util.post_import import when_imported

_NUDGE = signal.SIGURG  # Ignored by a process that does not handle it.
_NUDGE_SECONDS = 0.1


def make_reliable() -> None:
    _block_across_forks()
    signal.signal(_NUDGE, lambda *_: None)
    when_imported("multiprocessing.popen_fork", _nudge_terminated_children)


@contextmanager
def deferred() -> Iterator[None]:
    """``with Pool()`` terminates its workers just as they are saving."""
    handler = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received = []
    signal.signal(signal.SIGTERM, lambda number, _frame: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        if received:
            signal.raise_signal(signal.SIGTERM)


def _block_across_forks() -> None:
    """Python forgets a handled signal that reaches a child before it runs."""
    thread = threading.local()

    def block() -> None:
        thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def restore() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, thread.mask)

    os.register_at_fork(before=block, after_in_parent=restore, after_in_child=restore)


def _nudge_terminated_children(module: ModuleType) -> None:
    """A child that SIGTERM finds half woken from a semaphore sleeps on. Any later signal makes it run its handlers."""
    terminate, wait = module.Popen.terminate, module.Popen.wait

    def terminate_and_remember(child: Any) -> None:
        child.kernlane_terminated = True
        terminate(child)

    def wait_and_nudge(child: Any, timeout: float | None = None) -> Any:
        while timeout is None and hasattr(child, "kernlane_terminated") and wait(child, _NUDGE_SECONDS) is None:
            with suppress(ProcessLookupError):
                os.kill(child.pid, _NUDGE)
        return wait(child, timeout)

    module.Popen.terminate, module.Popen.wait = terminate_and_remember, wait_and_nudge
