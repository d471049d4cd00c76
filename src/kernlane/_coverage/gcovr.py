"""gcovr, which reads gcov's output for both compilers and renders the reports."""

import json
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from kernlane._coverage.lines import Lines, to_lcov
from kernlane._model.errors import CoverageError
from kernlane._os import processes
from kernlane._os.files import remove
from kernlane._util.text import clip


def run_gcovr(*args: str) -> str:
    """Run gcovr, with none of the project's own gcovr settings, and give what it printed."""
    command = [sys.executable, "-m", "gcovr", "--config", os.devnull, *args]
    with tempfile.TemporaryFile() as log:
        with closing(processes.start(command, os.environ, output=log.fileno())) as child:
            status = child.status()
        log.seek(0)
        output = log.read().decode(errors="replace")
    if status:
        raise CoverageError(f"merging coverage failed: gcovr {processes.describe_exit(status)}\n{clip(output, 4000)}")
    return output


def write_reports(lines: Lines, root: Path, folder: Path) -> None:
    """Replace `folder` with the LCOV, Cobertura and HTML reports."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".coverage-", dir=folder.parent) as work:
        draft, tracefile = Path(work, "coverage"), Path(work, "lines.json")
        draft.mkdir()
        tracefile.write_text(_tracefile(lines))
        cobertura = draft / "cobertura.xml"
        run_gcovr(
            *("--root", str(root), "--json-add-tracefile", _literal(tracefile), "--source-encoding", "utf-8"),
            *("--cobertura", str(cobertura), "--html-details", str(draft / "index.html"), "--html-title", "Coverage"),
        )
        before, _, rest = cobertura.read_bytes().partition(b"<source>")
        cobertura.write_bytes(before + b"<source>.</source>" + rest.partition(b"</source>")[2])
        (draft / "lcov.info").write_bytes(to_lcov(lines).encode(errors="surrogateescape"))
        remove(folder)
        draft.rename(folder)


def _literal(path: Path) -> str:
    """gcovr takes tracefiles as patterns."""
    return "".join(f"[{character}]" if character in "*?[" else character for character in str(path))


def _tracefile(lines: Lines) -> str:
    from gcovr.data_model.version import FORMAT_VERSION

    files = [
        {
            "file": name,
            "functions": [],
            "lines": [{"line_number": line, "count": count, "branches": []} for line, count in sorted(counts.items())],
        }
        for name, counts in lines.items()
    ]
    return json.dumps({"gcovr/format_version": FORMAT_VERSION, "files": files})
