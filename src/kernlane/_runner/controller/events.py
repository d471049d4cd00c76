"""What the dispatcher is told, and what it has the loop do. A `peer` is the number of a process."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from kernlane._devices.claims import Claim
from kernlane._model.results import Key, Verdict
from kernlane._os.footprint import Footprint
from kernlane._runner.protocol import orders
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.protocol.messages import Message

# Events


class Heard(Struct, frozen=True):
    peer: int
    message: Message


class Dumped(Struct, frozen=True):
    """It has written its stacks, or has had its time to."""

    peer: int
    report: CrashReport


class Exited(Struct, frozen=True):
    """It has gone, with all that it started. This comes after its last message."""

    peer: int
    report: CrashReport


class Lost(Struct, frozen=True):
    """No more workers can be forked from it."""

    peer: int


class Tick(Struct, frozen=True):
    """The moment to decide. The ledger is locked, and all that was said by `heard_until` has been heard."""

    heard_until: float
    wall_time: float
    others: Sequence[Claim] = ()
    """What everyone else holds and waits for."""
    memory: Mapping[int, int] = {}
    """The device memory of each session of processes, as sampled at `sampled_at`."""
    sampled_at: float = 0.0


class Surveyed(Struct, frozen=True):
    available: int
    """The host's memory."""
    processes: Mapping[int, Mapping[int, Footprint]] = {}
    """By peer and then by pid, for the workers whose tests have run for a while."""


class Interrupted(Struct, frozen=True):
    out_of_time: bool


Event = Heard | Dumped | Exited | Lost | Tick | Surveyed | Interrupted

# Actions on processes


class Spawn(Struct, frozen=True):
    """Fork a process from the template `parent`, or with none, from a fork server that has imported only pytest."""

    setup: orders.Setup
    parent: int | None = None


class Send(Struct, frozen=True):
    peer: int
    order: orders.ToWorker | orders.ToReporter


class Signal(Struct, frozen=True):
    peer: int
    number: int


class Dump(Struct, frozen=True):
    """Have it write its stacks. `Dumped` follows."""

    peer: int


class HangUp(Struct, frozen=True):
    """Close the lines to it, at which it leaves once it next listens."""

    peer: int


# Actions on the journal


class Select(Struct, frozen=True):
    tests: Sequence[Key]


class Begin(Struct, frozen=True):
    test: Key


class Withdraw(Struct, frozen=True):
    test: Key


class Record(Struct, frozen=True):
    verdict: Verdict


class Note(Struct, frozen=True):
    text: str


class Stop(Struct, frozen=True):
    exit_code: int
    reason: str


OnAProcess = Spawn | Send | Signal | Dump | HangUp
OnTheJournal = Select | Begin | Withdraw | Record | Note | Stop
Action = OnAProcess | OnTheJournal
