"""How the last run of some paths had to collect, so that the next need not find it out again.

A reason holds until one of the project's files that had been imported by then changes.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from kernlane._os.files import locked, write_atomically
from kernlane._os.log import log

FILE_NAME = "collection.json"

_MOST_ENTRIES = 20


class LastCollection(NamedTuple):
    reason: str = ""
    """Why the workers could not be forked after collection, if they could not."""
    preloadable: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


class _Stored(msgspec.Struct):
    version: Literal[1] = 1
    paths: dict[str, tuple[LastCollection, list[int]]] = msgspec.field(default_factory=dict)
    """With the time at which each of its files was changed."""


def read_collection(folder: Path, paths: Sequence[str]) -> LastCollection:
    last, times = _read(folder / FILE_NAME).paths.get(" ".join(paths), (LastCollection(), []))
    return last if times == _times(last.files) else LastCollection(preloadable=last.preloadable)


def store_collection(folder: Path, paths: Sequence[str], collection: LastCollection) -> None:
    folder.mkdir(exist_ok=True)  # A test may have deleted it.
    with locked(folder, brief=True):
        entries = _read(folder / FILE_NAME).paths
        entries.pop(key := " ".join(paths), None)
        newest = dict([*entries.items(), (key, (collection, _times(collection.files)))][-_MOST_ENTRIES:])
        write_atomically(folder / FILE_NAME, json.dumps(msgspec.structs.asdict(_Stored(paths=newest))))


def _times(files: Sequence[str]) -> list[int]:
    return [path.stat().st_mtime_ns if path.exists() else 0 for path in map(Path, files)]


def _read(path: Path) -> _Stored:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), _Stored)
    except FileNotFoundError:
        return _Stored()
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        log.info("%s is damaged, and is passed over: %r", path, error)
        return _Stored()
