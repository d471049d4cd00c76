"""Ends a run that the machine has failed with one line and an exit code of its own, in place of a traceback."""

from collections.abc import Generator
from pathlib import Path

import pytest

from kernlane._model.errors import ExitCode
from kernlane._os.machine import NO_ROOM, as_a_broken_machine, full_disks, temporary_folder
from kernlane._state.journal import Journal

__tracebackhide__ = True


class BrokenMachine:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Generator[None, object, object]:
        if problem := as_a_broken_machine(excinfo.value):
            self._journal.stopped(problem.exit_code, str(problem))
            pytest.exit("pytest can't go on", ExitCode.INTERNAL_ERROR)
        return (yield)

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """A test may raise this error on purpose, so the disks are looked at too."""
        error = call.excinfo and call.excinfo.value
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            named = [Path(error.filename).parent] if isinstance(error.filename, str | Path) else []
            for place in full_disks([*named, temporary_folder(), Path()])[:1]:
                problem = f"tests have failed because the disk of {place} is full. Free some space on it."
                self._journal.stopped(ExitCode.MISSING, problem)
