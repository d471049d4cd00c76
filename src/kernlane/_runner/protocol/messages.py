"""What the controller is told. `Peer.hear` reads them all, and none needs a test's modules to unpickle."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from kernlane._devices.device import Device, Need
from kernlane._model.causes import Cause
from kernlane._model.results import Verdict
from kernlane._plugin.selection.groups import Group
from kernlane._runner.protocol.cost import Cost
from kernlane._util.unmocked import pickle

Location = tuple[str, int | None, str]

# From the reporter


class Opened(Struct, frozen=True):
    """It has read the suite's options, and has loaded no conftest yet."""

    workers: int | None
    """The suite's own ``-n``. Zero turns the pool off, and so does a request for anything but running tests."""
    keep_order: bool = False
    stops_at_failures: bool = False
    """As with ``-x``."""
    roots: tuple[Path, ...] = ()
    """The whole files and folders that pytest will search, with `patterns`, for tests whose ids start at `rootdir`."""
    patterns: tuple[str, ...] = ()
    rootdir: Path = Path()
    path: tuple[str, ...] = ()


class Configured(Struct, frozen=True):
    basetemp: Path


class Introduced(Struct, frozen=True):
    worker: int
    workerinput: Mapping[str, object]
    """xdist's, with whatever the suite has added to it."""


class Replayed(Struct, frozen=True):
    """The suite's hooks have heard of a failure."""


class Enough(Struct, frozen=True):
    """pytest wants no more tests, as after ``-x``."""


class Leaving(Struct, frozen=True):
    """The reporter's pytest is ending and will give its own exit code, or a forked worker has only its exit left."""


# From any process that collects


class Collecting(Struct, frozen=True):
    """It is making progress with `node`: a file, a folder or a preloaded module, or ``None`` for anything else."""

    node: str | None


class Uncollected(Struct, frozen=True):
    """A file failed to collect, or skipped itself."""

    verdict: Verdict


class Unforkable(Struct, frozen=True):
    """Its forks would not behave as it does. `reason` names the import."""

    reason: str
    files: tuple[str, ...] = ()
    """A change to one of these may remove the reason."""


class PreloadedTooSoon(Struct, frozen=True):
    """The suite has set variables that a preloaded module reads as it is imported."""

    settings: Mapping[str, str]
    by_a_conftest: bool


class Listing(NamedTuple):
    id: str
    file: str
    need: Need
    group: Group | None


class Ready(Struct, frozen=True):
    """It has collected or preloaded all that it will. Only a process that lists the tests fills `tests` in."""

    tests: tuple[Listing, ...] = ()
    deselected: tuple[str, ...] = ()
    preloadable: tuple[str, ...] = ()
    """The heavy libraries that the suite has imported."""
    session: int = 0
    """The session id that it shares with its children, which is also its keeper's pid."""
    pid: int = 0


class Reported(Struct, frozen=True):
    """One of pytest's reports. It is packed, since the controller mostly just passes it on."""

    packed: bytes
    failure: str = ""

    @classmethod
    def of(cls, data: dict[str, Any], failure: str) -> "Reported":
        return cls(pickle.dumps(data), failure)

    @property
    def data(self) -> dict[str, Any]:
        data: dict[str, Any] = pickle.loads(self.packed)
        return data


class Warned(Struct, frozen=True):
    category: str
    text: str
    filename: str
    lineno: int
    when: str
    node: str


Transcript = Sequence[Reported | Warned]


class Stopping(Struct, frozen=True):
    """The whole run must stop, as after ``pytest.exit``."""

    exit_code: int
    reason: str


# From a worker


class Started(Struct, frozen=True):
    location: Location
    seconds: float
    """As for `Allow`."""
    resident: int = 0
    """The host memory that the worker holds."""


class Allow(Struct, frozen=True):
    """Restarts the clock. Zero is no limit."""

    seconds: float


class Asking(Struct, frozen=True):
    """Answered with `Run` or `Rest`. The test's clock stands still from `at`, by ``time.monotonic``, until then."""

    at: float
    kept_on_host: int = 0
    """The host memory that the test has added to the worker, now that its own fixtures are gone."""


class Acquiring(Struct, frozen=True):
    """The test wants its device. Answered with `Grant`, and the clock stands still as for `Asking`."""

    at: float


class Released(Struct, frozen=True):
    at: float


class Used(Struct, frozen=True):
    """What a test's kernels came from, for a controller that has given the worker a plugin to say so."""

    files: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    """The files of the modules that are new since the worker last said."""
    problems: tuple[str, ...] = ()
    """Why some JITs can't compile."""


class TearingDown(Struct, frozen=True):
    """A crash or a hang is now the fault of the shared fixture `fixture`, or with ``None``, of the test again."""

    fixture: Verdict | None
    test: Verdict | None = None
    """The running test's own verdict, if it has got far enough to have one."""
    cause: Cause | None = None


class FixtureFailed(Struct, frozen=True):
    fixture: Verdict
    spoils_the_test: bool = False
    """Whether it has ruined the device before the running test was called."""


class Output(Struct, frozen=True):
    """xdist's ``workeroutput``, as the worker's session ends."""

    workeroutput: Mapping[str, object]


class Finished(Struct, frozen=True):
    verdict: Verdict
    cause: Cause | None = None
    kept: int = 0
    """The device memory that the worker still holds, beyond its context."""
    retiring: bool = False
    """Whether the worker is unfit for another test, and is leaving."""
    is_ruined: bool = False
    """Whether it may well crash as it leaves, through what the test did."""
    broken_device: tuple[Device, str] | None = None
    cost: Cost | None = None
    peak_on_host: int = 0
    """How far host memory grew, as far as the worker can tell by itself."""
    kept_on_host: int = 0
    met_a_fault: bool = False
    lost_a_child: bool = False
    """Whether the test seems to have failed because the OOM killer took one of its processes."""


FromTheReporter = Configured | Introduced | Replayed | Enough | Leaving
FromCollecting = Unforkable | PreloadedTooSoon | Ready | Stopping
FromATest = Started | Asking | Acquiring | Released | FixtureFailed | Finished
Request = FromTheReporter | FromCollecting | FromATest
"""The messages that call for a decision."""
Message = Request | Opened | Collecting | Uncollected | Reported | Warned | Allow | Used | TearingDown | Output
