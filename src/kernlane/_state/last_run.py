"""Remembers where the last run put its reports, for a bare ``--rerun-failed``."""

import os
from pathlib import Path

from kernlane._model.errors import UsageError
from kernlane._os.files import write_atomically
from kernlane._os.log import log

_NAME = "last-run"


def remember(state: Path, out: Path) -> None:
    try:
        write_atomically(state / _NAME, os.fsencode(out))
    except OSError as error:  # The run has its verdict, and its reports are written.
        log.info("--rerun-failed will not know of this run: %s", error)


def results_of(state: Path) -> Path:
    """Release 0.1.0 left no word, and wrote to the default folder unless it was told otherwise."""
    word = state / _NAME
    results = (Path(os.fsdecode(word.read_bytes())) if word.is_file() else state / "out" / "default") / "results.json"
    if not results.is_file():
        raise UsageError(f"--rerun-failed: there is no last run, as {results} is missing. Run the tests first.")
    return results
