"""A device, and what a test needs of one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernlane._model.targets import Target, parse_target
from kernlane._model.units import format_bytes
from kernlane._util.text import plural

IDS = "KERNLANE_DEVICES"


@dataclass(frozen=True)
class Device:
    kind: str
    """``cuda``, ``cpu``, or the name of a declared pool."""
    id: str
    """What the user calls it. For a GPU, that is its index among the visible ones."""
    key: str
    """What the ledger calls it, the same for every process on the host."""
    model: str
    memory: int
    context: int = 0
    """The memory that a process takes just by using the device."""
    variable: str = "CUDA_VISIBLE_DEVICES"
    selector: str = ""
    """What `variable` calls it. A GPU goes by its UUID, which does not depend on CUDA's ordering."""
    one_process: bool = False
    borrowed: bool = False
    """Whether it is only the share that an enclosing lease has of a device."""
    arch: str = ""
    """The plain target of a GPU, such as ``sm_90``."""
    multiprocessors: int = 0

    @property
    def target(self) -> Target | None:
        return parse_target(self.arch) if self.arch else None

    def runs(self, code: Target) -> bool:
        return bool(self.target and code.runs_on(self.target))

    def __str__(self) -> str:
        share = " in the enclosing lease" if self.borrowed else ""
        return f"{self.kind}:{self.id} ({self.model}, {format_bytes(self.memory)}{share})"


Pin = tuple[Device, ...]
"""The devices that a process sees, fixed for its life."""


@dataclass(frozen=True)
class Need:
    """`memory` is for each of the `count` devices."""

    memory: int = 0
    count: int = 1
    exclusive: bool = False
    capability: str | None = None
    deferred: bool = False
    """Whether the test asks for the device when it gets to its kernel, and does without until then."""
    requires: Target | None = None
    """The code that its devices must be able to run."""
    target: Target | None = None
    """Set where it needs no device, but a stand-in for this."""

    def __or__(self, other: "Need") -> "Need":
        """The least that serves both, held throughout."""
        memory, count = max(self.memory, other.memory), max(self.count, other.count)
        exclusive, capability = self.exclusive or other.exclusive, self.capability or other.capability
        return Need(memory, count, exclusive, capability, False, self.requires or other.requires, self.target)

    def fits(self, device: Device) -> bool:
        return self.memory + device.context <= device.memory and (not self.requires or device.runs(self.requires))


def why_never(need: Need, devices: Sequence[Device]) -> str | None:
    """Why `devices` could not serve `need` even if all were free. With no devices, needs are not looked at."""
    able = (device for device in devices if need.fits(device) and not (need.exclusive and device.borrowed))
    if not devices or len(list(able)) >= need.count:
        return None
    context = f" beside a context of {format_bytes(devices[0].context)}" if devices[0].context else ""
    memory = f" with {format_bytes(need.memory)}{context}" if need.memory else ""
    wanted = f"{'sole use of ' if need.exclusive else ''}{plural(need.count, 'device')}{memory}"
    wanted += f" for {need.requires}" if need.requires else ""
    return f"needs {wanted}, but there is only {', '.join(map(str, devices))}."


def pinned_in(env: Mapping[str, str], devices: Sequence[Device]) -> Pin:
    """Those of `devices` to which `pinned_environment` has pinned `env`."""
    return tuple(device for name in env.get(IDS, "").split(",") for device in devices if device.id == name)


def pinned_environment(devices: Sequence[Device]) -> dict[str, str]:
    """Variables that show a process these devices and no others of their kind. CPU devices, or none, hide the GPUs."""
    variable, selectors = mask_of(devices)
    return {IDS: ",".join(device.id for device in devices), variable: ",".join(selectors)}


def mask_of(devices: Sequence[Device]) -> tuple[str, list[str]]:
    """The variable that chooses among such devices, and what it calls these."""
    return devices[0].variable if devices else Device.variable, [
        device.selector for device in devices if device.selector
    ]
