"""What the scheduler decides."""

from dataclasses import dataclass

from kernlane._devices.device import Pin
from kernlane._runner.scheduler.backlog import Job


@dataclass(frozen=True)
class Assign:
    worker: int
    job: Job
    then: Job | None
    """A guess at the job after it, so that the worker knows which fixtures to keep."""
    waited: float
    """How long the run queued for room for this job."""
    held_up: str = ""
    """How long the job waited for the host's cores or memory and why, if it did."""


@dataclass(frozen=True)
class Start:
    worker: int
    pin: Pin
    first: Assign


@dataclass(frozen=True)
class Grant:
    """A parked worker may have its device."""

    worker: int


@dataclass(frozen=True)
class Rest:
    """There is nothing for the worker now: it tears down its fixtures, and waits."""

    worker: int


@dataclass(frozen=True)
class Retire:
    worker: int


Decision = Start | Assign | Grant | Rest | Retire
