"""Tells the programs whose use of the project's files can be followed from those that may read anything."""

import os
import re
from collections.abc import Mapping
from typing import Any

from kernlane._caching.routing import unwrapped
from kernlane._impact.watching.log import OWNER
from kernlane._jits.libraries import COMPILERS

# Compilers, whose includes are followed, and programs that libraries run to learn about the machine.
_READ_ONLY_THEIR_ARGUMENTS = re.compile(
    rf"([\w.]+-)*({'|'.join(map(re.escape, COMPILERS))}|ld|cuobjdump|nvdisasm)(-[\w.]+)?"
    r"|ldconfig|ldd|uname|lscpu|file|which|nvidia-smi"
)


def words_of(command: Any) -> list[str]:
    """Each argument whole, and split as a shell line or a ``--flag=value`` would be."""
    words = []
    for argument in map(os.fsdecode, each if isinstance(each := unwrapped(command), list | tuple) else [each]):
        words += [argument, *(word.strip("'\"") for word in argument.replace("=", " ").split() if word != argument)]
    return words


def can_be_followed(words: list[str], env: Mapping[str, str], owner: str) -> bool:
    """A Python logs for itself, if it starts the run's ``sitecustomize`` and is told whom it serves."""
    program = words[0].rpartition("/")[2] if words else ""
    if program == "git":  # pytest-benchmark and version helpers ask it about the commit.
        return not {*words[1:2]}.isdisjoint(("rev-parse", "config", "describe", "show", "log"))
    if program.startswith("python"):
        joins = "/kernlane/_boot" in env.get("PYTHONPATH", "") and {"-I", "-E", "-S"}.isdisjoint(words)
        return joins and env.get(OWNER) == owner
    return bool(_READ_ONLY_THEIR_ARGUMENTS.fullmatch(program))
