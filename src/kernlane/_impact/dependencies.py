"""The map from each test to the parts of the project that it depends on, and its stored form."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernlane._impact.graph import Graph
from kernlane._os import git
from kernlane._os.files import locked, write_atomically
from kernlane._os.log import log
from kernlane._state.stored import Damaged, OtherVersion, convert, read_stored

VERSION = 2
FILE_NAME = "dependencies.json"


class UnreadableMap(Exception):
    pass


@dataclass(frozen=True)
class Snapshot:
    """The state of the project's files: a commit, and a digest of each file that differs from it."""

    commit: str
    edits: Mapping[str, str]

    @classmethod
    def take(cls, root: Path, commit: str) -> "Snapshot":
        return cls(commit, digest_files(root, git.differing(root, commit)))

    def differing(self, root: Path) -> set[str]:
        """The files that are no longer so."""
        return (git.differing(root, self.commit) - self.edits.keys()) | differing_from(self.edits, root)


@dataclass(frozen=True)
class DependencyMap:
    snapshot: Snapshot
    tests: list[str]
    """The ids of those that ran to their end, so that the map has all that they need."""
    files: Mapping[str, list[str]] = field(default_factory=dict)
    """Version 1 has only these: the files that each test file depends on."""
    graph: Graph = field(default_factory=Graph)
    skipped: list[str] = field(default_factory=list)
    """The ids of those that skipped, or failed as expected."""
    is_a_sample: bool = False
    """Whether the run left cases of its functions out."""
    has_a_build: bool = False
    ignored: Mapping[str, str] = field(default_factory=dict)
    """A digest of each file that tests depend on and git ignores."""
    outlines: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The digests of the parts of each Python file whose text git does not have."""
    imports: Mapping[str, list[str]] = field(default_factory=dict)
    tops: Mapping[str, list[str]] = field(default_factory=dict)
    extensions: list[str] = field(default_factory=list)

    def __or__(self, later: "DependencyMap") -> "DependencyMap":
        """Maps of the same files add up, as those of shards do, and otherwise the later stands."""
        agree = all(self.ignored.get(name, digest) == digest for name, digest in later.ignored.items())
        if later.snapshot != self.snapshot or not agree or bool(self.files) != bool(later.files):
            return later
        return DependencyMap(
            self.snapshot,
            tests := sorted({*self.tests, *later.tests}),
            _joined(self.files, later.files),
            self.graph | later.graph,
            sorted({*self.skipped, *later.skipped}.difference(tests)),
            self.is_a_sample or later.is_a_sample,
            self.has_a_build or later.has_a_build,
            {**self.ignored, **later.ignored},
            {**self.outlines, **later.outlines},
            _joined(self.imports, later.imports),
            _joined(self.tops, later.tops),
            sorted({*self.extensions, *later.extensions}),
        )


def read_maps(folder: Path) -> dict[str, DependencyMap]:
    """By device model and size, since which code runs depends on both."""
    path = folder / FILE_NAME
    try:
        maps = convert(read_stored(path, VERSION, earlier=[1]).get("maps"), dict[str, DependencyMap])
        if not all(each.graph.is_whole() for each in maps.values()):
            raise Damaged("its graph refers to names that it lacks")
    except FileNotFoundError:
        return {}
    except OtherVersion as error:
        raise UnreadableMap(str(error)) from error
    except Damaged as error:
        raise UnreadableMap(f"{path} is damaged ({error})") from error
    return maps


def store_maps(folder: Path, maps: Mapping[str, DependencyMap]) -> None:
    """In a folder that runs share."""
    with locked(folder):
        add_maps(folder, maps)


def add_maps(folder: Path, maps: Mapping[str, DependencyMap]) -> None:
    try:
        stored = read_maps(folder)
    except UnreadableMap as error:
        log.info("the dependency map is replaced, since %s", error)
        stored = {}
    for setting, new in maps.items():  # The newest comes last.
        stored[setting] = stored.pop(setting) | new if setting in stored else new
    text = json.dumps({"version": VERSION, "maps": stored}, default=_fields, separators=(",", ":"))
    write_atomically(folder / FILE_NAME, text)


def digest_files(root: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: _digest(root / name) for name in sorted(names)}


def differing_from(digests: Mapping[str, str], root: Path) -> set[str]:
    return {name for name, digest in digests.items() if digest != _digest(root / name)}


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else ""


def _fields(value: DependencyMap | Snapshot | Graph) -> dict[str, object]:
    return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}


def _joined(first: Mapping[str, list[str]], second: Mapping[str, list[str]]) -> dict[str, list[str]]:
    return {key: sorted({*first.get(key, ()), *second.get(key, ())}) for key in sorted({*first, *second})}
