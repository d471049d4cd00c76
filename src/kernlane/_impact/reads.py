"""Logs the files that a process imports, reads, or hands to a program, under the test file that it serves."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os import getcwd, getpid  # Bound now, since a test may patch os.
from os.path import isfile, join, normpath
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from kernlane._caching.routing import unwrapped
from kernlane._impact.holders import Holders
from kernlane._impact.imports import watch_imports
from kernlane._impact.includes import includes_of, is_c_like
from kernlane._jits.libraries import COMPILERS
from kernlane._util.audit import listen
from kernlane._util.dynamo import call_uncompiled
from kernlane._util.unmocked import json, write

VARIABLE = "KERNLANE_COVERAGE_OWNER"
"""A name for the test file that this process and its children serve. Where it is unset, nothing is logged."""
SHARED = "shared"
"""The owner of what is done for no one test file, such as preloading libraries. Every test depends on that."""
COLLECTING = "collecting"
"""What a process serves that imports every test file, for the workers that are forked from it."""

_EVENTS = frozenset(
    {
        "open",
        "exec",
        "import",
        "os.listdir",
        "os.scandir",
        "ctypes.dlopen",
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
    """Each line of a log is a kind and a name. A collecting process adds the holder, which `holders` explains.

    The kinds are the ``test`` file, a ``module`` of the project or a ``library`` that was imported or run, a ``file``
    that was read, a ``folder`` that was listed, an ``include``, and a ``symbol`` that ctypes looked up. ``blind`` says
    that a program ran unobserved. ``collects`` names the owner of the native code and the child processes that ran
    while pytest collected the holder.
    """

    def __init__(self, folder: Path, root: str) -> None:
        self._folder = folder
        self._holders = Holders(root)
        self._owner = os.environ.get(VARIABLE)
        self.collected: str | None = None
        """In a collecting process: the file or folder that pytest is collecting, and `SHARED` between those."""
        self._test_files: set[str] = set()
        self._seen: set[tuple[str, ...]] = set()
        self._listening = False
        self._watching = False
        if self._owner:
            self._listen()

    def serve(self, test_file: str | None) -> None:
        """``None`` is a worker that serves no one file."""
        self.collected = None
        self._seen.clear()
        self._own(SHARED if test_file == COLLECTING else test_file)
        if not test_file:
            return
        self._listen()
        if test_file != SHARED and not self._watching:
            self._watching = True
            watch_imports(self._hear_import)
        if test_file == COLLECTING:
            self.collected = SHARED
            for module in self._holders.loaded():
                self._write("module", module, SHARED)
        else:
            self._write("test", test_file)

    def collect(self, path: str) -> None:
        """In a collecting process: pytest turns to the file or folder `path`, or to neither if that is `SHARED`."""
        self.collected = path
        self._test_files.add(path)
        self._own(path if path == SHARED else f"{COLLECTING} {path}")
        self._write("collects", self._owner or "", path)

    def note_plugin(self, plugin: ModuleType) -> None:
        """A conftest's imports count for the tests in its folder, and any other plugin's for all tests.

        The conftest itself counts for all, since its hooks and its side effects reach every test of the process.
        """
        if self.collected and (file := self._holders.file_of(vars(plugin))):
            folder, _, name = file.rpartition("/")
            self._write("module", file, folder if name == "conftest.py" else SHARED)
            self._write("file", file, SHARED)

    def note_lines_in(self, file: str) -> None:
        """A test can run a function of a module that it never imports, if another test file registered the function."""
        if self._owner and self._holders.is_the_projects(file):
            self._write("module", file, *filter(None, [self.collected]))

    def mark_process(self) -> None:
        """So that, if this process loses its counts, it is known whose they were."""
        self._seen.discard(("file", ""))
        if self._owner and not self.collected:
            self._write("file", "")

    def _own(self, name: str | None) -> None:
        self._owner = hashlib.sha256(os.fsencode(name)).hexdigest()[:16] if name and name != SHARED else name
        os.environ[VARIABLE] = self._owner or ""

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
            self._note("module", getattr(args[0], "co_filename", None))
        elif event in ("import", "ctypes.dlopen"):  # An import gives a file only for an extension module.
            self._note("module", args[1 if event == "import" else 0])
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

    def _hear_import(self, frame: FrameType, name: str, members: Sequence[str]) -> None:
        if not self._owner:
            return
        own_package = str(frame.f_globals.get("__name__")).partition(".")[0]
        for module in self._holders.imported(name, members) - {own_package}:
            self._log("module" if module.startswith("/") else "library", module)

    def _note(self, kind: str, name: Any) -> None:
        with suppress(OSError, TypeError):  # The working directory is gone, or the call itself is about to fail.
            path = os.fsdecode(name)
            if not path.startswith("<"):  # As in <string>, the name of code that has no file.
                path = normpath(path if path.startswith("/") else join(getcwd(), path))  # noqa: PTH109, PTH118
                if self._holders.is_the_projects(path) and not path.endswith(".pyc"):
                    self._log(kind, path)

    def _note_command(self, command: Any, cwd: Any, env: Any) -> None:
        """A generated source is gone by the end of the run, so its includes are read now."""
        with suppress(OSError, TypeError):
            words = list(_words(unwrapped(command)))
            if not _can_be_followed(words, os.environ if env is None else env):
                self._log("blind", "")
            for word in words:
                path = join(os.fsdecode(cwd or ""), word)  # noqa: PTH118
                if isfile(path):  # noqa: PTH113
                    self._note("file", path)
                    for name in includes_of(Path(path)) if is_c_like(path) else ():
                        self._log("include", name)

    def _log(self, kind: str, name: str) -> None:
        """Put `name` down to the owner or, in a collecting process, to the holders of the code that is running."""
        if self.collected:
            call_uncompiled(self._log_for_holders, kind, name, self.collected)
        else:
            self._write(kind, name)

    def _log_for_holders(self, kind: str, name: str, collected: str) -> None:
        holders = self._holders.on_the_stack(sys._getframe(), otherwise=collected)
        if kind == "file" and self._is_read_for_a_report(name, holders):
            return
        if kind not in ("module", "library") and not name.endswith(".py"):
            holders |= self._holders.sharing_objects_with(sys._getframe())
        for holder in holders:
            self._write(kind, name, holder)

    def _is_read_for_a_report(self, file: str, holders: set[str]) -> bool:
        """pytest quotes sources in its reports, and a hook that looks at every test may read each test's own file."""
        return (SHARED in holders and file in self._test_files) or (holders == {SHARED} and file.endswith(".py"))

    def _write(self, *entry: str) -> None:
        if entry not in self._seen:
            self._seen.add(entry)
            name = f"{COLLECTING if self.collected else self._owner}.{getpid()}"
            write(f"{self._folder}/{name}", json.dumps(entry).encode() + b"\n", os.O_APPEND)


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
