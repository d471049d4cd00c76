"""The interface of a device backend."""

import abc
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Protocol

from kernlane._config.settings import DeclaredDevices
from kernlane._devices.device import Device, Pin
from kernlane._model.errors import MissingError, UsageError


class AbsentError(MissingError):
    """There is no such device to use, as opposed to a driver that is there and broken."""


@dataclass(frozen=True)
class Choice:
    """``--devices KIND[:DETAIL]``, and the surroundings that decide which devices it names."""

    kind: str
    env: Mapping[str, str]
    detail: str | None = None
    pools: Mapping[str, DeclaredDevices] = field(default_factory=dict)
    leased: Callable[[str], Pin] = lambda _kind: ()
    """The devices of a kind that an enclosing lease holds. They take the place of all others of that kind."""

    def __str__(self) -> str:
        return self.kind if self.detail is None else f"{self.kind}:{self.detail}"

    def ids(self) -> list[str]:
        """`detail` read as indices and ranges. Empty if there is no detail."""
        ids: list[str] = []
        for part in () if self.detail is None else map(str.strip, self.detail.split(",")):
            match = re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", part)
            if not (span := range(int(match[1]), int(match[2] or match[1]) + 1) if match else None):
                raise UsageError(f"--devices {self}: {part!r} is not an index or a rising range. Write 'cuda:0,2-4'.")
            ids += map(str, span)
        return list(dict.fromkeys(ids))

    def pick(self, ids: list[str], known: Mapping[str, Device]) -> Pin:
        """The devices that `ids` name, or all of `known` if `ids` is empty."""
        if missing := [name for name in ids if name not in known]:
            raise MissingError(f"--devices {self}: there is no device {missing[-1]} here, only {', '.join(known)}.")
        return tuple(known[name] for name in ids or known)


class Gauge(Protocol):
    """Reads how many bytes of one device's memory are in use."""

    def used(self) -> int: ...

    def by_process(self) -> dict[int, int]: ...


class Driver(Protocol):
    """This process's view of its own contexts. Asking creates none."""

    def has_context(self) -> bool: ...

    def sticky_error(self) -> str | None:
        """Wait for all of this process's work on its devices, and name the error that ruined a context, if any."""

    def listen(self, listener: Callable[[str, FrameType | None], None]) -> bool:
        """Have `listener` called with each line of the driver's error log. Returns false if the driver has no log."""


class Backend(abc.ABC):
    """One kind of device. Only discovery is required: the defaults suit a device of which nothing else can be seen."""

    kind = ""
    """The name in ``--devices`` and in `Device.kind`."""
    vendor = ""
    variable: str | None = None
    """The environment variable that hides such devices from a process."""
    is_accelerator = True
    sees_contexts = False
    """Whether a process's context on the device can be seen, and contexts are created one at a time."""
    probe_seconds = 0.0
    """The longest that `why_broken` takes."""
    fix_when_broken = ""
    """What to tell the user when `why_broken` finds an error."""

    @abc.abstractmethod
    def discover(self, choice: Choice) -> Pin:
        """The devices that `choice` names, each with its memory and the cost of a context. Never empty."""

    def describe_driver(self) -> str | None:
        return None

    def gauge(self, device: Device) -> Gauge | None:
        return None

    def why_broken(self, device: Device) -> str | None:
        """The error with which `device` fails fresh processes. ``None`` if it works, or if there is no probe."""
        return None

    def driver(self, *, only_if_loaded: bool = False) -> Driver | None:
        """Loads the driver without starting it. ``None`` where there is none."""
        return None

    def shares_faults(self) -> bool:
        """Whether one process's fault is reported to every process on the device."""
        return False

    def has_context(self, pid: int) -> bool:
        """Whether another process is seen to hold a context. Raises OSError if that process can't be inspected."""
        return False

    def why_unforkable(self) -> str | None:
        """What this process has done that a fork can't use, as a verb phrase such as "starts CUDA". Cheap to call."""
        return None
