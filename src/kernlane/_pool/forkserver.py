"""The fork server: imports the heavy modules once, and never a conftest, so that a worker starts in milliseconds."""

import gc
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernlane._coverage import recording
from kernlane._coverage.reads import SHARED
from kernlane._errors import KernlaneError, UsageError
from kernlane._journal import Journal
from kernlane._plan import Plan, load_plan
from kernlane._pool import messages, worker
from kernlane._pool.channel import Channel
from kernlane._pool.preload import HEAVY, preload
from kernlane._processes import describe_exit, fork, keep, leave, python_command


@dataclass(frozen=True)
class _Preload:
    modules: Sequence[str]
    path: Sequence[str]


@dataclass(frozen=True)
class _Imported:
    problem: str | None
    exists: bool = True


class ForkServer:
    """The controller's end. It starts importing at once, and is waited for only when the first worker is wanted."""

    def __init__(self, plan: Plan, modules: Sequence[str], env: Mapping[str, str], folder: Path | None = None) -> None:
        """With a working `folder` of its own, it also has its own ``sys.path``, and not this process's."""
        self._plan = plan
        self._folder = folder
        self._modules = list(modules)
        self._env = dict(env)
        self._path = [] if folder else list(sys.path)
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = python_command(__name__, str(self._plan.file), str(theirs.fileno()))
            self._process = subprocess.Popen(
                command,
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._channel = Channel(ours)
        self._channel.send(_Preload(self._modules, self._path))
        self._awaited = ["pytest", *self._modules]
        self._progress = time.monotonic()

    def sibling(self, changes: Mapping[str, str], *, standin: bool) -> "ForkServer":
        """The server for workers whose environment must differ from before their first import. It may be this one.

        With a stand-in, no module is preloaded that might have asked about the GPU by then.
        """
        modules = [name for name in self._modules if not standin or name.partition(".")[0] in HEAVY]
        if not changes and modules == self._modules:
            return self
        return ForkServer(self._plan, modules, {**self._env, **changes})

    def restart_with(self, changes: Mapping[str, str]) -> None:
        self.close()
        self._env |= changes
        self._start()

    def close(self) -> None:
        self._channel.close()
        if self._awaited:
            self._process.terminate()  # Its keeper insists, if need be, when the run ends.
        else:
            self._process.wait()

    def is_ready(self, patience: float, import_limit: float, journal: Journal) -> bool:
        """Wait up to `patience` seconds. A module that spoils the server is named, and left to the workers."""
        if not self._awaited:
            if self._process.poll() is not None:
                self.restart_with({})
            return not self._awaited
        select.select([self._channel], [], [], patience)
        if problem := self._hear(import_limit):
            name = self._awaited[0]
            if name not in self._modules:
                raise KernlaneError(f"the fork server could not import pytest: {problem}")
            journal.note(f"{name} is not preloaded, so each worker imports it: {problem}")
            self._modules.remove(name)
            self.restart_with({})
        return not self._awaited

    def _hear(self, import_limit: float) -> str | None:
        for message in self._channel.arrived():
            assert isinstance(message, _Imported)
            if not message.exists:
                raise UsageError(
                    f"tool.kernlane.preload: there is no module {self._awaited[0]!r}. Correct the name, or install it."
                )
            if message.problem:
                return message.problem
            self._awaited.pop(0)
            self._progress = time.monotonic()
        if self._awaited and self._channel.ended:
            return f"the process {describe_exit(self._process.wait())}"
        if self._awaited and time.monotonic() - self._progress > import_limit:
            return f"importing it took over {import_limit:g} s"
        return None

    def fork(self, brief: messages.Brief, descriptors: Sequence[int]) -> None:
        """`descriptors` are the worker's channel, its keeper's line and its lease. Both processes hold the lease."""
        self._channel.send(brief, descriptors)


def main(plan_file: str, descriptor: str) -> None:
    """The server's end."""
    gc.disable()
    plan = load_plan(plan_file)
    os.set_inheritable(int(descriptor), False)
    channel = Channel(socket.socket(fileno=int(descriptor)))
    recording.serve(SHARED)
    with recording.saved("the fork server's imports"):
        usable = _import_all(channel)
    recording.serve(None)
    gc.freeze()  # Or else each worker's collector would touch, and so copy, every page.
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while usable and isinstance(brief := channel.receive(), messages.Brief):
        descriptors = channel.take_descriptors()
        fork(partial(_keep_worker, plan, brief, channel, *descriptors[:2]))
        for own in descriptors:
            os.close(own)
    leave(0)


def _import_all(channel: Channel) -> bool:
    order = channel.receive()
    if not isinstance(order, _Preload):
        return False
    sys.path[:] = order.path or sys.path
    for name in ("pytest", *order.modules):
        try:
            problem = preload(name)
        except LookupError:
            channel.send(_Imported("missing", exists=False))
            return False
        channel.send(_Imported(problem))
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
