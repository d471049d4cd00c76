"""A run's events, appended as they happen, so that the reports survive whatever becomes of pytest."""

import errno
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from kernlane._model.results import Key, Verdict
from kernlane._os.log import log
from kernlane._state.results_file import fields_of
from kernlane._state.stored import convert
from kernlane._util.unmocked import json, os, time

_DEFAULTS = {each.name: each.default for each in structs.fields(Verdict)}


@dataclass
class JournalState:
    """What a journal adds up to."""

    selected: list[Key] = field(default_factory=list)
    running: dict[Key, float] = field(default_factory=dict)
    """Since when, by ``time.monotonic``."""
    verdicts: dict[Key, Verdict] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    native_modules: set[tuple[str, str]] = field(default_factory=set)
    imported: set[tuple[str, str]] = field(default_factory=set)
    """Pairs of one of the project's modules, and a folder or a file that the tests had it from."""
    left_out: dict[str, int] = field(default_factory=dict)
    seconds_left_out: float | None = None
    rootdir: str = "."
    """Where pytest's ids start, from the project's root."""
    chosen: dict[str, str] = field(default_factory=dict)
    cuts: set[str] = field(default_factory=set)
    cases: dict[str, str] = field(default_factory=dict)
    stop: tuple[int, str] | None = None
    """The exit code and the reason, if the run was stopped or failed from inside. The first failure stands."""
    informs_only: bool = False
    """Whether pytest was asked for something other than tests, as by ``--collect-only``."""
    exit_code: int | None = None
    """``None`` if pytest never got to its end."""


class Journal:
    """Any process of the run may write: each event is a single append."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def selected(self, tests: Iterable[Key]) -> None:
        self._append("selected", list(tests))

    def left_out(self, counts: Mapping[str, int]) -> None:
        """How many tests were not selected, by what left them out."""
        self._append("left_out", {cause: count for cause, count in counts.items() if count})

    def rootdir(self, path: str) -> None:
        self._append("rootdir", path)

    def chosen(self, reasons: Mapping[str, str]) -> None:
        self._append("chosen", reasons)

    def saved(self, seconds: float) -> None:
        """What the tests that a change can't affect took when they last ran."""
        self._append("saved", round(float(seconds), 3))

    def cut(self, fingerprint: str) -> None:
        self._append("cut", fingerprint)

    def cases(self, fingerprints: Mapping[str, str]) -> None:
        self._append("cases", fingerprints)

    def started(self, test: Key) -> None:
        self._append("started", [test, time.monotonic()])

    def withdrawn(self, test: Key) -> None:
        """The test is no longer running, and has no verdict yet."""
        self._append("withdrawn", test)

    def verdict(self, verdict: Verdict) -> None:
        self._append("verdict", {name: value for name, value in fields_of(verdict).items() if value != _DEFAULTS[name]})

    def note(self, text: str) -> None:
        """Something that the user should know and that is no test's verdict."""
        self._append("note", text)

    def native_module(self, name: str, path: str) -> None:
        self._append("native_module", [name, path])

    def imported(self, name: str, place: str) -> None:
        self._append("imported", [name, place])

    def stopped(self, exit_code: int, reason: str) -> None:
        self._append("stopped", [int(exit_code), reason])

    def ended(self, exit_code: int, informs_only: bool) -> None:
        self._append("ended", [int(exit_code), informs_only])

    def _append(self, kind: str, payload: object) -> None:
        # The newline comes first, so that an event cut short by a kill can't spoil the next.
        event = b"\n" + json.dumps([kind, payload]).encode()
        if os.write(self._descriptor, event) < len(event):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._path)


class LoggedJournal(Journal):
    """For a process that may decide nothing, as one that precompiles. What it would have recorded is only logged."""

    def __init__(self) -> None:
        pass

    def _append(self, kind: str, payload: object) -> None:
        if kind in ("note", "stopped"):
            log.info("while precompiling, passed over: %s", payload)


class JournalReader:
    """Follows a journal that is still being written. An interruption may repeat an event, which changes nothing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._account = JournalState()

    def catch_up(self, *, over: bool = False) -> JournalState:
        """Until the run is `over`, the rest of the last line may be on its way."""
        lines = self._unread().split("\n")[1:]
        for position, line in enumerate(lines, 1):
            try:
                event = json.loads(line)
            except ValueError:
                if position == len(lines) and not over:
                    break
                event = ["note", "a process was killed while it recorded an event, which is lost"]
            _apply(self._account, event)
            self._offset += 1 + len(line)
        self._account.notes = list(dict.fromkeys(self._account.notes))
        return self._account

    def _unread(self) -> str:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            return file.read().decode("latin-1")
        return ""


def read_journal(path: Path) -> JournalState:
    return JournalReader(path).catch_up(over=True)


def _apply_selection(account: JournalState, event: object) -> None:
    match event:
        case ["selected", list(tests)]:
            account.selected = [Key(*test) for test in tests]
        case ["left_out", dict(counts)]:
            account.left_out |= counts
        case ["chosen", dict(reasons)]:
            account.chosen |= reasons
        case ["saved", float(seconds)]:
            account.seconds_left_out = seconds
        case ["cases", dict(fingerprints)]:
            account.cases |= fingerprints
        case ["rootdir", str(path)]:
            account.rootdir = path
        case ["cut", str(fingerprint)]:
            account.cuts.add(fingerprint)


def _apply(account: JournalState, event: object) -> None:
    match event:
        case ["started", [list(test), float(at)]]:
            account.running[Key(*test)] = at
        case ["withdrawn", list(test)]:
            account.running.pop(Key(*test), None)
        case ["verdict", dict(data)]:
            verdict = convert(data, Verdict)
            earlier = account.verdicts.get(verdict.key)
            account.verdicts[verdict.key] = earlier.or_worse(verdict) if earlier and verdict.is_a_teardown else verdict
            account.running.pop(verdict.key, None)
        case ["note", str(text)]:
            account.notes.append(text)
        case ["native_module", [str(name), str(path)]]:
            account.native_modules.add((name, path))
        case ["imported", [str(name), str(place)]]:
            account.imported.add((name, place))
        case ["stopped", [int(code), str(reason)]]:
            account.stop = account.stop if account.stop and account.stop[0] else (code, reason)
        case ["ended", [int(code), bool(informs_only)]]:
            account.exit_code, account.informs_only = code, informs_only
        case _:
            _apply_selection(account, event)
