"""Picks, from the branches that gcov reports, those that the author of the C++ wrote."""

import json
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kernlane._model.errors import CoverageError
from kernlane._os import host

_NOT_CODE = re.compile(r'//.*|/\*.*?\*/|"(?:\\.|[^"\\])*"')
# A macro's name counts, since it may stand for any of the others.
_DECIDES = re.compile(r"\b(if|for|while|switch|and|or)\b|&&|\|\||\?|\b[A-Z][A-Z0-9_]+\s*\(")
_GOES_ON = re.compile(r"(&&|\|\||\b(if|for|while|switch)\s*\([^{]*[^\s;{)]|\bfor\s*\([^){]*;)\s*$")


def has_a_decision(source: Sequence[str], number: int) -> bool:
    """Any other line's branches are the compiler's own, as for the cleanup after an exception."""
    before, text = (_NOT_CODE.sub("", "".join(source[each - 1 : each])) for each in (number - 1, number))
    return bool(_DECIDES.search(text) or _GOES_ON.search(before))


def gcc_branches(gcov: Sequence[str], folder: Path) -> Iterator[tuple[Path, int, list[int]]]:
    """A file, a line and its branches' counts, for each line of each function of the notes in `folder`.

    A call that may throw has two branches. The text that gcovr reads marks them only once the call has run.
    """

    def report_on(note: Path) -> Any:
        read = subprocess.run([*gcov, "--branch-probabilities", "--json-format", "--stdout", note], capture_output=True)
        if read.returncode:
            raise CoverageError(f"--branch needs gcov 9 or later, and it says: {read.stderr.decode(errors='replace')}")
        return json.loads(read.stdout.decode(errors="surrogateescape"))

    with ThreadPoolExecutor(host.cpu_count()) as threads:
        for report in threads.map(report_on, folder.glob("*.gcno")):
            for file in report["files"]:
                path = Path(report.get("current_working_directory", ""), file["file"])
                lines = (line for line in file["lines"] if line["branches"])
                yield from ((path, line["line_number"], _without_throws(line["branches"])) for line in lines)


def _without_throws(branches: Sequence[Mapping[str, Any]]) -> list[int]:
    """The branch on which the call returns comes just before."""
    throws = {position for position, each in enumerate(branches) if each["throw"]}
    return [each["count"] for position, each in enumerate(branches) if throws.isdisjoint((position, position + 1))]
