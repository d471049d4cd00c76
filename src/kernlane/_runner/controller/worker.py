"""A worker, from the scheduler's decision to start it."""

from typing import TYPE_CHECKING, NamedTuple

from kernlane._devices.device import Pin
from kernlane._model.results import Key
from kernlane._model.targets import Target
from kernlane._plan import Role
from kernlane._runner.controller.host_use import Processes
from kernlane._runner.controller.peer import Peer
from kernlane._runner.protocol.limits import Limits
from kernlane._runner.scheduler.backlog import Collect
from kernlane._runner.scheduler.decisions import Start

if TYPE_CHECKING:
    from kernlane._runner.controller.passes import Pass


class View(NamedTuple):
    """What a suite can see while it is imported. Workers with the same view can share one collection."""

    role: Role
    models: tuple[str, ...]
    """Of its devices."""


class Worker(Peer):
    def __init__(self, start: Start, owner: "Pass", limits: Limits) -> None:
        super().__init__(start.worker, limits)
        self.owner = owner
        self.pin: Pin = start.pin
        self.view = View(owner.role_for(start.first.job.need), tuple(device.model for device in start.pin))
        self.first = start.first.job
        self.assigned.append(start.first)
        self.index: int | None = None
        """Its place among the live workers. ``None`` while it waits for its template, and so has no process."""
        self.shares = False
        """Whether anything else was on its devices at the last look."""
        self.has_shared = False
        """The same, at any time since its last test ended."""
        self.processes: Processes = {}
        """Its own and its descendants', at the last survey."""
        self.has_run: list[Key] = []
        self.is_introduced = False

    @property
    def name(self) -> str:
        return f"gw{self.index}"

    @property
    def has_left(self) -> bool:
        """Whether it has nothing more to do, though a driver may take its time over it."""
        return bool(self.overdue) and self.excused

    @property
    def target(self) -> Target | None:
        return self.first.need.target

    @property
    def is_early(self) -> bool:
        return isinstance(self.first, Collect) and self.first.early

    @property
    def wants_a_listing(self) -> bool:
        return isinstance(self.first, Collect) and not self.first.early
