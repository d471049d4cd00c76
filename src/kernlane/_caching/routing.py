"""Sends a Python process's calls of nvcc and ptxas through the wrapper, whichever JIT makes them."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from kernlane._caching.command import understand
from kernlane._caching.program import find

__tracebackhide__ = True

VARIABLE = "KERNLANE_COMPILERS"
_SMALLEST_PTX = 64 * 1024
"""ptxas compiles anything smaller about as fast as the wrapper starts."""
_WRAPPER = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "wrapper.py"))


def describe(cache: os.PathLike[str], locks: os.PathLike[str]) -> str:
    return json.dumps([os.fspath(cache), os.fspath(locks)])


def inherit(described: str) -> None:
    """The caller, and its errors, still see the compiler's own command."""
    wrapper, start = (*_WRAPPER, *json.loads(described)), subprocess.Popen.__init__

    @functools.wraps(start)
    def start_wrapped(process: "subprocess.Popen[Any]", args: Any, *more: Any, **options: Any) -> None:
        if more or not _can_be_kept(args, options):
            return start(process, args, *more, **options)
        start(process, [*wrapper, *args], **options)
        process.args = args
        return None

    subprocess.Popen.__init__ = start_wrapped  # type: ignore[method-assign, assignment]


def unwrapped(command: Any) -> Any:
    """The compiler's command, if `command` is the wrapper's."""
    is_wrapped = isinstance(command, list | tuple) and tuple(command[: len(_WRAPPER)]) == _WRAPPER
    return command[len(_WRAPPER) + 2 :] if is_wrapped else command


def _can_be_kept(args: object, options: Mapping[str, Any]) -> bool:
    """A compiler that is missing must still raise in the caller."""
    if not (isinstance(args, list | tuple) and args) or options.get("shell") or options.get("executable"):
        return False
    if not all(isinstance(word, str | os.PathLike) for word in args):
        return False
    words, folder = list(map(os.fsdecode, args)), os.fsdecode(options.get("cwd") or "")
    path = (os.environ if options.get("env") is None else options["env"]).get("PATH", os.defpath)
    if not (command := understand(words, folder)) or not os.access(os.path.join(folder, find(words[0], path)), os.X_OK):
        return False
    return command.reads_headers or os.path.getsize(command.source) >= _SMALLEST_PTX
