"""Starts the runner's process before there is a plan, so that it imports pytest while the command selects and builds.

The command imports this first of all, so it must stay light.
"""

import importlib
import os
import socket
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from kernlane._build import finder
from kernlane._os import processes
from kernlane._runner.protocol.channel import Channel

_Go = tuple[str, Mapping[str, str]]

# Those of an enclosing run, on which the process would act as it starts.
_WITHHELD = ("KERNLANE_IMPORTS", "KERNLANE_STANDIN")


class Launch(ExitStack):
    """Closing it ends the process, and all that the process has started."""

    def __init__(self) -> None:
        super().__init__()
        self._early: tuple[processes.KeptProcess, Channel[_Go, None]] | None = None

    def start_early(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.set_inheritable(True)
            env = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
            self._early = self._start(__name__, str(theirs.fileno()), env), self.enter_context(closing(Channel(ours)))

    def go(self, plan: Path, env: Mapping[str, str]) -> processes.KeptProcess:
        if not self._early:
            return self._start("kernlane._runner.main", str(plan), env)
        self._early[1].send((str(plan), env))
        return self._early[0]

    def _start(self, module: str, argument: str, env: Mapping[str, str]) -> processes.KeptProcess:
        return self.enter_context(closing(processes.start(processes.python_command(module, argument), env)))


def main(descriptor: str) -> None:
    """In the early process. It takes on the run's environment, as ``sitecustomize`` would have had it do."""
    runner = importlib.import_module("kernlane._runner.main")
    with closing(Channel[None, _Go](socket.socket(fileno=int(descriptor)))) as command:
        if not (go := command.receive()):
            return
    plan, env = go
    provided = finder.install(env["KERNLANE_IMPORTS"])
    # The dynamic loader never looks again for a folder that it has missed, and the build may have made one.
    if provided & sys.modules.keys() or env["KERNLANE_ROOT"] in _library_folders(env):
        os.execve(sys.executable, processes.python_command(runner.__name__, plan), env)
    os.environ.clear()
    os.environ.update(env)
    importlib.invalidate_caches()
    runner.main(plan)


def _library_folders(env: Mapping[str, str]) -> str:
    return " ".join(os.path.realpath(entry) for entry in env.get("LD_LIBRARY_PATH", "").split(os.pathsep) if entry)
