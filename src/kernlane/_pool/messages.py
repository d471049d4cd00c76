"""What the controller and its workers say to each other. Nothing in a message needs a test's modules to unpickle."""

import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kernlane._devices.device import Device, Need
from kernlane._model.results import Verdict

DUMP_STACKS = signal.SIGRTMAX - 1

Location = tuple[str, int | None, str]

SECONDS_WITHOUT_ASKING = 0.2  # Which is how much longer another run may have to wait for the device.


# From the controller


@dataclass(frozen=True)
class Brief:
    """All that makes one worker differ from the next. The fork server gets it with the worker's descriptors."""

    name: str
    env: Mapping[str, str]
    identity: Mapping[str, object]
    pin: tuple[Device, ...]
    plan: Path
    """The run's plan, or for a worker with a stand-in, one of its own."""
    basetemp: Path
    stacks: Path
    lists_tests: bool
    """Whether it is the worker whose collection defines the run."""
    fatal_imports: Mapping[str, str]
    """Files that killed or hung an earlier worker, and how."""
    capability: str | None = None
    only_file: str | None = None
    ahead: bool = False


@dataclass(frozen=True)
class Run:
    test: str
    then: str | None
    more: tuple[str, ...] = ()
    """It may go on to these for `SECONDS_WITHOUT_ASKING`."""
    crowded: bool = False
    """Whether it should leave the other cores to the workers that compile ahead."""


@dataclass(frozen=True)
class Wait:
    pass


@dataclass(frozen=True)
class Granted:
    pass


@dataclass(frozen=True)
class Quit:
    pass


# From a worker


@dataclass(frozen=True)
class Collecting:
    """`node` is a file or a folder, or ``None`` between them. The first brings pytest's capture files along."""

    node: str | None


class Listing(NamedTuple):
    id: str
    file: str
    need: Need
    group: str | None


@dataclass(frozen=True)
class Reported:
    data: dict[str, Any]


@dataclass(frozen=True)
class Warned:
    category: str
    text: str
    filename: str
    lineno: int
    when: str
    node: str


@dataclass(frozen=True)
class Ready:
    tests: tuple[Listing, ...]
    deselected: tuple[str, ...]
    session: int
    """The session id that the worker shares with its children."""
    checksum: int
    """Of the ids that it collected, in any order, with those that Kernlane then leaves out."""


@dataclass(frozen=True)
class Started:
    location: Location
    seconds: float
    """As for `Allow`."""


@dataclass(frozen=True)
class Allow:
    """Restarts the clock. Zero is no limit."""

    seconds: float


@dataclass(frozen=True)
class Asking:
    """Answered with `Run` or `Wait`. The test's clock stands still from `at`, by ``time.monotonic``, until then."""

    at: float
    quick: bool = False
    """Whether its tests take so little time that asking for each would count."""


@dataclass(frozen=True)
class Deciding:
    """It is about to go on to the next of its `Run.more`, unless it finds that their time is up."""


@dataclass(frozen=True)
class Acquiring:
    """The test wants its device. Answered with `Granted`, and the clock stands still as for `Asking`."""

    at: float


@dataclass(frozen=True)
class Released:
    at: float


@dataclass(frozen=True)
class Rehearsed:
    """From a worker that compiles ahead, just before `Finished`."""

    files: tuple[str, ...]
    """The test's own file, and its kernels' sources and cache entries."""
    shared: tuple[str, ...]
    """The modules that the worker has imported since its last test."""
    problems: tuple[str, ...]
    """Why some JITs can't compile."""


@dataclass(frozen=True)
class Judged:
    """From a worker of ``kernlane bench``, whose reports nobody replays."""

    verdict: Verdict


@dataclass(frozen=True)
class Loaded:
    """Likewise: the modules and libraries that it has loaded since it last said."""

    files: frozenset[str]


@dataclass(frozen=True)
class Settings:
    """Likewise: variables that a conftest set, counting on coming before the preloaded modules."""

    changes: Mapping[str, str]


@dataclass(frozen=True)
class Finished:
    kept: int = 0
    """The device memory that the worker still holds, beyond its context."""
    spent: bool = False
    """Whether the worker is unfit for another test, and is leaving."""
    broken_device: tuple[Device, str] | None = None
    goes_on: bool = False
    """Whether it has taken the next of its `Run.more`."""
    seconds: float | None = None
    """``None`` for a worker's first test."""


@dataclass(frozen=True)
class Stopping:
    """The whole run must stop, as after ``pytest.exit``."""

    exit_code: int
    reason: str
