"""Notices the project's code making a file, a folder or a port that each worker would expect to have to itself."""

import os
import sys
from pathlib import Path
from typing import Any

from kernlane._runner.template.identity import caller, place_of
from kernlane._util.audit import listen
from kernlane._util.installed import is_installed

_KINDS = {"tempfile.mkdtemp": "a temporary folder", "tempfile.mkstemp": "a temporary file"}
_KINDS["sqlite3.connect"] = "a database connection"


class Scratch:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._made: list[tuple[Any, str]] = []
        self._is_over = False
        self.folder_maker: str | None = None
        listen([*_KINDS, "socket.bind", "os.mkdir"], self._hear)

    def close(self) -> None:
        self._is_over = True

    def why_unforkable(self) -> str | None:
        """A file that has gone again does no harm."""
        return next((reason for path, reason in self._made if path is None or os.path.exists(path)), None)  # noqa: PTH110

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        if self._is_over or not (frame := caller(sys._getframe(2))) or is_installed(frame.f_code.co_filename):
            return
        place = place_of(frame, self._root)
        if event == "os.mkdir":
            self.folder_maker = self.folder_maker or place
        elif event == "socket.bind":
            self._made.append((None, f"{place} binds a port, which all forks would share"))
        else:
            self._made.append((args[0], f"{place} makes {_KINDS[event]}, which all forks would share"))
