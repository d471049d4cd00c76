"""What the benchmarks of speed share: running a contender's commands, in turns, and tabulating the medians."""

import os
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kernlane._os import processes

PYTEST = (sys.executable, "-m", "pytest", "-q")
KERNLANE = (sys.executable, "-m", "kernlane", "run")
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Contender:
    name: str
    commands: Sequence[Sequence[str]]
    env: Mapping[str, str] = field(default_factory=dict)
    at_once: int = 1
    cap: float = 3600


@dataclass(frozen=True)
class Outcome:
    seconds: float
    held: float
    passed: int
    failed: int
    over: bool


class Contest:
    """Commands run in the working directory. `is_held` says whether the device is taken at this moment."""

    def __init__(self, is_held: Callable[[], bool] = lambda: False) -> None:
        self._is_held = is_held
        self.outcomes: dict[str, list[Outcome]] = defaultdict(list)

    def run(self, contender: Contender, env: Mapping[str, str] | None = None) -> Outcome:
        env, began = {**os.environ, **(env or {}), **contender.env}, time.monotonic()
        with _seconds_while(self._is_held) as held, ThreadPoolExecutor(contender.at_once) as threads:
            logs = list(threads.map(lambda command: _call(command, env, began + contender.cap), contender.commands))
            seconds = time.monotonic() - began
        passed, failed = (sum(_count(log or "", words) for log in logs) for words in ("passed", "failed|error"))
        outcome = Outcome(seconds, sum(held), passed, failed, over=None in logs)
        self.outcomes[contender.name].append(outcome)
        print(f"{contender.name}: {seconds:.2f} s, {passed} passed, {failed} failed", file=sys.stderr, flush=True)
        return outcome

    def median(self, name: str, of: str = "seconds") -> float:
        return statistics.median(getattr(outcome, of) for outcome in self.outcomes[name])

    def table(self, ours: str) -> str:
        """Each time is also given as a multiple of that of `ours`."""
        rows = [f"| Runner | Runs | Median | Range | Over `{ours}` | Passed | Failed | Device held |", "|---" * 8 + "|"]
        for name, outcomes in self.outcomes.items():
            over = "over " if any(outcome.over for outcome in outcomes) else ""
            cells = (
                f"`{name}`",
                len(outcomes),
                f"{over}{self.median(name):.2f} s",
                _span([round(outcome.seconds, 2) for outcome in outcomes]) if outcomes[1:] else "",
                f"{over}{self.median(name) / self.median(ours):.2f}",
                "" if over else _span([outcome.passed for outcome in outcomes]),
                "" if over else _span([outcome.failed for outcome in outcomes]),
                f"{over}{held:.1f} s" if (held := self.median(name, "held")) else "",
            )
            rows.append(f"| {' | '.join(map(str, cells))} |")
        return "\n".join(rows)


def in_turns(contenders: Sequence[Contender], rounds: int) -> Iterator[Contender]:
    for number in range(rounds):
        yield from reversed(contenders) if number % 2 else contenders


def _call(command: Sequence[str], env: Mapping[str, str], deadline: float) -> str | None:
    """Its output, or ``None`` if the deadline came first. Its keeper then ends all that it started."""
    with tempfile.NamedTemporaryFile() as log:
        if time.monotonic() > deadline:
            return None
        with closing(processes.start(command, env, output=log.fileno())) as child:
            if not child.wait(max(0.0, deadline - time.monotonic())):
                child.signal(9)
                child.status()
                return None
            status = child.status()
        output = Path(log.name).read_text(errors="replace")
    if status not in (0, 1, 5):
        sys.exit(f"{' '.join(command)} {processes.describe_exit(status)}:\n{output[-4000:]}")
    return output


def _count(output: str, words: str) -> int:
    """From pytest's closing lines, which Kernlane prints too."""
    summaries = re.findall(r"^[= ]*(\d+ \w+.* in [\d.]+s)", output, re.MULTILINE)
    return sum(map(int, re.findall(rf"(\d+) (?:{words})", " ".join(summaries))))


def _span(values: Sequence[float]) -> str:
    return " to ".join(map(str, sorted({min(values), max(values)})))


@contextmanager
def _seconds_while(condition: Callable[[], bool]) -> Iterator[list[float]]:
    stretches, over = [], threading.Event()

    def watch() -> None:
        before = time.monotonic()
        while not over.wait(0.1):
            now = time.monotonic()
            stretches.append(now - before if condition() else 0.0)
            before = now

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield stretches
    finally:
        over.set()
        thread.join()
