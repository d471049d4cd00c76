"""What the current test has done with the stand-in, in its own process and in those that it started."""

import enum
import json
import os
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from os import access, getpid  # Bound now, since a test may patch os.

from kernlane._standin.values.reads import Calls


class Fact(str, enum.Enum):
    TOUCHED = "touched"
    LAUNCHED = "launched"
    UNTRACKED = "untracked"
    """Made-up values have come by a way that Kernlane can't follow."""
    GUESSED = "guessed"
    """Not only values are made up from here on, but also sizes or results that host code goes by."""
    NOT_RUN = "not run"
    """A kernel was compiled that the test would have run on a GPU, whether or not its launch is reported."""
    SOURCE = "source"
    """A JIT has generated a kernel's source, and has not been asked to compile it."""
    KERNEL = "kernel"
    FILE = "file"
    ERROR = "error"
    FAULT = "fault"
    """An error that is known to have nothing to do with made-up values."""
    DISCARDED = "discarded"
    OVERSIZED = "oversized"
    """A kernel needs too much shared memory, and has not been launched to find that out."""
    ZEROED = "zeroed"
    PASSED_OVER = "passed over"
    CUT_SHORT = "cut short"
    """Where a value check has ended a function that launches kernels, although the test went on."""
    UNSUPPORTED = "unsupported"
    """The test needs something of a JIT that its adapter can't stand in for."""


class Tally:
    """Sets of texts, by fact. Other processes than the `owner` add theirs through `file`."""

    def __init__(self, file: str | None = None, owner: int | None = None) -> None:
        self.file = file
        self.owner = owner or getpid()
        self.test_number = 0
        """Goes up with each test."""
        self.host_memory = 0
        """The bytes of the larger tensors that have been made for real."""
        self.reads, self.sizes, self.launches = Calls(), Calls(), Calls()
        """Where the test has been handed a made-up value or a size that follows from one, and where it has launched."""
        self.read_count = 0
        self._tests_with_launches: set[int] = set()
        self._facts: dict[Fact, dict[str, None]] = defaultdict(dict)
        self._descriptor: int | None = None

    def __getitem__(self, fact: Fact) -> list[str]:
        return list(self._facts[fact])

    def adopt(self, file: str) -> None:
        """Make this process, a fork, the owner. Its own children report to `file`."""
        if self._descriptor is not None:
            os.close(self._descriptor)
        self.file, self.owner, self._descriptor = file, getpid(), None

    def add(self, fact: Fact, text: str = "") -> None:
        if self.file and getpid() != self.owner:
            self._tell_owner(self.file, fact, text)
        self._facts[fact][text] = None

    def remove(self, fact: Fact, *texts: str) -> None:
        for text in texts:
            self._facts[fact].pop(text, None)

    @property
    def has_made_up_values(self) -> bool:
        return bool(self._facts[Fact.LAUNCHED] or self._facts[Fact.ZEROED])

    def launch(self, *, is_tracked: bool) -> None:
        self.add(Fact.LAUNCHED)
        self.launches.add_the_current()
        if not is_tracked:
            self.add(Fact.UNTRACKED)

    def guess(self) -> None:
        """The calling code is being handed a result whose very form is made up."""
        self.add(Fact.GUESSED)
        self.add(Fact.LAUNCHED)

    def read(self) -> None:
        """The calling code is being handed a value that may be made up."""
        if self.has_made_up_values:
            self.read_count += 1
            self.reads.add_the_current()
            if threading.current_thread() is not threading.main_thread():
                self.add(Fact.UNTRACKED)

    def reading(self, measure: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        """Wraps a function whose result is made up."""
        self.read()
        return measure(*args, **kwargs)

    def hear_children(self) -> None:
        if self.file:
            with suppress(FileNotFoundError), open(self.file, "rb") as lines:  # noqa: PTH123
                for fact, text in (json.loads(line) for line in lines if line.endswith(b"\n")):
                    self._facts[Fact(fact)][text] = None
                    if fact == Fact.LAUNCHED:
                        self._facts[Fact.UNTRACKED][""] = None

    def launched_in(self, earlier_test: int) -> bool:
        return earlier_test in self._tests_with_launches

    def restart(self) -> None:
        if self._facts[Fact.LAUNCHED]:
            self._tests_with_launches.add(self.test_number)
        self.test_number, self.host_memory = self.test_number + 1, 0
        self.reads, self.sizes, self.launches = Calls(), Calls(), Calls()
        self._facts.clear()
        if self.file and access(self.file, os.F_OK):
            with suppress(FileNotFoundError):
                os.unlink(self.file)  # noqa: PTH108

    def _tell_owner(self, file: str, fact: Fact, text: str) -> None:
        """A child that outlives its test finds the file gone, and so knows that the next test has heard nothing."""
        if self._descriptor is not None and not os.fstat(self._descriptor).st_nlink:
            os.close(self._descriptor)
            self._descriptor = None
            self._facts.clear()
        if self._descriptor is None:
            self._descriptor = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        if text not in self._facts[fact]:
            os.write(self._descriptor, json.dumps([fact, text]).encode() + b"\n")


def describe(error: BaseException) -> str:
    """With its causes, since a compiler's own message is often the innermost."""
    text = "".join(traceback.format_exception_only(error)).strip()
    return f"{text}\n{describe(error.__cause__)}" if error.__cause__ else text
