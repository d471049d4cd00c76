"""How Nox and Invoke call the CLI."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernlane._model.flags import spelling_of
from kernlane._os.signals import call


def flags(options: Mapping[str, object]) -> list[str]:
    """``time_limit=600`` gives ``--time-limit 600``, ``coverage=True`` a bare flag, and a list ``a,b``."""
    words = []
    for name, value in options.items():
        flag = spelling_of(name)
        if value is True:
            words.append(flag)
        elif isinstance(value, list | tuple):
            words += [flag, ",".join(map(str, value))] if value else []
        elif value is not None and value is not False:
            words += [flag, str(value)]
    return words


def call_kernlane(python: Path, args: Sequence[str], root: Path) -> int:
    """Print the command, so that anyone can repeat it, and run it."""
    print(f"$ {shlex.join(['kernlane', *args])}", file=sys.stderr, flush=True)
    return call([str(python), "-m", "kernlane", *args], root)
