"""What the dispatcher is told, and what it has the loop do. A `peer` is the number of a process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernlane._devices.claims import Claim
from kernlane._model.results import Key, Verdict
from kernlane._os.footprint import Footprint
from kernlane._runner.protocol import orders
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.protocol.messages import Message

# Events


@dataclass(frozen=True)
class Heard:
    peer: int
    message: Message


@dataclass(frozen=True)
class Dumped:
    """It has written its stacks, or has had its time to."""

    peer: int
    report: CrashReport


@dataclass(frozen=True)
class Exited:
    """It has gone, with all that it started. This comes after its last message."""

    peer: int
    report: CrashReport


@dataclass(frozen=True)
class Lost:
    """No more workers can be forked from it."""

    peer: int


@dataclass(frozen=True)
class Tick:
    """The moment to decide. The ledger is locked, and all that was said by `heard_until` has been heard."""

    heard_until: float
    wall_time: float
    others: Sequence[Claim] = ()
    """What everyone else holds and waits for."""
    memory: Mapping[int, int] = field(default_factory=dict)
    """The device memory of each session of processes, as sampled at `sampled_at`."""
    sampled_at: float = 0.0


@dataclass(frozen=True)
class Surveyed:
    available: int
    """The host's memory."""
    processes: Mapping[int, Mapping[int, Footprint]] = field(default_factory=dict)
    """By peer and then by pid, for the workers whose tests have run for a while."""


@dataclass(frozen=True)
class Interrupted:
    out_of_time: bool


Event = Heard | Dumped | Exited | Lost | Tick | Surveyed | Interrupted

# Actions on processes


@dataclass(frozen=True)
class Spawn:
    """Fork a process from the template `parent`, or with none, from a fork server that has imported only pytest."""

    setup: orders.Setup
    parent: int | None = None


@dataclass(frozen=True)
class Send:
    peer: int
    order: orders.ToWorker | orders.ToReporter


@dataclass(frozen=True)
class Signal:
    peer: int
    number: int


@dataclass(frozen=True)
class Dump:
    """Have it write its stacks. `Dumped` follows."""

    peer: int


@dataclass(frozen=True)
class HangUp:
    """Close the lines to it, at which it leaves once it next listens."""

    peer: int


# Actions on the journal


@dataclass(frozen=True)
class Select:
    tests: Sequence[Key]


@dataclass(frozen=True)
class Begin:
    test: Key


@dataclass(frozen=True)
class Withdraw:
    test: Key


@dataclass(frozen=True)
class Record:
    verdict: Verdict


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Stop:
    exit_code: int
    reason: str


OnAProcess = Spawn | Send | Signal | Dump | HangUp
OnTheJournal = Select | Begin | Withdraw | Record | Note | Stop
Action = OnAProcess | OnTheJournal
