"""``lcov.info``, which is also what a merge reads of a run."""

from collections.abc import Iterator
from pathlib import Path

from kernlane._coverage.lines import Covered, FileCoverage, totals_of
from kernlane._model.errors import CoverageError


def to_lcov(files: Covered) -> str:
    return "\n".join(["TN:", *(entry for name in sorted(files) for entry in _record(name, files[name])), ""])


def _record(name: str, file: FileCoverage) -> Iterator[str]:
    yield f"SF:{name}"
    if file.branches:
        for (line, number), count in sorted(file.branches.items()):
            yield f"BRDA:{line},0,{number},{count if file.lines.get(line) else '-'}"
        yield from (f"BRF:{len(file.branches)}", f"BRH:{totals_of(file.branches.values()).covered}")
    yield from (f"DA:{line},{count}" for line, count in sorted(file.lines.items()))
    yield from (f"LF:{len(file.lines)}", f"LH:{totals_of(file.lines.values()).covered}", "end_of_record")


def read_lcov(path: Path) -> Covered:
    files: Covered = {}
    file = FileCoverage()
    try:
        text = path.read_text(encoding="utf-8", errors="surrogateescape")
        if not text.rstrip().endswith("end_of_record"):
            raise ValueError("it is cut short")
        for entry in text.splitlines():
            kind, _, value = entry.partition(":")
            if kind == "SF":
                file = files.setdefault(value, FileCoverage())
            elif kind == "DA":
                line, count = map(int, value.split(",")[:2])
                file.lines[line] = count
            elif kind == "BRDA":
                line, _block, number, count = (0 if part == "-" else int(part) for part in value.split(","))
                file.branches[line, number] = count
    except (OSError, ValueError) as error:
        raise CoverageError(f"{path} can't be read: {error}. Run that lane again.") from error
    return files
