"""How Nox and Invoke call the CLI."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernlane._config import variants
from kernlane._model.flags import spelling_of
from kernlane._os.signals import call
from kernlane._reports.secrets import masker


def flags(options: Mapping[str, object]) -> list[str]:
    """``time_limit=600`` gives ``--time-limit 600``, ``coverage=True`` a bare flag, and a list ``a,b``."""
    words = []
    for name, value in options.items():
        flag = f"-{name}" if len(name) == 1 else spelling_of(name)
        if value is True:
            words.append(flag)
        elif isinstance(value, list | tuple):
            words += [flag, ",".join(map(str, value))] if value else []
        elif value is not None and value is not False:
            words += [flag, str(value)]
    return words


def assignments(variables: Mapping[str, str | None]) -> list[str]:
    """The words before a shell command that give it these variables, with secrets masked. ``None`` unsets one."""
    given = {name: value for name, value in variables.items() if value is not None}
    unset = [f"-u {name}" for name in variables if name not in given]
    mask = masker({**os.environ, **given})
    return [*(["env", *unset] if unset else []), *(f"{name}={shlex.quote(mask(given[name]))}" for name in given)]


def call_kernlane(
    python: Path, args: Sequence[str], root: Path, variables: Mapping[str, str | None] | None = None
) -> int:
    """Print the command, so that anyone can repeat it, and run it. `variables` are those of a lane."""
    program = " ".join([*assignments(variables or {}), shlex.quote(_program_beside(python, root))])
    print("$", program, shlex.join(args), file=sys.stderr, flush=True)
    env = {
        **os.environ,
        **({} if variables is None else {variants.VARIABLE: None, **variables}),
        variants.PROGRAM: program,
    }
    kept = {name: value for name, value in env.items() if value is not None}
    return call([str(python), "-m", "kernlane", *args], root, kept)


def _program_beside(python: Path, root: Path) -> str:
    """A lane's environment is not on the user's ``PATH``, and only it has what the tests need."""
    script = python.with_name("kernlane")
    return "kernlane" if python.parent == Path(sys.executable).parent else os.path.relpath(script, root)
