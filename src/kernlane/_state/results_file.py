"""``results.json``: the stored form of a run's results."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

from msgspec import structs

from kernlane._model.errors import ExitCode, UsageError
from kernlane._model.flags import Trait, flags_of
from kernlane._model.request import SIZES, RunRequest
from kernlane._model.results import Outcome, Results, Verdict
from kernlane._state.stored import Damaged, OtherVersion, convert, read_stored
from kernlane._util.text import printable

VERSION = 1
_MOST_SHARDS = 10**6


def read_results(path: Path) -> Results:
    try:
        data = read_stored(path, VERSION)
        if "tests" not in data:
            raise Damaged("it has no list of tests")
        _check_ranges(results := convert(data, Results))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name what a run wrote in its --out folder.") from error
    except OtherVersion as error:
        raise UsageError(f"{error}. Upgrade Kernlane.") from error
    except Damaged as error:
        raise UsageError(f"{path} is not a whole results file ({error}). Run that lane again.") from error
    inferred = {name: value for name, value in _implied_by_wording(results).items() if name not in data}
    return dataclasses.replace(results, size=results.size if results.size in SIZES else None, **inferred)


def _check_ranges(results: Results) -> None:
    for test in results.tests:
        if not 0 <= test.seconds < math.inf:
            raise Damaged(f"{test.id} took {test.seconds} seconds")
    if (shard := results.shard) and not 1 <= shard.index <= shard.count <= _MOST_SHARDS:
        raise Damaged(f"it is shard {shard.index} of {shard.count}")


def _implied_by_wording(results: Results) -> dict[str, Any]:
    """Release 0.1.0 lacked these fields, and stated the same facts only in words."""
    cancelled = results.exit_code == ExitCode.INTERRUPTED and results.reason.startswith("cancelled")
    return {
        "cancelled": cancelled,
        "failed_itself": bool(results.reason) and results.exit_code not in (0, ExitCode.TIME_LIMIT) and not cancelled,
        "narrowed": any(flag.spelling in results.left_out for flag in flags_of(RunRequest, Trait.CHOOSES)),
    }


def results_to_json(results: Results) -> str:
    """Each test is on one line, since Python's JSON writer is ten times slower when it indents."""
    rest = {**dataclasses.asdict(dataclasses.replace(results, tests=())), "skip_reasons": results.skip_reasons()}
    del rest["tests"]
    head = json.dumps(as_text({"version": VERSION, **rest}), indent=1).removesuffix("\n}")
    lines = ",".join(f"\n  {_line_of(fields_of(test))}" for test in results.tests)
    return f'{head},\n "tests": [{lines}\n ]\n}}\n'


def fields_of(verdict: Verdict) -> dict[str, Any]:
    """Ready for ``json.dumps``."""
    nested = {"attempts": tuple(map(vars, verdict.attempts)), "rechecks": tuple(map(vars, verdict.rechecks))}
    return structs.asdict(verdict) | nested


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


def _line_of(data: object) -> str:
    """JSON escapes all that is unprintable, so a line with no escape needs no search for that."""
    return json.dumps(as_text(data)) if "\\" in (line := json.dumps(data)) else line
