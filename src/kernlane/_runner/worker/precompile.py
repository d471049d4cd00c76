"""In a worker that precompiles: tells the controller what each test's kernels depend on."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from kernlane._runner.protocol import messages
from kernlane._runner.protocol.link import Link
from kernlane._standin.install import INSTALLATION
from kernlane._standin.tally import Fact
from kernlane._util.installed import is_installed
from kernlane._util.post_import import when_imported

_NICENESS = 5


class Precompiling:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._known: set[str] = set()
        os.nice(_NICENESS)  # Tests that hold a device come first.
        when_imported("torch", lambda torch: torch.set_num_threads(1))  # There is one such worker for each core.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logfinish(self) -> None:
        tally = INSTALLATION.state.tally
        tally.hear_children()
        problems = tuple(INSTALLATION.problems().values())
        self._link.send(messages.Used(tuple(tally[Fact.FILE]), tuple(self._new_modules()), problems))

    def _new_modules(self) -> Iterator[str]:
        """The project's own, other than tests, and the top of each JIT, which names its release."""
        names = sys.modules.keys() - self._known
        self._known |= names
        for name in names:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if not isinstance(file, str):
                continue
            path = Path(file).resolve()  # A staged module is a link to its source.
            own = path.is_relative_to(self._link.plan.project.root) and not is_installed(path)
            is_a_test = path.match("test_*") or path.match("*_test.py")
            if name in INSTALLATION.adapters or (own and path.suffix == ".py" and not is_a_test):
                yield str(path)
