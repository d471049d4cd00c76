"""The files of the ``coverage`` folder. gcovr can write such reports too, but knows no kernels, and takes minutes."""

import tempfile
from pathlib import Path

from kernlane._coverage.formats.cobertura import to_cobertura
from kernlane._coverage.formats.html import to_html
from kernlane._coverage.formats.lcov import to_lcov
from kernlane._coverage.lines import Covered
from kernlane._model.results import CoverageSummary
from kernlane._os.files import remove


def write_formats(files: Covered, summary: CoverageSummary, root: Path, folder: Path) -> None:
    """Replace `folder`, all at once."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".coverage-", dir=folder.parent) as work:
        (draft := Path(work, "coverage")).mkdir()
        (draft / "lcov.info").write_bytes(to_lcov(files).encode(errors="surrogateescape"))
        (draft / "cobertura.xml").write_bytes(to_cobertura(files))
        (draft / "index.html").write_text(to_html(files, summary, root), encoding="utf-8")
        remove(folder)
        draft.rename(folder)
