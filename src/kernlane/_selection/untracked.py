"""The files that git does not track and that may bear on the tests, so that a merge can compare its shards'."""

import functools
import hashlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from kernlane._os import git

_WRITTEN = "written by the run"
_SOURCES = {".py", ".pyi", ".pyx", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".cuh", ".cmake", ".toml", ".ini", ".cfg"}
_LOGS = {".log", ".out", ".err", ".xml", ".html"}
_SIGNS_OF_OUTPUT = ("pyvenv.cfg", "CMakeCache.txt", "PKG-INFO", "results.json", "run.log")
_MOST_FILES = 2000
_MOST_BYTES = 4 * 2**20


def digests_of_untracked(root: Path, test_folders: Collection[Path], began: float) -> dict[str, str]:
    """Of the sources anywhere, and of the data beside the tests. What has changed since `began` is only named."""

    @functools.cache
    def is_output(folder: Path) -> bool:
        has_a_sign = any((root / folder / sign).exists() for sign in _SIGNS_OF_OUTPUT)
        return bool(folder.name) and (has_a_sign or folder.name == "build" or is_output(folder.parent))

    digests = {}
    for name in map(Path, sorted(git.untracked(root))):
        is_data = name.suffix not in _LOGS and any(folder in test_folders for folder in name.parents)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if (name.suffix in _SOURCES or is_data) and not is_hidden and not is_output(name.parent):
            digests[str(name)] = _digest(root / name, began)
        if len(digests) == _MOST_FILES:
            break
    return digests


def differences(one: Mapping[str, str], other: Mapping[str, str], written: Collection[str]) -> Iterator[str]:
    """Data counts only where both have it, since a shard looks only beside its own tests."""
    for name in sorted((one.keys() | other.keys()).difference(written)):
        if one.get(name) != other.get(name) and ((name in one and name in other) or Path(name).suffix in _SOURCES):
            yield name


def written_in(digests: Mapping[str, str]) -> set[str]:
    return {name for name, digest in digests.items() if digest == _WRITTEN}


def _digest(path: Path, began: float) -> str:
    try:
        if (status := path.stat()).st_mtime > began:
            return _WRITTEN
        with path.open("rb") as file:
            return hashlib.sha256(b"%d " % status.st_size + file.read(_MOST_BYTES)).hexdigest()[:16]
    except OSError as error:  # As for a link that leads nowhere, or another repository.
        return str(error.strerror)
