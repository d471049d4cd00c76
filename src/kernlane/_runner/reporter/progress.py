"""Shows how far a run is: on a terminal in a line below pytest's own, and in a log as a plain line now and then."""

import os
import statistics
import sys
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytest

from kernlane._plan import Plan
from kernlane._state.history import HistoryEntry
from kernlane._state.journal import JournalReader, JournalState
from kernlane._util.text import format_duration, printable

ERASE_BELOW = "\x1b[J"
# Make room for a line below, go there without wrapping, and come back.
_BELOW = "\x1bD\x1bM\x1b7\x1bD\r\x1b[?7l\x1b[2m{}\x1b[0m\x1b[K\x1b[?7h\x1b8"
_REDRAW_SECONDS = 0.5
SIGN_OF_LIFE_SECONDS = 30.0


@contextmanager
def showing_progress(plan: Plan, config: pytest.Config) -> Iterator[None]:
    if not config.pluginmanager.has_plugin("terminalreporter"):
        yield
        return
    is_live = sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and config.getoption("capture", "") != "no"
    config.pluginmanager.register(progress := _Progress(plan, is_live))
    thread = threading.Thread(target=progress.show, args=[config.get_terminal_writer()], daemon=True)
    thread.start()
    try:
        yield
    finally:
        progress.over.set()
        thread.join()
        progress.erase()


class _Progress:
    """It follows the journal from a thread, so it serves the pool and xdist alike."""

    def __init__(self, plan: Plan, is_live: bool) -> None:
        self._plan = plan
        self._journal = JournalReader(plan.journal)
        self._writing = threading.RLock()
        self._live = is_live
        self.over = threading.Event()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self) -> Generator[None, object, object]:
        with self._writing:
            self.erase()
            return (yield)

    pytest_runtest_logstart = pytest_runtest_logreport

    def erase(self) -> None:
        if self._live:
            print(end=ERASE_BELOW, flush=True)

    def show(self, terminal: Any) -> None:
        began, testing_since = time.monotonic(), None
        while not self.over.wait(_REDRAW_SECONDS if self._live else SIGN_OF_LIFE_SECONDS):
            account, now = self._journal.catch_up(), time.monotonic()
            testing_since = testing_since or (now if self._live and account.selected else None)
            line = printable(describe_progress(account, self._plan.past, now - (testing_since or began))).replace(
                "\n", " "
            )
            with self._writing:
                if self._live:
                    print(end=_BELOW.format(line), flush=True)
                else:
                    terminal.write(f"{chr(10) if terminal.width_of_current_line else ''}kernlane: {line}\n", flush=True)


def describe_progress(account: JournalState, past: Mapping[str, HistoryEntry], elapsed: float) -> str:
    """The time left assumes that the rest goes as fast, against the history, as the tests so far did."""
    if not account.selected:
        return f"collecting for {format_duration(elapsed)}"
    known = [past[test.id].seconds for test in account.selected if test.id in past]
    typical = statistics.fmean(known) if known else 1.0
    expected = {test: 0.001 + (past[test.id].seconds if test.id in past else typical) for test in account.selected}
    done = [test for test in account.selected if test in account.verdicts]
    parts = [f"{len(done)} of {len(expected)} done in {format_duration(elapsed)}"]
    if failed := sum(account.verdicts[test].outcome.is_failure for test in done):
        parts.append(f"{failed} failed")
    if behind := sum(map(expected.__getitem__, done)):
        parts.append(f"about {format_duration(elapsed * max(0.0, sum(expected.values()) - behind) / behind)} left")
    if running := sorted(map(str, account.running)):
        parts.append(f"running {running[0]}" + (f" and {len(running) - 1} more" if len(running) > 1 else ""))
    return ", ".join(parts)
