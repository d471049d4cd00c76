"""Holds a pytest process to its devices, from before its conftests load."""

import os
from collections.abc import Generator

import pytest

from kernlane._devices.confinement import confine_to, correct_the_variable
from kernlane._devices.device import pinned_in
from kernlane._plan import Plan
from kernlane._state.journal import Journal


class Pinning:
    def __init__(self, plan: Plan, journal: Journal) -> None:
        self._devices, self._journal = plan.devices, journal
        self._has_run_a_test = False
        confine_to(pinned_in(os.environ, self._devices))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        if not self._has_run_a_test and (note := correct_the_variable(pinned_in(os.environ, self._devices))):
            self._journal.note(note)
        self._has_run_a_test = True
        return (yield)
