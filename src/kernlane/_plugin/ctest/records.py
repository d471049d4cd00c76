"""What the processes of a run know of one another's CTest tests, and the locks that keep those tests apart."""

import hashlib
import os
import pickle
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from kernlane._os.files import locked_on_this_host, write_atomically
from kernlane._plugin.ctest.process import Result


@dataclass(frozen=True)
class Record:
    """A test's latest try. Its times are by ``time.time_ns``."""

    began: int
    ended: int | None = None
    result: Result | None = None
    """``None`` while it runs, and for good if its process has died."""
    unreported: bytes | None = None
    """Its output, if it ran ahead of its turn and its own item has yet to report it."""


class Records:
    """They are files, since a fixture's set-up may have run in a worker that has since been replaced."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def read(self, test: str) -> Record | None:
        path = self._path("record", test)
        record: Record | None = pickle.loads(path.read_bytes()) if path.exists() else None
        return record

    def write(self, test: str, record: Record) -> None:
        write_atomically(self._path("record", test), pickle.dumps(record))

    def lock(self, kind: str, name: str = "", *, shared: bool = False) -> AbstractContextManager[None]:
        (path := self._path(kind, name)).mkdir(exist_ok=True)
        return locked_on_this_host(path, shared=shared)

    def _path(self, kind: str, name: str) -> Path:
        return self.folder / f"{kind}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}"
