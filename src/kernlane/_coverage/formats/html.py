"""``index.html``: one page that holds every source, and draws the file that the reader picks."""

from pathlib import Path

from kernlane._coverage.lines import Covered, FileCoverage, totals_of
from kernlane._model.results import CoverageSummary
from kernlane._os.files import text_of
from kernlane._reports.coverage import describe_coverage
from kernlane._reports.page import fill_page
from kernlane._util.text import printable


def to_html(files: Covered, summary: CoverageSummary, root: Path) -> str:
    data = {
        "totals": [f"{name}: {figure}" for name, figure in describe_coverage(summary)],
        "gaps": list(map(printable, summary.gaps)),
        "files": [_file(name, files[name], root) for name in sorted(files)],
    }
    return fill_page(__package__, "page", data)


def _file(name: str, file: FileCoverage, root: Path) -> dict[str, object]:
    """`marks` names each line's style."""
    branches = file.branches_by_line()
    partly = {line: taken for line, taken in branches.items() if file.lines.get(line) and taken.covered < taken.total}
    marks = {line: "covered" if count else "missed" for line, count in file.lines.items()}
    marks |= dict.fromkeys(partly, "partly") | {line: state.word for line, state in file.on_device.items()}
    on_host = totals_of(count for line, count in file.lines.items() if line not in file.on_device)
    on_device = totals_of(count for line, count in file.lines.items() if line in file.on_device)
    totals = (on_host, on_device, totals_of(file.branches.values()))
    return {
        "name": printable(name),
        "text": printable(text_of(root / name)),
        "marks": marks,
        "remarks": {line: f"{taken.covered} of {taken.total} branches" for line, taken in partly.items()},
        "totals": [(each.covered, each.total) for each in totals],
    }
