"""The verdicts of a run. Each field of `Results` and of `Verdict` is one of ``results.json``."""

import enum
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct, structs

from kernlane._model.kernels import KernelSummary

TEARDOWN = " (teardown)"
"""Ends the id of a shared fixture whose teardown has failed."""
ALONE, IN_ORDER = "alone", "in order"
"""The ways of a `Recheck`. The second is after the tests that come before it in its file."""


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
    def is_success(self) -> bool:
        """Whether the test ran to its end. A skip, or an expected failure, shows nothing."""
        return self in (Outcome.PASSED, Outcome.UNCHECKED, Outcome.COMPILED, Outcome.XPASSED)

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
    """A stretch of a test's time: ``waiting``, ``running``, ``holding``, ``tuning``, ``compiling``, ``reference`` or
    ``ahead``.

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
    """A try other than the one that gave the verdict."""

    outcome: Outcome
    message: str


@dataclass(frozen=True)
class Recheck:
    """A further try of a test that has failed. It says why the test fails, and leaves the verdict as it is."""

    how: str
    outcome: Outcome
    message: str


class Verdict(Struct, frozen=True):
    """What became of one test, of a file that could not be collected, or of a shared fixture's teardown.

    Each is copied and sent several times, which for a dataclass with so many fields is a tenth of a quick test's cost.
    """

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
    runs_with: tuple[str, ...] = ()
    """The tests to run in order to meet this failure again: a fixture's users, or all that keep an order with it."""
    left_behind: tuple[str, ...] = ()
    rechecks: tuple[Recheck, ...] = ()
    fails_only_in_parallel: bool = False
    remedy: str = ""
    """What would help a test that fails only in parallel, or that has a `stopped_at`."""
    cores: float | None = None
    """How many cores the test and its child processes wanted, on average. A brief test has no figure."""
    peak_host_memory: int | None = None
    """The most that the test and its child processes added to the host's memory."""
    kept_host_memory: int = 0
    """The part of that peak which its worker still held afterwards, as for a shared fixture."""
    tuning_seconds: float = 0.0
    tuning_compile_seconds: float = 0.0
    """The part of `tuning_seconds` that is in `compile_seconds` too."""
    configs: tuple[str, ...] = ()
    """The autotuners' configurations that Kernlane chose, in the run of the test that gave the verdict."""
    configs_at_fault: tuple[str, ...] = ()
    configs_checked: int = 0
    configs_unchecked: int = 0
    stopped_at: str = ""
    """The file and line beyond which made-up values have kept it from reaching kernels."""
    cut_off: bool = False
    """Whether the run's time limit has ended it, with no sign of a hang."""

    @property
    def is_a_teardown(self) -> bool:
        return self.id.endswith(TEARDOWN) and bool(self.runs_with)

    @property
    def tests_at_fault(self) -> tuple[str, ...]:
        """Those that stand for this failure wherever only tests can be named."""
        return self.runs_with if self.is_a_teardown else (self.id,)

    def after(self, attempts: tuple[Attempt, ...]) -> "Verdict":
        """As the verdict of a try that has followed the failed `attempts`."""
        attempts += self.attempts
        flaky = self.flaky or (bool(attempts) and self.outcome.is_success)
        return structs.replace(self, attempts=attempts, flaky=flaky)

    def or_worse(self, other: "Verdict") -> "Verdict":
        """Where two runs, or two workers' instances of a fixture, disagree."""
        worst = max(self, other, key=lambda each: (each.outcome.severity, each.flaky))
        return structs.replace(worst, runs_with=tuple(dict.fromkeys((*self.runs_with, *other.runs_with))))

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
class MissedLine:
    file: str
    line: int
    language: str
    state: str | None = None
    """Of a kernel's line: ``compiled`` or ``unreached``."""


@dataclass(frozen=True)
class PatchCoverage:
    """Of the measured lines that have changed since `ref`."""

    ref: str
    totals: LineTotals
    missed: tuple[MissedLine, ...] = ()
    unmeasured: tuple[str, ...] = ()
    """The changed files that the coverage lacks, or has wrong."""
    uncertain_lines: int = 0

    def misses(self, gate: float) -> bool:
        return bool(gate and self.unmeasured) or (bool(self.totals.total) and self.totals.percent < gate)


@dataclass(frozen=True)
class CoverageSummary:
    """Totals by language, and the data that was lost or damaged."""

    languages: Mapping[str, LineTotals]
    gaps: tuple[str, ...] = ()
    unmeasured: Mapping[str, str] = field(default_factory=dict)
    """The reason for each file in scope that the totals lack, or have wrong. `gaps` names them too."""
    branches: Mapping[str, LineTotals] = field(default_factory=dict)
    kernels_compiled: LineTotals | None = None
    """The kernels' lines that were compiled, whether or not they then ran."""
    uncertain_lines: int = 0
    """Of kernels that ran without probes. They are not in `languages`."""
    least_covered: Mapping[str, LineTotals] = field(default_factory=dict)
    patch: PatchCoverage | None = None

    @property
    def overall(self) -> LineTotals:
        parts = self.languages.values()
        return LineTotals(sum(part.covered for part in parts), sum(part.total for part in parts))

    def misses(self, gate: float) -> bool:
        return bool(gate and self.unmeasured) or self.overall.percent < gate


@dataclass(frozen=True)
class Origin:
    """Where a run comes from. `flags` has the fields of its request, with paths from the project's root."""

    commit: str | None
    dirty: str
    """A digest of the uncommitted changes, if there were any."""
    versions: Mapping[str, str]
    model: str
    flags: Mapping[str, Any]
    untracked: Mapping[str, str] | None = None
    """Of a shard: a digest of each file that git does not track and that may bear on the tests."""
    variant: str = ""
    """Of a lane that varies: names its Python, variables and requirements."""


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
    failed_itself: bool = False
    """Whether something other than a test has failed the run, such as the build, a session's hook or a gate."""
    cases: Mapping[str, str] = field(default_factory=dict)
    """For each function whose ids don't show its parameters, a fingerprint of which case has which id.

    It ends in ``:partly`` if only a sample of the function's cases was built.
    """
    kernels: KernelSummary | None = None
    phases: tuple[tuple[str, float, float], ...] = ()
    """``building`` and ``collecting``, each with its start and end in the time of the spans."""
    seconds_left_out: float | None = None
    """What the tests that ``--changed`` left out took when they last ran."""

    def counts(self) -> dict[Outcome, int]:
        counts = Counter(test.outcome for test in self.tests)
        return {outcome: counts[outcome] for outcome in reversed(Outcome) if counts[outcome]}

    def skip_reasons(self) -> dict[str, int]:
        return dict(Counter(test.headline for test in self.tests if test.outcome is Outcome.SKIPPED).most_common())
