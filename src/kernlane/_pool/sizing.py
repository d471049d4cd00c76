"""How many workers a host can feed."""

from collections.abc import Mapping, Sequence

from kernlane._devices.backends import backend_of
from kernlane._devices.device import Device
from kernlane._model.units import GIB
from kernlane._os import host

# Host memory. With an accelerator, a worker also has its libraries and, much of the time, a compiler.
_PER_WORKER = GIB // 2
_PER_ACCELERATOR_WORKER = 2 * GIB
_PER_COMPILING_WORKER = GIB
# Contexts must leave most of a small card to the tests.
_SHARE_FOR_CONTEXTS = 4


def default_workers(devices: Sequence[Device], cpus: int, host_memory: int, env: Mapping[str, str]) -> int:
    accelerated = any(backend_of(device).is_accelerator for device in devices)
    limits = [
        host.default_workers(cpus, env),
        host_memory // (_PER_ACCELERATOR_WORKER if accelerated else _PER_WORKER),
        sum(_room_on(device, cpus) for device in devices) or cpus,
    ]
    return max(1, min(limits))


def compiling_workers(cpus: int, host_memory: int) -> int:
    return max(1, min(cpus, host_memory // _PER_COMPILING_WORKER))


def _room_on(device: Device, cpus: int) -> int:
    if device.one_process:
        return 1
    return max(1, device.memory // _SHARE_FOR_CONTEXTS // device.context) if device.context else cpus
