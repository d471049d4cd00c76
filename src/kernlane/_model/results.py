"""The verdicts of a run. Each field of `Results` and of `Verdict` is one of ``results.json``."""

import enum
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Outcome(str, enum.Enum):
    """From best to worst: where two runs disagree about a test, the later member stands."""

    SKIPPED = "skipped"
    COMPILED = "compiled"
    UNCHECKED = "unchecked"
    PASSED = "passed"
    XFAILED = "xfailed"
    XPASSED = "xpassed"
    NOT_RUN = "not-run"
    FAILED = "failed"
    ERROR = "error"
    TIMEOUT = "timeout"
    CRASHED = "crashed"

    @property
    def is_failure(self) -> bool:
        return self in (Outcome.FAILED, Outcome.ERROR, Outcome.TIMEOUT, Outcome.CRASHED)

    @property
    def severity(self) -> int:
        return list(Outcome).index(self)


def file_of(test: str) -> str:
    """The path that a test's id begins with."""
    return test.partition("::")[0]


def function_of(test: str) -> str:
    """A test's id without its parameters. The file's own name may have brackets."""
    file, colons, name = test.partition("::")
    return file + colons + name.partition("[")[0]


class Key(NamedTuple):
    """What has one verdict in a run: a test, or a test and the target that it is compiled for."""

    id: str
    target: str | None = None

    def __str__(self) -> str:
        return f"{self.id} [{self.target}]" if self.target else self.id


class Span(NamedTuple):
    """A stretch of a test's time: ``waiting``, ``running``, ``holding``, ``compiling``, ``reference`` or ``ahead``.

    In results its times are seconds into the run. Until then they are by ``time.monotonic``.
    """

    kind: str
    start: float
    end: float
    worker: str = ""

    def after(self, origin: float) -> "Span":
        return Span(self.kind, round(self.start - origin, 3), round(self.end - origin, 3), self.worker)


@dataclass(frozen=True)
class Attempt:
    """A try that failed and was repeated."""

    outcome: Outcome
    message: str


@dataclass(frozen=True)
class Verdict:
    """What became of one test, or of one file that could not be collected."""

    id: str
    outcome: Outcome
    message: str = ""
    seconds: float = 0.0
    devices: tuple[str, ...] = ()
    target: str | None = None
    flaky: bool = False
    output: str = ""
    attempts: tuple[Attempt, ...] = ()
    properties: tuple[tuple[str, str], ...] = ()
    wait_seconds: float = 0.0
    held_seconds: float = 0.0
    compile_seconds: float = 0.0
    reference_seconds: float = 0.0
    peak_memory: int | None = None
    reran_alone: bool = False
    kernels: int = 0
    stopped_early: bool = False
    carried_on: bool = False
    discarded: tuple[str, ...] = ()
    kernels_under_lease: int = 0
    failed_at: tuple[str, int] | None = None
    why: str = ""
    command: str = ""
    spans: tuple[Span, ...] = ()

    @property
    def key(self) -> Key:
        return Key(self.id, self.target)

    @property
    def function(self) -> str:
        return function_of(self.id)

    @property
    def headline(self) -> str:
        return self.message.partition("\n")[0]


@dataclass(frozen=True)
class LineTotals:
    covered: int
    total: int

    @property
    def percent(self) -> float:
        return 100 * self.covered / self.total if self.total else 0.0


@dataclass(frozen=True)
class CoverageSummary:
    """Totals by language, and the data that was lost or damaged."""

    languages: Mapping[str, LineTotals]
    gaps: tuple[str, ...] = ()

    @property
    def overall(self) -> LineTotals:
        parts = self.languages.values()
        return LineTotals(sum(part.covered for part in parts), sum(part.total for part in parts))


@dataclass(frozen=True)
class Origin:
    """Where a run comes from. `flags` has the fields of its request, with paths from the project's root."""

    commit: str | None
    dirty: str
    """A digest of the uncommitted changes, if there were any."""
    versions: Mapping[str, str]
    model: str
    flags: Mapping[str, Any]


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    cut: str | None = None
    """A fingerprint of how the tests were shared out, if the run got that far."""


@dataclass(frozen=True)
class Results:
    """Everything that the reports are made from."""

    exit_code: int
    tests: tuple[Verdict, ...] = ()
    reason: str = ""
    notes: tuple[str, ...] = ()
    seed: int | None = None
    seconds: float = 0.0
    devices: tuple[str, ...] = ()
    native_modules: Mapping[str, str] = field(default_factory=dict)
    coverage: CoverageSummary | None = None
    compile_ahead: bool = False
    size: str | None = None
    left_out: Mapping[str, int] = field(default_factory=dict)
    seconds_saved: float | None = None
    rootdir: str = "."
    origin: Origin | None = None
    shard: Shard | None = None
    cancelled: bool = False
    """Whether a signal cut the run short."""
    narrowed: bool = False
    """Whether a flag that chooses the tests, such as ``--changed``, left any out."""

    def counts(self) -> dict[Outcome, int]:
        counts = Counter(test.outcome for test in self.tests)
        return {outcome: counts[outcome] for outcome in reversed(Outcome) if counts[outcome]}

    def skip_reasons(self) -> dict[str, int]:
        return dict(Counter(test.headline for test in self.tests if test.outcome is Outcome.SKIPPED).most_common())
