"""Logs the files that a process executes, reads, or hands to a program, under the test file that it serves."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os import getcwd, getpid  # Bound now, since a test may patch os.
from os.path import isfile, join, normpath
from pathlib import Path
from types import FrameType
from typing import Any

from kernlane._impact.includes import includes_of, is_c_like
from kernlane._jits.libraries import COMPILERS
from kernlane._util.audit import listen

VARIABLE = "KERNLANE_COVERAGE_OWNER"
"""A name for the test file that this process and its children serve. Where it is unset, nothing is logged."""
SHARED = "shared"
"""The owner of what the fork server does, on which every test depends."""
COLLECTING = "collecting"
"""The owner of what a process does while it imports every test file, for the workers that are forked from it."""

_EVENTS = frozenset(
    {
        "open",
        "exec",
        "os.listdir",
        "os.scandir",
        "ctypes.dlsym",
        "subprocess.Popen",
        "os.posix_spawn",
        "os.exec",
        "os.system",
    }
)
# Compilers, whose includes are followed, and programs that libraries run to learn about the machine.
_READ_ONLY_THEIR_ARGUMENTS = re.compile(
    rf"([\w.]+-)*({'|'.join(map(re.escape, COMPILERS))}|ld|cuobjdump|nvdisasm)(-[\w.]+)?"
    r"|ldconfig|ldd|uname|lscpu|file|which|nvidia-smi"
)


class Reads:
    """Each line of a log is a kind, and a name: the ``test`` file, a ``file`` that was read, a ``folder`` that was
    listed, an ``include``, or a ``symbol`` that ctypes looked up. ``blind`` says that a program ran unobserved.
    """

    def __init__(self, folder: Path, root: str) -> None:
        self._folder = folder
        self._root = join(root, "")  # noqa: PTH118
        self._owner = os.environ.get(VARIABLE)
        self._seen: set[tuple[str, str]] = set()
        self._listening = False
        if self._owner:
            self._listen()

    def serve(self, test_file: str | None) -> None:
        """``None`` is a worker that serves no one file."""
        test_file = SHARED if test_file == COLLECTING else test_file
        named = test_file and test_file != SHARED
        self._owner = hashlib.sha256(os.fsencode(test_file or "")).hexdigest()[:16] if named else test_file
        os.environ[VARIABLE] = self._owner or ""
        if test_file:
            self._listen()
            self._log("test", test_file)

    def mark_process(self) -> None:
        """So that, if this process loses its counts, it is known whose they were."""
        self._seen.discard(("file", ""))
        if self._owner:
            self._log("file", "")

    def _listen(self) -> None:
        if not self._listening:
            self._listening = True
            listen(_EVENTS, self._hear)

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._owner:
            return
        if event == "open" and not isinstance(args[0], int) and args[2] & os.O_ACCMODE != os.O_WRONLY:
            self._note("file", args[0])
        elif event == "exec":
            self._note("file", getattr(args[0], "co_filename", ""))
        elif event in ("os.listdir", "os.scandir") and not _is_the_harness(sys._getframe(2)):
            self._note("folder", args[0] or ".")
        elif event == "ctypes.dlsym":
            self._log("symbol", str(args[1]))
        elif event == "subprocess.Popen":
            self._note_command(*args[1:])
        elif event in ("os.posix_spawn", "os.exec"):
            self._note_command(args[1], None, args[2])
        elif event == "os.system":
            self._note_command(["sh", "-c", args[0]], None, None)

    def _note(self, kind: str, name: Any) -> None:
        with suppress(OSError, TypeError):  # The working directory is gone, or the call itself is about to fail.
            path = os.fsdecode(name)
            path = normpath(path if path.startswith("/") else join(getcwd(), path))  # noqa: PTH109, PTH118
            if f"{path}/".startswith(self._root) and not path.endswith(".pyc") and "/site-packages/" not in path:
                self._log(kind, path)

    def _note_command(self, command: Any, cwd: Any, env: Any) -> None:
        """A generated source is gone by the end of the run, so its includes are read now."""
        with suppress(OSError, TypeError):
            words = list(_words(command))
            if not _can_be_followed(words, os.environ if env is None else env):
                self._log("blind", "")
            for word in words:
                path = join(os.fsdecode(cwd or ""), word)  # noqa: PTH118
                if isfile(path):  # noqa: PTH113
                    self._note("file", path)
                    for name in includes_of(Path(path)) if is_c_like(path) else ():
                        self._log("include", name)

    def _log(self, kind: str, path: str) -> None:
        if (kind, path) not in self._seen:
            self._seen.add((kind, path))
            log = os.open(f"{self._folder}/{self._owner}.{getpid()}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            os.write(log, json.dumps([kind, path]).encode() + b"\n")
            os.close(log)


def _can_be_followed(words: list[str], env: Mapping[str, str]) -> bool:
    """A Python logs for itself if it starts the run's ``sitecustomize``."""
    program = words[0].rpartition("/")[2] if words else ""
    if program == "git":  # pytest-benchmark and version helpers ask it about the commit.
        return not {*words[1:2]}.isdisjoint(("rev-parse", "config", "describe", "show", "log"))
    if program.startswith("python"):
        return "/kernlane/_boot" in env.get("PYTHONPATH", "") and VARIABLE in env and not {"-I", "-E", "-S"} & {*words}
    return bool(_READ_ONLY_THEIR_ARGUMENTS.fullmatch(program))


def _is_the_harness(frame: FrameType | None) -> bool:
    """Collecting and importing list folders for every test."""
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "importlib" or package not in sys.stdlib_module_names:
            return package in ("importlib", "_pytest", "kernlane", "coverage")
        frame = frame.f_back
    return True


def _words(command: Any) -> Iterator[str]:
    """Whole, and split as a shell line or a ``--flag=value`` would be."""
    for argument in map(os.fsdecode, command if isinstance(command, list | tuple) else [command]):
        yield argument
        yield from (word.strip("'\"") for word in argument.replace("=", " ").split() if word != argument)
