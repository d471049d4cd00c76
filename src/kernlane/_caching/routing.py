"""Sends a Python process's calls of nvcc and ptxas through the wrapper, whichever JIT makes them."""

import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

from kernlane._caching.command import understand
from kernlane._caching.program import find, is_a_script

__tracebackhide__ = True

VARIABLE = "KERNLANE_COMPILERS"
_SMALLEST_PTX = 64 * 1024
"""ptxas compiles anything smaller about as fast as the wrapper starts."""
_BYTECODE = ("-X", f"pycache_prefix={sys.pycache_prefix}") if sys.pycache_prefix else ()
"""``-I`` ignores ``PYTHONPYCACHEPREFIX``, so a read-only installation would be compiled again for each kernel."""
_WRAPPER = (sys.executable, "-I", "-S", *_BYTECODE, os.path.join(os.path.dirname(__file__), "wrapper.py"))


def describe(cache: os.PathLike[str], locks: os.PathLike[str], root: os.PathLike[str]) -> str:
    return json.dumps([os.fspath(cache), os.fspath(locks), os.path.realpath(root), time.time()])


def inherit(described: str) -> None:
    """The caller, and its errors, still see the compiler's own command."""
    cache, locks, root, began = json.loads(described)
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_wrapped(process: "subprocess.Popen[Any]", args: Any, *more: Any, **options: Any) -> None:
        if more or not (compiler := _compiler_to_keep(args, options)) or _is_the_suites_script(compiler, root, began):
            return start(process, args, *more, **options)
        start(process, [*_WRAPPER, cache, locks, *args], **options)
        process.args = args
        return None

    subprocess.Popen.__init__ = start_wrapped  # type: ignore[method-assign, assignment]


def unwrapped(command: Any) -> Any:
    """The compiler's command, if `command` is the wrapper's."""
    is_wrapped = isinstance(command, list | tuple) and tuple(command[: len(_WRAPPER)]) == _WRAPPER
    return command[len(_WRAPPER) + 2 :] if is_wrapped else command


def _compiler_to_keep(args: object, options: Mapping[str, Any]) -> str | None:
    """Its path, if the call is one to keep. A compiler that is missing must still raise in the caller."""
    if not (isinstance(args, list | tuple) and args) or options.get("shell") or options.get("executable"):
        return None
    if not all(isinstance(word, str | os.PathLike) for word in args):
        return None
    words, folder = list(map(os.fsdecode, args)), os.fsdecode(options.get("cwd") or "")
    if not (command := understand(words, folder)):
        return None
    path = (os.environ if options.get("env") is None else options["env"]).get("PATH", os.defpath)
    compiler = os.path.realpath(os.path.join(folder, find(words[0], path)))
    is_worth_it = command.reads_headers or os.path.getsize(command.source) >= _SMALLEST_PTX
    return compiler if is_worth_it and os.path.isfile(compiler) and os.access(compiler, os.R_OK | os.X_OK) else None


def _is_the_suites_script(compiler: str, root: str, began: float) -> bool:
    """A JIT's tests count or break compiles with such a script. An installed one only leads to the toolkit."""
    is_the_suites = compiler.startswith(f"{root}/") or os.stat(compiler).st_ctime >= began
    return is_the_suites and is_a_script(compiler)
