"""The verdicts of a run, and their stored form, ``results.json``."""

import dataclasses
import enum
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from kernlane._model.errors import UsageError
from kernlane._util.text import printable

VERSION = 1

_T = TypeVar("_T")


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

    def to_json(self, *, whole: bool = True) -> dict[str, Any]:
        """Without `whole`, fields that have their default are left out."""
        data = {**vars(self), "outcome": self.outcome.value}
        data["attempts"] = tuple({"outcome": each.outcome.value, "message": each.message} for each in self.attempts)
        return data if whole else {name: value for name, value in data.items() if value != _DEFAULTS[name]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Verdict":
        return _from_fields(
            cls,
            data,
            outcome=Outcome(data["outcome"]),
            devices=tuple(data.get("devices", ())),
            id=_text(data["id"]),
            message=_text(data.get("message", "")),
            failed_at=(str(place[0]), int(place[1])) if (place := data.get("failed_at")) else None,
            spans=tuple(Span(*span) for span in data.get("spans", ())),
            discarded=tuple(data.get("discarded", ())),
            attempts=tuple(Attempt(Outcome(each["outcome"]), each["message"]) for each in data.get("attempts", ())),
            properties=tuple((name, value) for name, value in data.get("properties", ())),
        )


_DEFAULTS = {each.name: each.default for each in dataclasses.fields(Verdict)}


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

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "CoverageSummary":
        languages = {name: LineTotals(part["covered"], part["total"]) for name, part in data["languages"].items()}
        return cls(languages, tuple(data["gaps"]))


@dataclass(frozen=True)
class Origin:
    """Where a run comes from. `flags` has the fields of its request, with paths from the project's root."""

    commit: str | None
    dirty: str
    """A digest of the uncommitted changes, if there were any."""
    versions: Mapping[str, str]
    model: str
    flags: Mapping[str, Any]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Origin":
        commit = _text(data["commit"]) if data["commit"] else None
        return cls(commit, _text(data["dirty"]), {**data["versions"]}, _text(data["model"]), {**data["flags"]})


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

    def counts(self) -> dict[Outcome, int]:
        counts = Counter(test.outcome for test in self.tests)
        return {outcome: counts[outcome] for outcome in reversed(Outcome) if counts[outcome]}

    def skip_reasons(self) -> dict[str, int]:
        return dict(Counter(test.headline for test in self.tests if test.outcome is Outcome.SKIPPED).most_common())

    def to_json(self) -> str:
        """Each test is on one line, since Python's JSON writer is ten times slower when it indents."""
        rest = {**dataclasses.asdict(dataclasses.replace(self, tests=())), "skip_reasons": self.skip_reasons()}
        del rest["tests"]
        head = json.dumps(as_text({"version": VERSION, **rest}), indent=1).removesuffix("\n}")
        lines = ",".join(f"\n  {_line_of(test.to_json())}" for test in self.tests)
        return f'{head},\n "tests": [{lines}\n ]\n}}\n'


def _line_of(data: object) -> str:
    """JSON escapes all that is unprintable, so a line with no escape needs no search for that."""
    return json.dumps(as_text(data)) if "\\" in (line := json.dumps(data)) else line


def read_results(path: Path) -> Results:
    try:
        data = json.loads(path.read_text(encoding="utf-8"))
        if data["version"] != VERSION:
            raise UsageError(f"{path} has format version {data['version']!r}, not {VERSION}. Upgrade Kernlane.")
        return _from_fields(
            Results,
            data,
            exit_code=int(data["exit_code"]),
            tests=tuple(map(Verdict.from_json, data["tests"])),
            notes=tuple(data.get("notes", ())),
            devices=tuple(data.get("devices", ())),
            coverage=CoverageSummary.from_json(data["coverage"]) if data.get("coverage") else None,
            size=data["size"] if data.get("size") in ("small", "full") else None,
            rootdir=_text(data.get("rootdir", ".")),
            origin=Origin.from_json(data["origin"]) if data.get("origin") else None,
            shard=Shard(int(shard["index"]), int(shard["count"]), shard["cut"])
            if (shard := data.get("shard"))
            else None,
        )
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name what a run wrote in its --out folder.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} is not a whole results file ({error!r}). Run that lane again.") from error


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not text")
    return value


def _from_fields(kind: type[_T], data: Mapping[str, Any], **converted: object) -> _T:
    """Fields that a later release added are passed over, and those that an earlier one lacked get their defaults."""
    known = kind.__annotations__
    return kind(**{name: value for name, value in data.items() if name in known} | converted)


def as_text(value: object) -> object:
    """Strict JSON readers refuse lone surrogates, which undecodable bytes turn into."""
    if isinstance(value, Outcome):
        return value.value
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {printable(key): as_text(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [as_text(entry) for entry in value]
    return value
