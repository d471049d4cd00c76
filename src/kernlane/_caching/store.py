"""The compilers' cache: a file for each key, which appears whole or not at all, and carries its own checksum."""

import marshal
import os
import sys
import zlib
from contextlib import suppress

_FORMAT = b"kernlane compiled 1\n"
_DRAFT = ".draft"
_ABANDONED_SECONDS = 3600


class Entry:
    def __init__(self, output: bytes, stdout: bytes = b"", stderr: bytes = b"", headers: dict[str, str] | None = None):
        """`headers` has the digest of each file that was included, and an empty one for each that must not exist."""
        self.output, self.stdout, self.stderr, self.headers = output, stdout, stderr, headers or {}


class Store:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def read(self, key: str) -> Entry | None:
        """One that can't be read, as after a power cut, is compiled again. `write` says if the folder is at fault."""
        try:
            with open(path := f"{self._folder}/{key}", "rb") as file:
                stored = file.read()
            entry = Entry(*marshal.loads(zlib.decompress(stored.removeprefix(_FORMAT))))
        except (OSError, zlib.error):
            return None
        with suppress(FileNotFoundError, PermissionError):  # It has just been trimmed away, or is another user's.
            os.utime(path)
        return entry

    def write(self, key: str, entry: Entry) -> None:
        """The compile has succeeded, so a disk that is full only costs a warning."""
        fields = marshal.dumps((entry.output, entry.stdout, entry.stderr, entry.headers), 4)
        try:
            os.makedirs(self._folder, exist_ok=True)
            with open(draft := f"{self._folder}/{key}.{os.getpid()}{_DRAFT}", "wb") as file:
                file.write(_FORMAT + zlib.compress(fields, 1))
            os.replace(draft, f"{self._folder}/{key}")
        except OSError as error:
            print(f"kernlane: the compiler's output is not kept in {self._folder}: {error.strerror}", file=sys.stderr)

    def trim(self, size: int, now: float) -> int:
        """Delete the entries that were used longest ago until the rest fit in `size` bytes, and give their number."""
        found = []
        with suppress(FileNotFoundError), os.scandir(self._folder) as files:
            for file in files:
                with suppress(FileNotFoundError):  # Another run is writing or trimming.
                    found.append((file.stat().st_mtime, file.stat().st_size, file.path))
        deleted = 0
        for used_at, length, path in sorted(found, reverse=True):
            size -= 0 if (is_a_draft := path.endswith(_DRAFT)) else length
            if now - used_at > _ABANDONED_SECONDS if is_a_draft else size < 0:
                deleted += 1
                with suppress(FileNotFoundError):
                    os.unlink(path)
        return deleted
