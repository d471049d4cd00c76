"""The controller's end of the fork server, which imports the heavy modules once so that a worker starts at once."""

import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kernlane._model.errors import KernlaneError, UsageError
from kernlane._os.processes import describe_exit, fork, python_command
from kernlane._plan import Plan
from kernlane._pool import messages, serving
from kernlane._pool.channel import Channel
from kernlane._pool.preload import HEAVY, settings_read_at_import
from kernlane._state.journal import Journal


class Server:
    """One server process."""

    def __init__(self, main: Callable[[socket.socket], object]) -> None:
        ours, theirs = socket.socketpair()

        def become_server() -> None:
            ours.close()
            os.setsid()  # Ctrl-C is for its owner.
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            main(theirs)

        with theirs:
            self._pid = fork(become_server)
        self._status: int | None = None
        self.channel = Channel(ours)

    def status(self, *, wait: bool) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self._pid, 0 if wait else os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status

    def close(self) -> None:
        """It has nothing to save, and its workers don't need it."""
        self.channel.close()
        if self.status(wait=False) is None:
            os.kill(self._pid, signal.SIGTERM)  # In a run, the keeper insists if need be.


class HeadStart:
    """A server that is forked from this process, and imports `modules` before the run has a plan."""

    def __init__(self, modules: Sequence[str], threads: Mapping[str, str]) -> None:
        self._modules = modules
        self._env = {**os.environ, **threads}
        self.server = Server(lambda link: serving.serve_early(link, modules, threads))

    def suits(self, modules: Sequence[str], env: Mapping[str, str]) -> bool:
        changed = settings_read_at_import(self._env, env) or settings_read_at_import(env, self._env)
        return set(self._modules) <= set(modules) and not changed


class ForkServer:
    """It starts importing at once, and is waited for only when the first worker is wanted."""

    def __init__(
        self,
        plan: Plan,
        modules: Sequence[str],
        env: Mapping[str, str],
        *,
        folder: Path | None = None,
        head_start: HeadStart | None = None,
    ) -> None:
        """With a working `folder` of its own, it also has its own ``sys.path``, and not this process's."""
        self._plan = plan
        self._modules = list(modules)
        self._env = dict(env)
        self._folder = folder
        self._path = [] if folder else list(sys.path)
        if head_start and not head_start.suits(modules, env):
            head_start.server.close()
            head_start = None
        self._start(head_start.server if head_start else None)

    def _start(self, early: Server | None = None) -> None:
        self._server, self._is_early = early or Server(self._execute), bool(early)
        self._server.channel.send(serving.Preload(self._plan.file, self._modules, self._path, self._env))
        self._awaited = ["pytest", *self._modules]
        self._progress = time.monotonic()

    def _execute(self, link: socket.socket) -> None:
        os.chdir(self._folder or ".")
        link.set_inheritable(True)
        command = python_command(serving.__name__, str(link.fileno()))
        os.execve(command[0], command, self._env)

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
        self._server.close()

    def is_ready(self, patience: float, import_limit: float, journal: Journal) -> bool:
        """Wait up to `patience` seconds. A module that spoils the server is named, and left to the workers."""
        if not self._awaited:
            if self._server.status(wait=False) is not None:
                self.restart_with({})
            return not self._awaited
        select.select([self._server.channel], [], [], patience)
        if problem := self._hear(import_limit):
            if not self._is_early or len(self._awaited) <= len(self._modules):  # Or the head start was at fault.
                self._leave_out(self._awaited[0], problem, journal)
            self.restart_with({})
        return not self._awaited

    def _leave_out(self, name: str, problem: str, journal: Journal) -> None:
        if name not in self._modules:
            raise KernlaneError(f"the fork server could not import pytest: {problem}")
        journal.note(f"{name} is not preloaded, so each worker imports it: {problem}")
        self._modules.remove(name)

    def _hear(self, import_limit: float) -> str | None:
        for message in self._server.channel.arrived():
            assert isinstance(message, serving.Imported)
            if not message.exists:
                raise UsageError(
                    f"tool.kernlane.preload: there is no module {self._awaited[0]!r}. Correct the name, or install it."
                )
            if message.problem:
                return message.problem
            self._awaited.pop(0)
            self._progress = time.monotonic()
        if self._awaited and self._server.channel.ended:
            return f"the process {describe_exit(self._server.status(wait=True) or 0)}"
        if self._awaited and time.monotonic() - self._progress > import_limit:
            return f"importing it took over {import_limit:g} s"
        return None

    def fork(self, brief: messages.Brief, descriptors: Sequence[int]) -> None:
        """`descriptors` are the worker's channel, its keeper's line and its lease. Both processes hold the lease."""
        self._server.channel.send(brief, descriptors)
