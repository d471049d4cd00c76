"""The controller's hold on another process: its lines, its keeper, and what it leaves behind."""

import os
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kernlane._os.processes import KeptProcess, fork, oom_kills, python_command
from kernlane._plan import Plan
from kernlane._plugin.output import read_capped
from kernlane._runner import server
from kernlane._runner.protocol import orders
from kernlane._runner.protocol.channel import Channel
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.protocol.messages import Message
from kernlane._sanitize.backtrace import with_native_frames_named
from kernlane._util.text import clip

Forks = Channel[orders.Setup, None]
"""The line on which a template is asked for processes."""

_DUMP_SECONDS = 0.5
_QUIET_SECONDS = 0.05
_LONGEST_STACK = 32 * 1024


class Child:
    def __init__(self, plan: Plan, setup: orders.Setup, parent: Forks, lease: int | None = None) -> None:
        """The process and its keeper both hold `lease`, so it lasts until all that they started has gone."""
        self.number = setup.number
        self._stacks = orders.stacks_file(plan.scratch, setup.number)
        self._stacks.touch()
        self._capture_files: list[int] = []
        self._oom_kills = oom_kills()
        self._dump_by: float | None = None
        ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        parent.send(setup, [*(end.fileno() for end in theirs), *([] if lease is None else [lease])])
        for end in theirs:
            end.close()
        self.channel = Channel[orders.ToWorker | orders.ToReporter, Message](ours[0])
        self.process = KeptProcess(ours[1])
        self.forks = Forks(ours[2])

    def arrived(self) -> list[Message]:
        arrived = list(self.channel.arrived())
        self._capture_files += self.channel.take_descriptors()
        return arrived

    def dump_stacks(self) -> None:
        self._dump_by = time.monotonic() + _DUMP_SECONDS
        self.process.signal(orders.DUMP_STACKS)

    def has_dumped(self) -> bool:
        """True once for each dump. The stacks are written a line at a time, so this waits for the file to go quiet."""
        if self._dump_by is None:
            return False
        status = self._stacks.stat()
        if time.monotonic() > self._dump_by or (status.st_size and time.time() - status.st_mtime > _QUIET_SECONDS):
            self._dump_by = None
        return self._dump_by is None

    def crash_report(self, status: int = -signal.SIGKILL) -> CrashReport:
        stacks = with_native_frames_named(self._stacks.read_bytes().decode(errors="replace"))
        stack = clip(_without_harness(stacks), _LONGEST_STACK)
        stdout, stderr = [read_capped(file).decode(errors="replace") for file in self._capture_files[-2:]] or ["", ""]
        return CrashReport(status, oom_kills() > self._oom_kills, stack, stdout, stderr)

    def hang_up(self) -> None:
        self.channel.close()
        self.forks.close()

    def close(self) -> None:
        self.hang_up()
        self.process.close()
        for file in self._capture_files:
            os.close(file)


class ForkServer:
    """A template that has imported pytest and nothing of the project. It has no keeper, so its loss harms no worker."""

    def __init__(self, become: Callable[[socket.socket], object]) -> None:
        ours, theirs = socket.socketpair()

        def become_server() -> None:
            ours.close()
            os.setsid()  # Ctrl-C is for its owner.
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            become(theirs)

        with theirs:
            self._pid = fork(become_server)
        self.forks = Forks(ours)

    @classmethod
    def forked(cls, plan: Plan) -> "ForkServer":
        """The quick way, for a process that has not loaded a driver's library yet."""
        return cls(lambda line: server.serve_fresh(plan, line))

    @classmethod
    def executed(cls, plan: Plan, env: Mapping[str, str], folder: Path | None = None) -> "ForkServer":
        def execute(line: socket.socket) -> None:
            os.chdir(folder or ".")
            line.set_inheritable(True)
            command: Sequence[str] = python_command(server.__name__, str(plan.file), str(line.fileno()))
            os.execve(command[0], list(command), env)

        return cls(execute)

    def close(self) -> None:
        self.forks.close()
        os.waitpid(self._pid, 0)


def is_lost(forks: Forks) -> bool:
    return not list(forks.arrived()) and forks.ended


def _without_harness(stack: str) -> str:
    """Drop the forty frames of pytest and of the pool that lie under every test."""
    ours = ["/_pytest/", "/pluggy/", '"<string>"']
    ours += (f"/kernlane/{name}" for name in ("_runner/", "_os/processes.py", "_compat/", "_plugin/teardowns.py"))
    lines = stack.splitlines()
    return "\n".join(line for line in lines if not (line.startswith("  File") and any(map(line.__contains__, ours))))
