"""What a comparison found, and its stored form, ``bench.json``."""

import dataclasses
import enum
import json
from collections import Counter
from dataclasses import dataclass

from kernlane._commands.bench.interval import SpeedUp
from kernlane._state.results_file import as_text

VERSION = 1
RISK = 0.01
"""That any of a comparison's intervals misses its true value."""


class Finding(str, enum.Enum):
    """From worst to best."""

    BROKE = "broke"
    VANISHED = "vanished"
    SLOWER = "slower"
    TOO_NOISY = "too noisy"
    NO_BASE = "no base"
    SAME = "same"
    FASTER = "faster"
    NEW = "new"
    SKIPPED = "skipped"

    @property
    def misses_the_gate(self) -> bool:
        return self in (Finding.BROKE, Finding.VANISHED, Finding.SLOWER)


@dataclass(frozen=True)
class Benchmark:
    id: str
    finding: Finding
    base: tuple[float, ...] = ()
    """Its median in each round, in seconds."""
    current: tuple[float, ...] = ()
    speed_up: SpeedUp | None = None
    message: str = ""

    @property
    def rank(self) -> tuple[int, float]:
        return list(Finding).index(self.finding), self.speed_up.estimate if self.speed_up else 1.0


@dataclass(frozen=True)
class Comparison:
    exit_code: int
    threshold: float
    """In percent of the base's time."""
    base: str = ""
    current: str = ""
    dirty: bool = False
    size: str = ""
    devices: tuple[str, ...] = ()
    seconds: float = 0.0
    reason: str = ""
    notes: tuple[str, ...] = ()
    benchmarks: tuple[Benchmark, ...] = ()
    """Worst first."""

    @property
    def headline(self) -> str:
        counts = Counter(benchmark.finding for benchmark in self.benchmarks)
        return ", ".join(f"{count} {finding.value}" for finding, count in counts.items()) or "nothing was compared"

    def to_json(self) -> str:
        return json.dumps(as_text({"version": VERSION, **dataclasses.asdict(self)}), indent=1) + "\n"
