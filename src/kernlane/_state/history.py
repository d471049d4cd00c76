"""Each test's time, cores and memory, by device model and size, from which the next run orders and packs them."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernlane._model.errors import UsageError
from kernlane._model.results import IN_ORDER, Outcome, Verdict, function_of
from kernlane._os.files import locked, write_atomically
from kernlane._os.log import log
from kernlane._state.stored import Damaged, OtherVersion, read_stored
from kernlane._util.text import say

VERSION = 1

_HOST = ("cores", "host_memory", "kept_host_memory")

_Tests = dict[str, dict[str, float]]
_Models = dict[str, dict[str, _Tests]]


class HostFigures(NamedTuple):
    """As in a `Verdict`."""

    cores: float
    peak: int
    kept: int


class HistoryEntry(NamedTuple):
    seconds: float
    memory: int
    failed: bool = False
    needs_order: bool = False
    """Whether it has failed alone, and passed after the tests that come before it in its file."""
    host: HostFigures | None = None
    """Only the pool measures these."""


class History:
    """One device model's and one size's part of the history file."""

    def __init__(self, folder: Path, model: str, size: str = "full") -> None:
        self._path = folder / "history.json"
        self._model = model
        self._size = size

    def read(self) -> dict[str, HistoryEntry]:
        with locked(self._path.parent, brief=True):
            tests = self._part(self._read())
        return {test: _entry(facts) for test, facts in tests.items()}

    def record(self, verdicts: Sequence[Verdict], *, sampled: bool = False, failed_itself: bool = False) -> None:
        """A run that took only a sample of the cases is none to measure savings against.

        Where the run has `failed_itself`, any test may be the cause, and so ``--changed`` has to run them all.
        """
        stamp = {} if sampled else {"run": round(time.time(), 3)}
        failed = {test for each in verdicts if each.outcome.is_failure for test in each.tests_at_fault}
        with locked(self._path.parent, brief=True):
            models = self._read()
            tests = self._part(models)
            for verdict in verdicts:
                if verdict.outcome is not Outcome.NOT_RUN and not verdict.is_a_teardown:
                    _learn(tests.setdefault(verdict.id, {}), verdict)
                    tests[verdict.id] |= {**stamp, "failed": failed_itself or verdict.id in failed}
            write_atomically(self._path, json.dumps({"version": VERSION, "models": models}))

    def seconds_by_function(self) -> dict[str, float]:
        """The time of all of a function's cases, in the last run that had it and sampled nothing."""
        with locked(self._path.parent, brief=True):
            tests = self._part(self._read())
        runs: dict[str, dict[float, float]] = defaultdict(lambda: defaultdict(float))
        for test, facts in tests.items():
            if isinstance(facts.get("run"), int | float):
                runs[function_of(test)][facts["run"]] += facts["seconds"]
        return {function: seconds[max(seconds)] for function, seconds in runs.items()}

    def _part(self, models: _Models) -> _Tests:
        return models.setdefault(self._model, {}).setdefault(self._size, {})

    def _read(self) -> _Models:
        """Entries stay plain dicts, so that fields which a later release added are written back."""
        try:
            models: _Models = read_stored(self._path, VERSION)["models"]
            for facts in self._part(models).values():
                facts.update(seconds=round(facts["seconds"] * 1e4) / 1e4, memory=int(facts.get("memory", 0)))
                if not all(0 <= facts[name] < math.inf for name in _HOST if name in facts):
                    raise ValueError(f"a figure is out of range in {facts}")
        except FileNotFoundError:
            return {}
        except OtherVersion as error:
            raise UsageError(f"{error}. Upgrade Kernlane, or delete the file.") from error
        except (Damaged, ValueError, OverflowError, KeyError, TypeError, AttributeError) as error:
            log.info("%s is damaged, and is set aside: %r", self._path, error)
            aside = self._path.replace(self._path.with_suffix(".damaged"))
            say(f"{self._path} is damaged ({error!r}). It is kept as {aside.name}, and the history starts again.")
            return {}
        return models


def _entry(facts: dict[str, float]) -> HistoryEntry:
    cores, peak, kept = (facts.get(name, 0) for name in _HOST)
    host = HostFigures(cores, int(peak), int(min(peak, kept))) if "host_memory" in facts else None
    return HistoryEntry(
        facts["seconds"], int(facts["memory"]), bool(facts.get("failed")), bool(facts.get("needs_order")), host
    )


def _learn(facts: dict[str, float], verdict: Verdict) -> None:
    """A test that stopped early may not have reached its peak, so only one that passed can lower it."""
    passed = verdict.outcome is Outcome.PASSED and verdict.peak_memory is not None
    facts["seconds"] = verdict.seconds
    if any(each.how == IN_ORDER and each.outcome.is_success for each in verdict.rechecks):
        facts["needs_order"] = True
    facts["memory"] = max(verdict.peak_memory or 0, 0 if passed else facts.get("memory", 0))
    if verdict.peak_host_memory is not None:
        _learn_of_the_host(facts, verdict)


def _learn_of_the_host(facts: dict[str, float], verdict: Verdict) -> None:
    """Figures of zero are left out, but for the peak, which shows that the test has been measured."""
    for name, used in zip(_HOST, (verdict.cores, verdict.peak_host_memory, verdict.kept_host_memory), strict=True):
        before = facts.pop(name, 0)
        if (figure := max(used or 0, 0 if verdict.outcome.is_success else before)) or name == "host_memory":
            facts[name] = figure
