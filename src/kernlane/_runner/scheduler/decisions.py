"""What the scheduler decides."""

from msgspec import Struct

from kernlane._devices.device import Pin
from kernlane._runner.scheduler.backlog import Job


class Assign(Struct, frozen=True):
    worker: int
    job: Job
    then: Job | None
    """A guess at the job after it, so that the worker knows which fixtures to keep."""
    waited: float
    """How long the run queued for room for this job."""
    held_up: str = ""
    """How long the job waited for the host's cores or memory and why, if it did."""


class Start(Struct, frozen=True):
    worker: int
    pin: Pin
    first: Assign


class Grant(Struct, frozen=True):
    """A parked worker may have its device."""

    worker: int


class Rest(Struct, frozen=True):
    """There is nothing for the worker now: it tears down its fixtures, and waits."""

    worker: int


class Retire(Struct, frozen=True):
    worker: int


Decision = Start | Assign | Grant | Rest | Retire
