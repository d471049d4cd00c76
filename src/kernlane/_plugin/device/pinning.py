"""Holds a pytest process to its devices, from before its conftests load."""

import os
from collections.abc import Generator

import pytest

from kernlane._devices.confinement import confine_to, confined, hand_down
from kernlane._devices.device import mask_of, pinned_in
from kernlane._plan import Plan
from kernlane._state.journal import Journal


class Pinning:
    def __init__(self, plan: Plan, journal: Journal) -> None:
        self._devices, self._journal = plan.devices, journal
        self._has_run_a_test = False
        confine_to(*mask_of(pinned_in(os.environ, self._devices)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        if not self._has_run_a_test:
            self._has_run_a_test = True
            self._settle(*mask_of(pinned_in(os.environ, self._devices)))
        return (yield)

    def _settle(self, variable: str, selectors: list[str]) -> None:
        """Any program that a test starts may be given a copy of ``os.environ``, with what a conftest wrote there."""
        if not selectors:
            return
        hand_down(variable, selectors)
        written = os.environ.get(variable)
        os.environ[variable] = ",".join(selectors) if written is None else confined(written, selectors)
        if os.environ[variable] != written:
            self._journal.note(f"the suite changes {variable}, so it was kept to the leased devices")
