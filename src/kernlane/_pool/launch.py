"""Starts a run's main pytest process before there is a plan, so that its imports overlap with the build.

The command imports this first of all, so it must stay light.
"""

import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from kernlane import _boot
from kernlane._config.settings import Project
from kernlane._model.request import RunRequest
from kernlane._os import processes
from kernlane._pool.channel import Channel

# Those of an enclosing run, on which the process would act as it starts.
_ALWAYS_OURS = ("KERNLANE_IMPORTS", "KERNLANE_STANDIN")
_OURS_WITH_COVERAGE = ("KERNLANE_COVERAGE", "COVERAGE_PROCESS_START", "COVERAGE_PROCESS_CONFIG")


@dataclass(frozen=True)
class Opening:
    project: Project
    request: RunRequest


@dataclass(frozen=True)
class Go:
    plan: Path
    env: Mapping[str, str]


class Launch:
    """Until it is told to go, the process runs none of the project's code."""

    def __init__(self, project: Project, request: RunRequest) -> None:
        self._opening = Opening(project, request)
        self._held = ExitStack()
        self._early = None if _awaits_a_library_folder(project.root) else self._start()

    def go(self, plan: Path, env: Mapping[str, str]) -> processes.Kept:
        process, channel = self._early or self._start()
        channel.send(Go(plan, env))
        return process

    def close(self) -> None:
        self._held.close()

    def _start(self) -> tuple[processes.Kept, Channel]:
        withheld = (*_ALWAYS_OURS, *(_OURS_WITH_COVERAGE if self._opening.request.coverage else ()))
        env = {name: value for name, value in os.environ.items() if name not in withheld}
        env["PYTHONPATH"] = _boot.python_path(env)
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.set_inheritable(True)
            process = processes.start(processes.python_command("kernlane._pool.session", str(theirs.fileno())), env)
        with ExitStack() as held:  # Nobody can close a launch whose constructor has failed.
            held.callback(process.close)
            channel = held.enter_context(closing(Channel(ours)))
            channel.send(self._opening)
            self._held = held.pop_all()
        return process, channel


def _awaits_a_library_folder(root: Path) -> bool:
    """The build may make it, and the dynamic loader never looks again for one that it has missed."""
    folders = (Path(entry).resolve() for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return any(folder.is_relative_to(root) and not folder.exists() for folder in folders)
