"""Runs one command of a build, and turns its failure into an error that shows the cause."""

import os
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from kernlane._model.errors import BuildError
from kernlane._os import processes
from kernlane._util.text import clip

_LINES_KEPT = 400


def run_step(activity: str, command: Sequence[str], env: Mapping[str, str], *, echo: bool = True) -> None:
    recent: deque[str] = deque(maxlen=_LINES_KEPT)
    reading, writing = os.pipe()
    with (
        closing(processes.start(command, env, output=writing)) as child,
        os.fdopen(reading, errors="replace") as output,
    ):
        os.close(writing)
        for line in output:
            recent.append(line)
            if echo:
                print(line, end="", flush=True)
        status = child.status()
    if status:
        raise BuildError(
            f"{activity} failed: {Path(command[0]).name} {processes.describe_exit(status)}\n{_gist(recent)}"
        )


def _gist(lines: deque[str]) -> str:
    """The output from just before its first error."""
    first = next((i for i, line in enumerate(lines) if "error:" in line or "CMake Error" in line), len(lines) - 20)
    return clip("".join(list(lines)[max(0, first - 1) :][:25]).rstrip(), 8000)
