"""Tells whether a test has failed because the kernel killed one of its child processes for want of memory."""

import re

from kernlane._model.results import Verdict
from kernlane._os.processes import oom_kills

# As subprocess, multiprocessing, concurrent.futures, torch, gcc and shells word a death by SIGKILL.
_KILLED = re.compile(r"SIGKILL|\bKilled\b|terminated abruptly|(?<![\w.])(?:-9|137)(?!\w|\.\d)")


class OomKills:
    def __init__(self) -> None:
        self._seen = oom_kills()

    def explain(self, verdict: Verdict) -> bool:
        """The kernel counts its kills for the whole host, so the failure must also speak of one."""
        if not verdict.outcome.is_failure or not _KILLED.search(verdict.headline):
            return False
        seen, self._seen = self._seen, oom_kills()
        return self._seen > seen
