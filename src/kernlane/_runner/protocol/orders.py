"""What the controller tells the other processes of a run."""

import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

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


class Setup(Struct, frozen=True):
    """All that makes a new process differ from the one that it is forked from."""

    number: int
    role: Role = Role()
    env: Mapping[str, str] = {}
    fatal_imports: Mapping[str, str] = {}
    """The files and preloaded modules that killed or hung an earlier process, and how."""
    plugins: tuple[Callable[[Any], object], ...] = ()
    """Each makes a pytest plugin from the process's `Link`, before its conftests load or else as it is forked."""


class Reporter(Setup, frozen=True):
    """The main pytest process. It says `Opened`, and is then sent a `Collector` to become, or `LeaveCollecting`."""


class Collector(Setup, frozen=True):
    """A pytest that collects, and then serves as the template for the workers that have its view of the devices."""

    preload: tuple[str, ...] = ()
    insists: bool = False
    """Whether it forks even after an import that may not bear it."""


class Preloader(Setup, frozen=True):
    """A template that has imported `preload` and no conftest. Its workers collect for themselves."""

    preload: tuple[str, ...] = ()
    path: tuple[str, ...] = ()


class Worker(Setup, frozen=True):
    pin: Pin = ()
    only_file: str | None = None
    """Set where it will serve one test file and no other."""


def stacks_file(scratch: Path, number: int) -> Path:
    """Where a process writes its stacks, when it crashes or gets `DUMP_STACKS`."""
    return scratch / f"{number}.stacks"


# To a worker


class Identity(Struct, frozen=True):
    """Its first order. A worker that collects for itself reads this once its conftests have loaded."""

    workerinput: Mapping[str, object]
    basetemp: Path


class Run(Struct, frozen=True):
    test: str
    then: str | None = None
    """A guess at the test after it, so that the worker knows which fixtures to keep."""
    threads: int | None = None
    """A limit on torch's threads, while other workers need the cores."""
    chain: str | None = None
    """Names the tests that keep their order in one process with it, if any do."""


class Rest(Struct, frozen=True):
    pass


class Grant(Struct, frozen=True):
    pass


class Retire(Struct, frozen=True):
    pass


# To the reporter


class LeaveCollecting(Struct, frozen=True):
    """A worker lists the tests in its place."""

    env: Mapping[str, str]


class ReplayCollection(Struct, frozen=True):
    transcript: Transcript


class Selected(Struct, frozen=True):
    count: int
    deselected: tuple[str, ...]


class ReplayTest(Struct, frozen=True):
    """Answered with `Replayed` if it `failed`."""

    key: Key
    failed: bool
    location: Location
    transcript: Transcript
    seconds: float
    crash: CrashReport | None = None


class ReplayFixture(Struct, frozen=True):
    """Answered with `Replayed`."""

    fixture: Verdict


class Introduce(Struct, frozen=True):
    """A worker has started. Answered with `Introduced`."""

    worker: int
    name: str


class Gone(Struct, frozen=True):
    worker: int
    workeroutput: Mapping[str, object] | None
    error: str | None


class Say(Struct, frozen=True):
    line: str


class Finish(Struct, frozen=True):
    """Every worker has gone. `interruption` is the reason, if the run was cut short from outside."""

    interruption: str | None = None


ToWorker = Identity | Run | Rest | Grant | Retire
Replay = ReplayTest | ReplayFixture
ToReporter = Collector | LeaveCollecting | ReplayCollection | Selected | Replay | Introduce | Gone | Say | Finish
