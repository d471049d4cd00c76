"""The host itself as a device, whose memory is a budget."""

import re
from dataclasses import replace

from kernlane._devices.backends.backend import Backend, Choice
from kernlane._devices.device import Device, Pin
from kernlane._model.errors import UsageError
from kernlane._model.units import parse_bytes
from kernlane._os import host

_MOST_DEVICES = 1024


class CpuBackend(Backend):
    kind = "cpu"
    is_accelerator = False

    def discover(self, choice: Choice) -> Pin:
        leased = choice.leased(self.kind)
        if choice.detail is None:
            return leased or self._devices(1, host.total_memory())
        match = re.fullmatch(r"\s*([0-9]{1,4})\s*[xX](.+)", choice.detail)
        if not match or not 0 < int(match[1]) <= _MOST_DEVICES:
            raise UsageError(
                f"--devices: {str(choice)!r} needs a count from 1 to {_MOST_DEVICES} and a size, such as 'cpu:2x10GiB'."
            )
        count, memory = int(match[1]), parse_bytes(match[2], f"--devices {choice}")
        shares = tuple(replace(device, memory=min(device.memory, memory)) for device in leased[:count])
        return shares or self._devices(count, memory)

    def _devices(self, count: int, memory: int) -> Pin:
        return tuple(Device(self.kind, str(index), f"cpu-{index}", "CPU", memory) for index in range(count))
