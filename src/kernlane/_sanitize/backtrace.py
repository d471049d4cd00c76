"""The native stack of a worker that has crashed. Python's own handler shows only Python's frames."""

import ctypes
import re
import shutil
import subprocess
from itertools import takewhile
from pathlib import Path

from kernlane._model.errors import KernlaneError
from kernlane._os.log import log
from kernlane._util.installed import is_installed

_LIBRARY = "libkernlane_backtrace.so"
_FRAME = re.compile(
    r"^native frame (?P<interrupted>[01]) (?P<offset>\w+) (?P<symbol>\S+) (?P<file>.*)\n?", re.MULTILINE
)
_THE_INTERPRETER = re.compile(r"libpython|(^|/)python[\d.]*$|libffi|/_ctypes\b")
_THE_SYSTEMS = re.compile(r"/lib(c|pthread|stdc\+\+|gcc_s)[.-]")
_SECONDS_TO_LOOK_UP = 5
_MOST_FRAMES = 16


def prepare_backtraces(parent: Path) -> str | None:
    """Gives the library for `write_stacks_to`. A project with a build has the compiler for it."""
    from kernlane._build.compilers.own_code import compile_own  # Workers import this module, and need no builder.

    try:
        return str(
            compile_own(parent, "backtrace", {_LIBRARY: (Path(__file__).with_suffix(".c"), "-shared", "-ldl")})
            / _LIBRARY
        )
    except KernlaneError as error:
        log.info("a crash will have no native stack: %s", error)
        return None


def write_stacks_to(descriptor: int, library: str) -> None:
    ctypes.CDLL(library).kernlane_write_stacks_to(descriptor)


def with_native_frames_named(stacks: str) -> str:
    """Puts the frames from the fault outwards to the interpreter after the rest, each with its function and line."""
    frames = list(_FRAME.finditer(stacks))
    start = max((position for position, frame in enumerate(frames) if frame["interrupted"] == "1"), default=0)
    inner = takewhile(lambda frame: not _THE_INTERPRETER.search(frame["file"]), frames[start:])
    own = [frame for frame in inner if not _THE_SYSTEMS.search(frame["file"])][:_MOST_FRAMES]
    lines = [f"  {_describe(frame['file'], frame['offset'], frame['symbol'])}" for frame in own]
    heading = ["", "Native stack (most recent call first):"] if lines else []
    return "\n".join([_FRAME.sub("", stacks).rstrip(), *heading, *lines])


def _describe(file: str, offset: str, symbol: str) -> str:
    """An installed library is large and has no lines, so only its exported symbols are used."""
    function, place = symbol, ""
    if not is_installed(file):
        function, place, *_ = [*_ask("addr2line", "--functions", "--demangle", "-e", file, offset), "?", "?"]
    if function.startswith("?"):
        function = symbol
    if function.startswith("_Z"):
        function, *_ = [*_ask("c++filt", function), function]
    has_a_line = re.search(r":[1-9]", place)
    return f"{function} at {place.partition(' (')[0]}" if has_a_line else f"{function} in {Path(file).name}+{offset}"


def _ask(program: str, *arguments: str) -> list[str]:
    if not (path := shutil.which(program)):
        return []
    try:
        done = subprocess.run([path, *arguments], capture_output=True, timeout=_SECONDS_TO_LOOK_UP)
    except subprocess.TimeoutExpired:
        log.info("%s took too long over %s", program, arguments[-2:])
        return []
    return done.stdout.decode(errors="replace").splitlines()
