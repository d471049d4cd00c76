"""What a check finds, and how it runs a program."""

import enum
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernlane._os import host

_PATIENCE_SECONDS = 120


class Level(enum.Enum):
    OK = "ok"
    WARNING = "warning"
    """A run works, but some feature doesn't."""
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    level: Level = Level.OK
    fix: str = ""


class Failed(Exception):
    """A program could not be run, or exited with an error. The text is what it said."""


def call(*command: str | Path, cwd: Path | None = None) -> str:
    """Its output. Programs are looked for as a build would."""
    env = {**os.environ, "PATH": host.search_path()}
    try:
        done = subprocess.run(
            command, cwd=cwd, env=env, capture_output=True, text=True, errors="replace", timeout=_PATIENCE_SECONDS
        )
    except OSError as error:
        raise Failed(f"{command[0]} can't be run: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise Failed(f"{command[0]} took over {_PATIENCE_SECONDS} s") from error
    if done.returncode:
        raise Failed((done.stderr + done.stdout).strip() or f"{command[0]} exited with {done.returncode}")
    return done.stdout
