"""The fork server's own end. It imports what it is told to, never a conftest, and then forks workers."""

import gc
import os
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernlane._coverage import recording
from kernlane._impact.reads import SHARED
from kernlane._os.processes import fork, keep, leave
from kernlane._plan import Plan, load_plan
from kernlane._pool import messages, worker
from kernlane._pool.channel import Channel
from kernlane._pool.joining import has_imported_too_soon, join_the_run
from kernlane._pool.preload import import_early, preload


@dataclass(frozen=True)
class Preload:
    plan: Path
    modules: Sequence[str]
    path: Sequence[str]
    env: Mapping[str, str]


@dataclass(frozen=True)
class Imported:
    problem: str | None
    exists: bool = True


def main(descriptor: str) -> None:
    gc.disable()
    os.set_inheritable(int(descriptor), False)
    channel = Channel(socket.socket(fileno=int(descriptor)))
    if isinstance(order := channel.receive(), Preload):
        sys.path[:] = order.path or sys.path
        _serve(channel, order)
    leave(0)


def serve_early(link: socket.socket, modules: Sequence[str], threads: Mapping[str, str]) -> None:
    """At any trouble it just leaves. A server that starts in the ordinary way then finds the cause, and names it."""
    gc.disable()
    os.environ.update(threads)
    before, channel = dict(os.environ), Channel(link)
    try:
        import_early(modules)
    except Exception:
        return
    if isinstance(order := channel.receive(), Preload):
        join_the_run(before, order.env)
        sys.path[:] = order.path
        if not has_imported_too_soon(Path(order.env["KERNLANE_ROOT"])):
            _serve(channel, order)


def _serve(channel: Channel, order: Preload) -> None:
    plan = load_plan(str(order.plan))
    recording.serve(SHARED)
    with recording.saved("the fork server's imports"):
        usable = _import_all(channel, order.modules)
    recording.serve(None)
    gc.freeze()  # Or else each worker's collector would touch, and so copy, every page.
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while usable and isinstance(brief := channel.receive(), messages.Brief):
        descriptors = channel.take_descriptors()
        fork(partial(_keep_worker, plan, brief, channel, *descriptors[:2]))
        for own in descriptors:
            os.close(own)


def _import_all(channel: Channel, modules: Sequence[str]) -> bool:
    for name in ("pytest", *modules):
        try:
            problem = preload(name)
        except LookupError:
            channel.send(Imported("missing", exists=False))
            return False
        channel.send(Imported(problem))
        if problem:
            return False
    return True


def _keep_worker(plan: Plan, brief: messages.Brief, server: Channel, link: int, line: int) -> None:
    server.close()
    own_plan = plan if brief.plan == plan.file else load_plan(str(brief.plan))
    keep(
        lambda: worker.serve(own_plan, brief, Channel(socket.socket(fileno=link))),
        socket.socket(fileno=line),
        only_child=[link],
    )
