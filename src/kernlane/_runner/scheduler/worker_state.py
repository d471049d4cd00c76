"""A worker as the scheduler sees it: its phase, and what that has it hold."""

import enum
from dataclasses import dataclass, replace

from kernlane._devices.claims import Claim, State, claim_for
from kernlane._devices.device import Need, Pin
from kernlane._model.targets import Target
from kernlane._runner.scheduler.backlog import Collect, Job
from kernlane._runner.scheduler.demand import ORDINARY, Demand


class Phase(enum.Enum):
    BUSY = enum.auto()
    ASKING = enum.auto()
    """Its test is over but for the shared fixtures, whose fate depends on the answer."""
    HANDING_OVER = enum.auto()
    """It has its next job, and still holds what the last one needed."""
    IDLE = enum.auto()
    LEAVING = enum.auto()


@dataclass
class WorkerState:
    id: int
    pin: Pin
    capability: str | None
    target: Target | None
    phase: Phase = Phase.IDLE
    job: Job | None = None
    holding: Need | None = None
    """``None`` while it has only its resident lease."""
    kept: int = 0
    """The memory that it holds between tests, beyond its context."""
    demand: Demand = ORDINARY
    """What its test may yet use of the host."""
    resident: int = 0
    """The host memory that it held as its last test began."""
    tests: int = 0
    """How many it has been given."""
    unwanted: bool = False
    since: float = 0.0
    resuming_since: float | None = None

    @property
    def is_listing(self) -> bool:
        """Whether it holds a place for whichever process lists the tests."""
        return isinstance(self.job, Collect) and not self.job.early and self.phase is Phase.BUSY

    def ask(self) -> None:
        self.phase, self.demand = Phase.ASKING, ORDINARY

    def take(self, job: Job) -> None:
        before = self.holding if self.phase is Phase.ASKING else None
        self.phase = Phase.HANDING_OVER if self.phase is Phase.ASKING else Phase.BUSY
        self.job, self.demand = job, job.demand.after(self.job.file if self.job else None)
        self.tests += not isinstance(job, Collect)
        self.holding = before if job.need.deferred else (before or job.need) | job.need

    def finish(self, kept: int) -> None:
        self.kept = kept
        going_on = self.job if self.phase is Phase.HANDING_OVER else None
        self.phase = Phase.BUSY if going_on else Phase.IDLE
        self.holding = going_on.need if going_on and not going_on.need.deferred else None

    def claim(self) -> Claim:
        resting = claim_for(self.pin, Need(capability=self.capability), self.since, self.kept)
        if not self.job or (self.phase in (Phase.IDLE, Phase.LEAVING) and not self.holding):
            return replace(resting, state=State.IDLE)
        need, held = self.job.need, self.holding
        return replace(
            resting,
            state=State.BUSY if held else State.PARKED,
            extra=max(held.memory if held else 0, need.memory if need.deferred else 0),
            exclusive=bool(held and held.exclusive),
            parks=need.deferred,
            label=self.job.id,
        )

    def request(self) -> Claim | None:
        """What it asks for on top of its claim, if it is parked and has come to its kernel."""
        if self.resuming_since is None or not self.job:
            return None
        exclusive = self.job.need.exclusive
        return replace(self.claim(), state=State.RESUMING, since=self.resuming_since, resident=0, exclusive=exclusive)
