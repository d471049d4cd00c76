"""What a worker does between tests: give memory back, and find out whether it is fit for another."""

import sys

import pytest
from msgspec import structs

from kernlane._devices.backends import backend_of
from kernlane._devices.device import Device, Need, Pin
from kernlane._model.causes import Cause
from kernlane._model.units import MIB
from kernlane._plugin import in_run
from kernlane._plugin.device.leftovers import Leftovers
from kernlane._plugin.device.usage import ACCOUNTING
from kernlane._runner.protocol import messages
from kernlane._runner.protocol.link import Link
from kernlane._standin.install import INSTALLATION
from kernlane._util.unmocked import gc

# Below this, a cache that stays warm is worth more than its memory.
_WORTH_RELEASING = 128 * MIB


class Cleanup:
    def __init__(self, link: Link, pin: Pin, config: pytest.Config) -> None:
        self._link, self._pin = link, pin
        self._guard, self._journal = config.stash[in_run.GUARD], config.stash[in_run.JOURNAL]
        self._output = config.stash[in_run.OUTPUT]
        self._gpus = [device for device in pin if backend_of(device).sees_contexts]
        self._allocator = config.stash[ACCOUNTING].allocator
        self._checked = False
        self._kept = 0
        self.leftovers = Leftovers()

    def after(self, test: str, need: Need, finished: messages.Finished) -> messages.Finished:
        """`finished`, with the state that the test has left this worker in."""
        ruined = bool(self._guard.sticky_error())
        never_started = finished.cause is Cause.DEVICE_ERROR and not self._guard.has_context()
        finished = structs.replace(finished, met_a_fault=ruined or never_started)
        if finished.met_a_fault and (broken := self._broken_device()):
            return structs.replace(finished, retiring=True, is_ruined=True, broken_device=broken)
        if self._left_processes(test, need) or ruined:  # Its keeper ends them, and holds the lease until they are gone.
            return structs.replace(finished, retiring=True, is_ruined=ruined)
        if closed := self._output.closed_streams():
            self._journal.note(f"{test} closed {' and '.join(closed)}, so its worker was replaced")
            return structs.replace(finished, retiring=True, is_ruined=True)
        if INSTALLATION.scoped or self._guard.is_spent:  # A library may remember the stand-in, or a made-up value.
            return structs.replace(finished, retiring=True)
        return structs.replace(finished, kept=self.release_memory())

    def _left_processes(self, test: str, need: Need) -> bool:
        # Only a CUDA context can be seen. On other devices, any process may draw on what the test declared.
        declared = not self._gpus and bool(need.memory or need.exclusive)
        found = self.leftovers.after(test, any_process_holds=declared) if self._pin else []
        for leftover in found:
            self._journal.note(leftover)
        return bool(found)

    def _broken_device(self) -> tuple[Device, str] | None:
        """Asks fresh processes whether the device is at fault rather than the test, once in a worker's life."""
        unchecked, self._checked = [] if self._checked else self._gpus, True
        for device in unchecked:
            self._link.send(messages.Allow(2 * backend_of(device).probe_seconds))
            if problem := backend_of(device).why_broken(device):
                return device, problem
        return None

    def release_memory(self) -> int:
        """torch keeps freed memory reserved, though the lease for it is about to end. Returns what stays held."""
        allocator = self._allocator

        def reserved() -> int:
            return allocator.reserved() or 0

        if reserved() > _WORTH_RELEASING:
            allocator.empty_cache()
        if reserved() > self._kept + _WORTH_RELEASING:  # Held by reference cycles, or by the last failure's frames.
            for name in ("last_exc", "last_type", "last_value", "last_traceback"):
                vars(sys).pop(name, None)
            gc.collect()
            allocator.empty_cache()
        self._kept = reserved()
        return self._kept
