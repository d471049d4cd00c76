"""Runs the commands of a build. Their output goes to a log, which the user sees only if the build fails."""

import os
import re
import select
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from kernlane._model.errors import BuildError
from kernlane._os import processes
from kernlane._util.text import clip, format_duration, printable, say

_SIGN_OF_LIFE_SECONDS = 15.0
_REDRAW_SECONDS = 0.2
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_FIRST_ERROR = re.compile(r"\berror[: ]|CMake Error|ERROR: |^Error compiling Cython|undefined reference")
_COUNTED_STEP = re.compile(r"^\s*\[ *(\d+/\d+|\d+%)\]")


class BuildLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._began = self._shown_at = time.monotonic()
        self._is_live = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._aliases: dict[str, str] = {}
        self._latest = ""
        path.write_bytes(b"")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def alias(self, copy: Path, original: Path) -> None:
        """Messages about files in the folder `copy` will name the files that the user edits."""
        self._aliases[f"{copy}/"] = f"{original}/"

    def run(self, activity: str, command: Sequence[str], env: Mapping[str, str], folder: Path | None = None) -> None:
        reading, writing = os.pipe()
        with (
            closing(processes.start(command, {**env, "PYTHONUNBUFFERED": "1"}, output=writing, folder=folder)) as child,
            self.path.open("ab", buffering=0) as log,
            open(reading, "rb", buffering=0),  # noqa: PTH123
        ):
            os.close(writing)
            try:
                for chunk in _chunks_of(reading):
                    log.write(chunk)
                    self._show_progress(activity, chunk)
            finally:
                print(end="\r\x1b[K" if self._is_live else "", flush=True)
            status = child.status()
        if status:
            raise self.failure(f"{activity} failed: {Path(command[0]).name} {processes.describe_exit(status)}")

    def failure(self, headline: str) -> BuildError:
        """Print the whole log, and give an error that shows its first error again."""
        text = _COLOUR.sub("", self.path.read_text(errors="replace"))
        for copy, original in self._aliases.items():
            text = text.replace(copy, original)
        self.path.write_text(text)
        print(printable(text), end="", flush=True)
        lines = text.splitlines()
        first = next((i for i, line in enumerate(lines) if _FIRST_ERROR.search(line)), len(lines) - 20)
        gist = "\n".join(clip(line, 400) for line in lines[max(0, first - 1) :][:25]).rstrip()
        return BuildError(f"{headline}\n{gist}\nThe whole log is above, and in {os.path.relpath(self.path)}.")

    def _show_progress(self, activity: str, chunk: bytes) -> None:
        """A line such as ``[3/10]`` says more than any other, so it stays until the next."""
        for line in filter(str.strip, _COLOUR.sub("", chunk.decode(errors="replace")).splitlines()):
            if _COUNTED_STEP.match(line) or not _COUNTED_STEP.match(self._latest):
                self._latest = line.strip()
        if time.monotonic() - self._shown_at < (_REDRAW_SECONDS if self._is_live else _SIGN_OF_LIFE_SECONDS):
            return
        self._shown_at = time.monotonic()
        line = f"{activity} for {format_duration(self.seconds)}: {self._latest}"
        line = printable(line)[: shutil.get_terminal_size((120, 0)).columns - len("kernlane: ") - 1]
        if self._is_live:
            print(end=f"\r\x1b[Kkernlane: {line}", flush=True)
        else:
            say(line)


def _chunks_of(pipe: int) -> Iterator[bytes]:
    """An empty chunk stands for a moment of silence."""
    while True:
        if not select.select([pipe], [], [], _REDRAW_SECONDS)[0]:
            yield b""
        elif chunk := os.read(pipe, 2**16):
            yield chunk
        else:
            return
