"""Run this file to write the reference's tables of flags from their declarations. A test checks that they match."""

import re
from pathlib import Path

from kernlane._model.flags import flags_of
from kernlane._model.request import BenchRequest, RunRequest

REFERENCE = Path(__file__).parents[1] / "docs/reference.md"


def row(flag):
    usage = f"{flag.spelling} {flag.value.metavar}" if flag.value else flag.spelling
    cells = (f"`{usage}`", "required" if flag.is_required else flag.described_default, flag.meaning)
    return "|" + "".join(" " + cell.replace("|", r"\|") + " |" if cell else " |" for cell in cells) + "\n"


def with_current_tables(page):
    for command, request in {"run": RunRequest, "bench": BenchRequest}.items():
        rows = re.search(rf"^### kernlane {command}\n.*?^\|---\|---\|---\|\n(.*?)^$", page, re.DOTALL | re.MULTILINE)
        page = page[: rows.start(1)] + "".join(map(row, flags_of(request))) + page[rows.end(1) :]
    return page


if __name__ == "__main__":
    REFERENCE.write_text(with_current_tables(REFERENCE.read_text()))
