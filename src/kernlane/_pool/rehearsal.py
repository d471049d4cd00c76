"""In a worker that compiles ahead: tells the controller what each test's kernels depend on."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from kernlane._plan import Plan
from kernlane._pool import messages
from kernlane._pool.forwarding import Forwarder
from kernlane._standin.install import INSTALLATION
from kernlane._standin.tally import Fact
from kernlane._util.post_import import when_imported

_NICENESS = 5


class Rehearsal:
    def __init__(self, plan: Plan, forwarder: Forwarder) -> None:
        self._root = plan.project.root
        self._forwarder = forwarder
        self._known: set[str] = set()
        self._tests: dict[str, Path] = {}
        os.nice(_NICENESS)  # Tests that hold a device come first.
        when_imported("torch", lambda torch: torch.set_num_threads(1))  # There is one such worker for each core.

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._tests = {item.nodeid: item.path for item in session.items}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        tally = INSTALLATION.state.tally
        tally.hear_children()
        files = (str(self._tests[nodeid]), *tally[Fact.FILE])
        self._forwarder.send(
            messages.Rehearsed(files, tuple(self._new_modules()), tuple(INSTALLATION.problems().values()))
        )

    def _new_modules(self) -> Iterator[str]:
        """The project's own, other than tests, and the top of each JIT, which names its release."""
        names = sys.modules.keys() - self._known
        self._known |= names
        for name in names:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if not isinstance(file, str):
                continue
            path = Path(file).resolve()  # A staged module is a link to its source.
            own = path.is_relative_to(self._root) and "site-packages" not in path.parts and path.suffix == ".py"
            if name in INSTALLATION.adapters or (own and not path.match("test_*") and not path.match("*_test.py")):
                yield str(path)
