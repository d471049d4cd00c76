"""What a worker does between tests: give memory back, and find out whether it is fit for another."""

import gc
import re
import sys

import pytest

from kernlane._devices.backends import backend_of
from kernlane._devices.device import Device, Need
from kernlane._model.units import MIB
from kernlane._plugin import in_run
from kernlane._plugin.device.leftovers import Leftovers
from kernlane._plugin.device.usage import torch_allocator
from kernlane._pool import messages
from kernlane._pool.forwarding import Forwarder
from kernlane._standin.install import INSTALLATION
from kernlane._state.journal import Journal

# Below this, a cache that stays warm is worth more than its memory.
_WORTH_RELEASING = 128 * MIB
_CUDA_ERROR = re.compile(r"cuda[ _]?(driver |runtime )?(error|init)|No CUDA GPUs", re.IGNORECASE)


class Aftercare:
    def __init__(self, journal: Journal, pin: tuple[Device, ...], forwarder: Forwarder) -> None:
        self._gpus = [device for device in pin if backend_of(device).sees_contexts]
        self._pin = pin
        self._journal = journal
        self._forwarder = forwarder
        self._checked = False
        self._kept = 0
        self.leftovers = Leftovers()

    def inspect(self, item: pytest.Item, need: Need, failure: str | None) -> messages.Finished:
        guard = item.config.stash[in_run.GUARD]
        ruined = bool(guard.sticky_error())
        never_started = failure and _CUDA_ERROR.search(failure) and not guard.has_context()
        if (ruined or never_started) and (broken := self._broken_device()):
            return messages.Finished(spent=True, broken_device=broken)
        if self._left_processes(item, need) or ruined:
            return messages.Finished(spent=True)  # Its keeper ends them, and holds the lease until they are gone.
        if INSTALLATION.scoped:  # A library may remember that GPU, or a made-up value.
            return messages.Finished(spent=True)
        return messages.Finished(kept=self.release_memory())

    def _left_processes(self, item: pytest.Item, need: Need) -> bool:
        # Only a CUDA context can be seen. On other devices, any process may draw on what the test declared.
        declared = not self._gpus and bool(need.memory or need.exclusive)
        found = self.leftovers.after(item.nodeid, any_process_holds=declared) if self._pin else []
        for leftover in found:
            self._journal.note(leftover)
        return bool(found)

    def _broken_device(self) -> tuple[Device, str] | None:
        """Asks fresh processes whether the device is at fault rather than the test, once in a worker's life."""
        unchecked, self._checked = [] if self._checked else self._gpus, True
        for device in unchecked:
            self._forwarder.send(messages.Allow(2 * backend_of(device).probe_seconds))
            if problem := backend_of(device).why_broken(device):
                return device, problem
        return None

    def release_memory(self) -> int:
        """torch keeps freed memory reserved, though the lease for it is about to end. Returns what stays held."""
        if not (allocator := torch_allocator()):
            return 0

        def reserved() -> int:
            return int(max(map(allocator.memory_reserved, range(allocator.device_count()))))

        if reserved() > _WORTH_RELEASING:
            allocator.empty_cache()
        if reserved() > self._kept + _WORTH_RELEASING:  # Held by reference cycles, or by the last failure's frames.
            for name in ("last_exc", "last_type", "last_value", "last_traceback"):
                vars(sys).pop(name, None)
            gc.collect()
            allocator.empty_cache()
        self._kept = reserved()
        return self._kept
