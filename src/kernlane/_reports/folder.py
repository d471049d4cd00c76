"""The ``--out`` folder. It may hold other things, so only the reports' own names are touched."""

import errno
import os
from collections.abc import Sequence
from pathlib import Path

from kernlane._model.errors import UsageError
from kernlane._model.results import Results
from kernlane._os.files import remove, write_atomically
from kernlane._reports.html import to_html
from kernlane._reports.junit import to_junit
from kernlane._reports.markdown import to_markdown
from kernlane._state.results_file import results_to_json

_REPORTS = ("results.json", "junit.xml", "summary.md", "report.html", "dependencies.json", "kernels.json")


def prepare_folder(out: Path, names: Sequence[str] = _REPORTS, *, coverage: bool = True) -> None:
    """Create it, and take away an earlier run's reports so that they can't pass for this one's."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        if not os.access(out, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        for name in names:
            (out / name).unlink(missing_ok=True)
        if coverage and is_coverage_report(out / "coverage"):
            remove(out / "coverage")
    except OSError as error:
        raise UsageError(
            f"--out: {str(out)!r} can't be used: {error.strerror}. Name a folder you can write."
        ) from error


def is_coverage_report(folder: Path) -> bool:
    """Whether `folder` holds nothing but what a coverage run writes."""
    ours = ("lcov.info", "cobertura.xml", "index.")
    return folder.is_dir() and all(entry.name.startswith(ours) for entry in folder.iterdir())


def check_room_for_coverage(out: Path) -> None:
    if (folder := out / "coverage").exists() and not is_coverage_report(folder):
        raise UsageError(f"--out: {folder} holds other files, which the report would replace. Name another folder.")


def write_reports(results: Results, out: Path) -> None:
    write_atomically(out / "junit.xml", to_junit(results))
    write_atomically(out / "summary.md", to_markdown(results))
    write_atomically(out / "report.html", to_html(results))
    write_atomically(out / "results.json", results_to_json(results))
