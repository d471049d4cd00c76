"""The map from each test file to the project's files that it depends on, and its stored form."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernlane._os import git
from kernlane._os.files import locked, write_atomically
from kernlane._os.log import log
from kernlane._state.stored import Damaged, OtherVersion, convert, read_stored

VERSION = 1
FILE_NAME = "dependencies.json"
ANYTHING = "*"
"""Among a test file's dependencies, it says that some of them could not be seen."""


class UnreadableMap(Exception):
    pass


@dataclass(frozen=True)
class Snapshot:
    """The state of the project's files: a commit, and a digest of each file that differs from it."""

    commit: str
    edits: Mapping[str, str]

    @classmethod
    def take(cls, root: Path, commit: str) -> "Snapshot":
        return cls(commit, {name: _digest(root / name) for name in sorted(git.differing(root, commit))})

    def differing(self, root: Path) -> set[str]:
        """The files that are no longer so."""
        suspects = git.differing(root, self.commit) | self.edits.keys()
        return {name for name in suspects if name not in self.edits or self.edits[name] != _digest(root / name)}


@dataclass(frozen=True)
class DependencyMap:
    snapshot: Snapshot
    files: Mapping[str, list[str]]
    """By test file. A name that ends in a slash is a folder that it listed."""
    tests: list[str]
    """The ids of those that ran to their end, so that `files` has all that they need."""

    @cached_property
    def used(self) -> frozenset[str]:
        """The files on which any test depends."""
        return frozenset().union(*self.files.values())

    def __or__(self, later: "DependencyMap") -> "DependencyMap":
        """Maps of the same commit add up, as those of shards do, and otherwise the later stands."""
        if later.snapshot != self.snapshot:
            return later
        files = {
            test: sorted({*self.files.get(test, ()), *later.files.get(test, ())})
            for test in {*self.files, *later.files}
        }
        return DependencyMap(self.snapshot, files, sorted({*self.tests, *later.tests}))


def read_maps(folder: Path) -> dict[str, DependencyMap]:
    """By device model and size, since which code runs depends on both."""
    path = folder / FILE_NAME
    try:
        return convert(read_stored(path, VERSION).get("maps"), dict[str, DependencyMap])
    except FileNotFoundError:
        return {}
    except OtherVersion as error:
        raise UnreadableMap(str(error)) from error
    except Damaged as error:
        raise UnreadableMap(f"{path} is damaged ({error})") from error


def store_maps(folder: Path, maps: Mapping[str, DependencyMap]) -> None:
    with locked(folder):
        try:
            stored = read_maps(folder)
        except UnreadableMap as error:
            log.info("the dependency map is replaced, since %s", error)
            stored = {}
        stored |= {setting: stored[setting] | new if setting in stored else new for setting, new in maps.items()}
        data = {setting: dataclasses.asdict(each) for setting, each in stored.items()}
        write_atomically(folder / FILE_NAME, json.dumps({"version": VERSION, "maps": data}, sort_keys=True))


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else ""
