"""Covered lines by file: the one form that both languages are brought to, stored as ``lcov.info``."""

from pathlib import Path

from kernlane._model.errors import CoverageError
from kernlane._model.results import LineTotals

Lines = dict[str, dict[int, int]]
"""How often each executable line ran, by path relative to the project. Python's counts are 0 or 1 for a run."""


def add_lines(total: Lines, more: Lines) -> None:
    for name, counts in more.items():
        known = total.setdefault(name, {})
        for line, count in counts.items():
            known[line] = known.get(line, 0) + count


def totals_by_language(lines: Lines) -> dict[str, LineTotals]:
    counts: dict[str, list[int]] = {"Python": [], "C++": []}
    for name, file in lines.items():
        counts["Python" if name.endswith(".py") else "C++"] += file.values()
    return {language: LineTotals(sum(map(bool, found)), len(found)) for language, found in counts.items() if found}


def to_lcov(lines: Lines) -> str:
    """gcovr's writer gives absolute paths, which are of no use on another machine."""
    records = []
    for name, counts in sorted(lines.items()):
        records += [f"SF:{name}", *(f"DA:{line},{count}" for line, count in sorted(counts.items()))]
        records += [f"LF:{len(counts)}", f"LH:{sum(map(bool, counts.values()))}", "end_of_record"]
    return "\n".join(["TN:", *records, ""])


def read_lcov(path: Path) -> Lines:
    lines: Lines = {}
    counts: dict[int, int] = {}
    try:
        text = path.read_text(encoding="utf-8", errors="surrogateescape")
        if not text.rstrip().endswith("end_of_record"):
            raise ValueError("it is cut short")
        for record in text.splitlines():
            kind, _, value = record.partition(":")
            if kind == "SF":
                counts = lines.setdefault(value, {})
            elif kind == "DA":
                line, count = map(int, value.split(",")[:2])
                counts[line] = count
    except (OSError, ValueError) as error:
        raise CoverageError(f"{path} can't be read: {error}. Run that lane again.") from error
    return lines
