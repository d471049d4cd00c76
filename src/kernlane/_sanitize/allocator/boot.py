"""Puts the allocator in place in each process of a run, as it imports torch."""

import atexit
import json
import os
from pathlib import Path
from typing import Any

from kernlane._devices.backends.cuda.driver import CudaDriver
from kernlane._sanitize.allocator import findings
from kernlane._sanitize.allocator.library import Finding, Library
from kernlane._sanitize.allocator.plug import plug_into
from kernlane._util.post_import import when_imported
from kernlane._util.unmocked import write

VARIABLE = "KERNLANE_ALLOCATOR"
REPORTS = "KERNLANE_GUARD_REPORTS"
"""The folder in which a test's child process leaves its errors, as a list in JSON."""
SUFFIX = ".guard"


class _Installation:
    def __init__(self) -> None:
        self._library: Library | None = None
        self._tallies = Path()

    def describe(self, library: Path, tallies: Path, *, guards: bool) -> dict[str, str]:
        return {VARIABLE: json.dumps([str(library), str(tallies), guards])}

    def inherit(self, described: str) -> None:
        path, tallies, guards = json.loads(described)
        self._tallies = Path(tallies)

        def install(torch: Any) -> None:
            if torch.version.cuda:
                self._library = Library(path, Path(torch.__file__).parent, guards=guards)
                plug_into(torch, self._library)
                atexit.register(self._report_to_the_test)

        when_imported("torch", install)

    def inspect(self) -> list[Finding]:
        if not (self._library and any(tally := self._library.tally())):
            return []
        write(self._tallies / str(os.getpid()), json.dumps(tally).encode(), os.O_TRUNC)
        return self._library.inspect()

    def _report_to_the_test(self) -> None:
        found, driver = self.inspect(), CudaDriver.load()
        errors = findings.describe_errors(found, driver.sticky_error() if driver else None) if found else []
        if errors and (folder := os.environ.get(REPORTS)):
            write(Path(folder, f"{os.getpid()}{SUFFIX}"), json.dumps(errors).encode(), os.O_TRUNC)


INSTALLATION = _Installation()
