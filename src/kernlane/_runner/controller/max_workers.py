"""How many workers a host can feed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from itertools import islice

from kernlane._devices.backends import backend_of
from kernlane._devices.device import Device
from kernlane._model.results import file_of
from kernlane._model.units import GIB
from kernlane._os import host
from kernlane._plan import Plan
from kernlane._runner.protocol.messages import Opened
from kernlane._util.installed import is_installed

# Host memory. With an accelerator, a worker also has its libraries and, much of the time, a compiler.
_PER_WORKER = GIB // 2
_PER_ACCELERATOR_WORKER = 2 * GIB
_PER_COMPILING_WORKER = GIB
# Contexts must leave most of a small card to the tests.
_SHARE_FOR_CONTEXTS = 4
_SECONDS_THAT_FEED_A_WORKER = 0.5


def default_workers(devices: Sequence[Device], cpus: int, host_memory: int, env: Mapping[str, str]) -> int:
    limits = [
        host.default_workers(cpus, env),
        host_memory // _per_worker(devices),
        sum(_room_on(device, cpus) for device in devices) or cpus,
    ]
    return max(1, min(limits))


def memory_for_a_worker(devices: Sequence[Device]) -> int:
    """What one holds between tests. The other half of its allowance is for its tests and their compilers."""
    return _per_worker(devices) // 2


def compiling_workers(cpus: int, host_memory: int) -> int:
    return max(1, min(cpus, host_memory // _PER_COMPILING_WORKER))


def early_workers(plan: Plan, opened: Opened, workers: int) -> int:
    """How many to start before the tests are listed. A file that the history lacks counts for one."""
    if plan.isolate != "none" or len(plan.request.compile_only) > 1:
        return 0
    files = set() if plan.chooser else set(islice(_test_files(opened), 50 * workers))
    known = {test: past.seconds for test, past in plan.past.items() if file_of(test) in files}
    unknown = files - set(map(file_of, known))
    return max(1, min(workers, len(unknown) + min(len(known), int(sum(known.values()) / _SECONDS_THAT_FEED_A_WORKER))))


def _test_files(opened: Opened) -> Iterator[str]:
    """As their tests' ids begin."""
    for root in opened.roots:
        for parent, folders, names in [(str(root.parent), [], [root.name])] if root.is_file() else os.walk(root):
            folders[:] = [name for name in folders if not name.startswith(".") and not is_installed(name)]
            tests = (name for name in names if any(fnmatch(name, pattern) for pattern in opened.patterns))
            yield from (os.path.relpath(f"{parent}/{name}", opened.rootdir) for name in tests)


def _per_worker(devices: Sequence[Device]) -> int:
    return _PER_ACCELERATOR_WORKER if any(backend_of(device).is_accelerator for device in devices) else _PER_WORKER


def _room_on(device: Device, cpus: int) -> int:
    if device.one_process:
        return 1
    return max(1, device.memory // _SHARE_FOR_CONTEXTS // device.context) if device.context else cpus
