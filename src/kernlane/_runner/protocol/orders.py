"""What the controller tells the other processes of a run."""

import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernlane._devices.device import Pin
from kernlane._model.results import Key, Verdict
from kernlane._plan import Role
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.protocol.messages import Location, Transcript

FIRST_REPORTER = 0
"""The number of the reporter that is started before there is a dispatcher."""
WORKER_COUNT = "PYTEST_XDIST_WORKER_COUNT"
DUMP_STACKS = signal.SIGRTMAX - 1

# To a template, which forks a process for each


@dataclass(frozen=True)
class Setup:
    """All that makes a new process differ from the one that it is forked from."""

    number: int
    role: Role = field(default_factory=Role)
    env: Mapping[str, str] = field(default_factory=dict)
    fatal_imports: Mapping[str, str] = field(default_factory=dict)
    """The files and preloaded modules that killed or hung an earlier process, and how."""
    plugins: tuple[Callable[[Any], object], ...] = ()
    """Each makes a pytest plugin from the process's `Link`, before its conftests load or else as it is forked."""


@dataclass(frozen=True)
class Reporter(Setup):
    """The main pytest process. It says `Opened`, and is then sent a `Collector` to become, or `LeaveCollecting`."""


@dataclass(frozen=True)
class Collector(Setup):
    """A pytest that collects, and then serves as the template for the workers that have its view of the devices."""

    preload: tuple[str, ...] = ()
    insists: bool = False
    """Whether it forks even after an import that may not bear it."""


@dataclass(frozen=True)
class Preloader(Setup):
    """A template that has imported `preload` and no conftest. Its workers collect for themselves."""

    preload: tuple[str, ...] = ()
    path: tuple[str, ...] = ()


@dataclass(frozen=True)
class Worker(Setup):
    pin: Pin = ()
    only_file: str | None = None
    """Set where it will serve one test file and no other."""


def stacks_file(scratch: Path, number: int) -> Path:
    """Where a process writes its stacks, when it crashes or gets `DUMP_STACKS`."""
    return scratch / f"{number}.stacks"


# To a worker


@dataclass(frozen=True)
class Identity:
    """Its first order. A worker that collects for itself reads this once its conftests have loaded."""

    workerinput: Mapping[str, object]
    basetemp: Path


@dataclass(frozen=True)
class Run:
    test: str
    then: str | None = None
    """A guess at the test after it, so that the worker knows which fixtures to keep."""
    threads: int | None = None
    """A limit on torch's threads, while other workers need the cores."""
    chain: str | None = None
    """Names the tests that keep their order in one process with it, if any do."""


@dataclass(frozen=True)
class Rest:
    pass


@dataclass(frozen=True)
class Grant:
    pass


@dataclass(frozen=True)
class Retire:
    pass


# To the reporter


@dataclass(frozen=True)
class LeaveCollecting:
    """A worker lists the tests in its place."""

    env: Mapping[str, str]


@dataclass(frozen=True)
class ReplayCollection:
    transcript: Transcript


@dataclass(frozen=True)
class Selected:
    count: int
    deselected: tuple[str, ...]


@dataclass(frozen=True)
class ReplayTest:
    """Answered with `Replayed` if it `failed`."""

    key: Key
    failed: bool
    location: Location
    transcript: Transcript
    seconds: float
    crash: CrashReport | None = None


@dataclass(frozen=True)
class ReplayFixture:
    """Answered with `Replayed`."""

    fixture: Verdict


@dataclass(frozen=True)
class Introduce:
    """A worker has started. Answered with `Introduced`."""

    worker: int
    name: str


@dataclass(frozen=True)
class Gone:
    worker: int
    workeroutput: Mapping[str, object] | None
    error: str | None


@dataclass(frozen=True)
class Say:
    line: str


@dataclass(frozen=True)
class Finish:
    """Every worker has gone. `interruption` is the reason, if the run was cut short from outside."""

    interruption: str | None = None


ToWorker = Identity | Run | Rest | Grant | Retire
Replay = ReplayTest | ReplayFixture
ToReporter = Collector | LeaveCollecting | ReplayCollection | Selected | Replay | Introduce | Gone | Say | Finish
