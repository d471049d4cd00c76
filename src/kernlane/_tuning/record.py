"""What the tuners are to do in one run of a test, and what they did.

Both are files named for the process that runs the test. So the processes that the test starts take part, and the
configurations are still known after a crash.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from kernlane._model.request import Autotune
from kernlane._util.unmocked import json, os, read, write


@dataclass(frozen=True)
class Orders:
    mode: Autotune
    test: str = ""
    exempt: bool = False
    """Whether the test is about the tuner itself, which is then left to tune as if it were alone."""
    runs: int = 1
    """How often the test may run."""
    preferred: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each search, by its id, the configurations to try before the others."""


@dataclass(frozen=True)
class Search:
    """A kernel, with the configurations that its tuner's own pruning has left, in the order that the seed gives."""

    id: str
    kernel: str
    configs: Sequence[str]

    def name(self, config: str) -> str:
        return f"{self.kernel}({config})"


@dataclass
class Choices:
    searches: dict[str, Search] = field(default_factory=dict)
    chosen: list[tuple[str, str]] = field(default_factory=list)
    """The id of a search, and a configuration. One that was being compiled when the test ended counts too."""
    unfit: dict[tuple[str, str], str] = field(default_factory=dict)
    """The reason for each configuration that did not compile or fit."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.searches[search].name(config) for search, config in self.chosen))

    def of(self, search: str) -> list[str]:
        return list(dict.fromkeys(config for other, config in self.chosen if other == search))


class Record:
    def __init__(self, folder: Path, between_tests: Orders) -> None:
        self.between_tests = between_tests
        self._folder = folder
        self._orders = between_tests
        self._owner = 0
        """The process that runs the test: this one, or one that it descends from."""
        self._version: object = None

    # In the process that runs the test

    def own(self) -> None:
        self._owner = os.getpid()

    def begin(self, orders: Orders) -> None:
        self.own()
        self._orders = orders
        write(self._file("choices"), b"", os.O_TRUNC)
        write(self._file("draft"), json.dumps(vars(orders)).encode(), os.O_TRUNC)
        os.replace(self._file("draft"), self._file("orders"))

    def choices(self) -> Choices:
        return _read_choices(self._file("choices"))

    def end(self) -> None:
        self._orders = self.between_tests
        with suppress(FileNotFoundError):
            os.unlink(self._file("orders"))

    # In any process

    def orders(self) -> Orders:
        """The same object until there are new ones."""
        if self._owner == os.getpid():
            return self._orders
        if not self._owner:
            ancestors = (parent.pid for parent in psutil.Process().parents())
            self._owner = next((pid for pid in ancestors if (self._folder / f"{pid}.choices").exists()), -1)
        try:
            status = os.stat(self._file("orders"))
            if (version := (status.st_ino, status.st_mtime_ns)) != self._version:
                self._version, self._orders = version, Orders(**json.loads(read(self._file("orders"))))
        except FileNotFoundError:
            self._version, self._orders = None, self.between_tests
        return self._orders

    def trying(self, search: Search, config: str) -> None:
        self._append([search.id, config, vars(search), None])

    def discard(self, search: Search, config: str, reason: str) -> None:
        self._append([search.id, config, None, reason])

    def _append(self, entry: object) -> None:
        if self._orders is not self.between_tests:
            write(self._file("choices"), json.dumps(entry).encode() + b"\n", os.O_APPEND)

    def _file(self, kind: str) -> str:
        return f"{self._folder}/{self._owner}.{kind}"


def left_by_dead_processes(folder: Path) -> Iterator[tuple[str, Choices]]:
    """After the run: each test that its process did not live to end, with the choices of the run that it was in."""
    for file in sorted(folder.glob("*.orders"), key=lambda file: file.stat().st_mtime_ns):
        yield json.loads(file.read_bytes())["test"], _read_choices(str(file.with_suffix(".choices")))


def _read_choices(file: str) -> Choices:
    choices = Choices()
    for search, config, fields, reason in map(json.loads, read(file).split(b"\n")[:-1]):
        if fields:
            choices.searches[search] = Search(**fields)
            choices.chosen.append((search, config))
        elif (search, config) in choices.chosen:  # A process that outlived the last run may have begun it there.
            choices.chosen.remove((search, config))
            choices.unfit[search, config] = reason
    return choices
