"""How the last run of some paths had to collect, so that the next can start its early workers at once.

It is only a hint: every run finds out again for itself.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernlane._os.files import locked, write_atomically
from kernlane._os.log import log

VERSION = 1
FILE_NAME = "collection.json"

_MOST_ENTRIES = 100


class LastCollection(NamedTuple):
    reason: str = ""
    """Why the workers could not be forked after collection, if they could not."""
    preloadable: tuple[str, ...] = ()


def read_collection(folder: Path, paths: Sequence[str]) -> LastCollection:
    return _read(folder / FILE_NAME).get(" ".join(paths), LastCollection())


def store_collection(folder: Path, paths: Sequence[str], collection: LastCollection) -> None:
    with locked(folder):
        entries = _read(folder / FILE_NAME)
        entries.pop(key := " ".join(paths), None)
        newest = dict([*entries.items(), (key, collection)][-_MOST_ENTRIES:])
        write_atomically(folder / FILE_NAME, json.dumps({"version": VERSION, "paths": newest}))


def _read(path: Path) -> dict[str, LastCollection]:
    try:
        stored = json.loads(path.read_bytes())
        entries = stored["paths"].items() if stored["version"] == VERSION else ()
        return {key: LastCollection(str(reason), tuple(map(str, modules))) for key, (reason, modules) in entries}
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        log.info("%s is damaged, and is passed over: %r", path, error)
        return {}
