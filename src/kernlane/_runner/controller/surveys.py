"""Looks at the host, and at the processes of the tests that have run for a while. Brief tests are never looked at."""

import time
from collections.abc import Iterable

from kernlane._jits.libraries import COMPILERS, JITS
from kernlane._os import host
from kernlane._os.footprint import footprints
from kernlane._runner.controller.events import Surveyed
from kernlane._runner.controller.worker import Worker

_SHORTEST_PAUSE = 0.08
_SHARE_OF_A_CORE = 0.025
_BRIEF_SECONDS = 0.05
# A driver such as gcc goes by many names, and the programs that it starts by few.
_COMPILERS = COMPILERS.union(*(jit.build_tools for jit in JITS), ("cc1", "cc1plus", "cicc"))
_INDUCTORS_POOL = b"_inductor/compile_worker"


class Surveys:
    """They become rarer as they become dearer, and so never take more than a fixed share of a core."""

    def __init__(self) -> None:
        self._due = 0.0

    def take(self, workers: Iterable[Worker]) -> Surveyed | None:
        """``None`` until the next is due."""
        if (now := time.monotonic()) < self._due:
            return None
        began = time.thread_time()
        processes = {
            worker.number: footprints(worker.ready.session, worker.ready.pid, _compiles)
            for worker in workers
            if worker.ready and worker.attempt and now - worker.attempt.began > _BRIEF_SECONDS
        }
        survey = Surveyed(host.memory_available(), processes)
        self._due = now + max(_SHORTEST_PAUSE, (time.thread_time() - began) / _SHARE_OF_A_CORE)
        return survey


def _compiles(name: str, command: bytes) -> bool:
    """What a test compiles is cached, so the next run of that test will not need what its compilers did."""
    return name in _COMPILERS or _INDUCTORS_POOL in command
