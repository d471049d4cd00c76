"""The coverage of the lines that a branch has changed."""

import ast
import codecs
import os
import re
import sys
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kernlane._build.sources import NATIVE
from kernlane._coverage.lines import Covered, language_of
from kernlane._model.errors import UsageError
from kernlane._model.kernels import State
from kernlane._model.results import LineTotals, MissedLine, PatchCoverage
from kernlane._os import git
from kernlane._util.syntax import parse_python

# Each of these undoes a setting that the user's git may have. No added line can then pass for a file's header.
_PLAIN_DIFF = (
    *("--unified=0", "--inter-hunk-context=0", "--no-color", "--no-ext-diff", "--no-textconv", "--text"),
    *("--relative", "--find-renames", "--dst-prefix=b/", "--output-indicator-new=>"),
)
_HEADER = re.compile(r'^\+\+\+ ("?)b/(.*?)\1\t?$|^@@ -\S+ \+(\d+)(?:,(\d+))? @@', re.MULTILINE)
_EVERY_LINE = range(sys.maxsize)


@dataclass(frozen=True)
class Patch:
    ref: str
    lines: Mapping[str, Container[int]]
    """Those that are new or edited, by path from the project's root."""

    def coverage(self, files: Covered, unmeasured: Container[str], root: Path) -> PatchCoverage:
        covered, uncertain, missed = 0, 0, []
        for name in sorted(self.lines.keys() & files.keys()):
            file, changed = files[name], self.lines[name]
            edited = set(_statements_edited_further_down(root / name, changed))
            for line in sorted(each for each in {*file.lines, *file.on_device} if each in changed or each in edited):
                if (state := file.on_device.get(line)) is State.UNCERTAIN:
                    uncertain += 1
                elif file.lines[line]:
                    covered += 1
                else:
                    word = None if state is None else state.word
                    missed.append(MissedLine(name, line, language_of(name, file, line), word))
        totals, gaps = LineTotals(covered, covered + len(missed)), (name for name in self.lines if name in unmeasured)
        return PatchCoverage(self.ref, totals, tuple(missed), tuple(sorted(gaps)), uncertain)


def read_patch(root: Path, ref: str) -> Patch:
    """As for ``--changed``, it is all that differs from the commit where this branch left `ref`, committed or not."""
    try:
        base = git.fork_point(root, ref)
        diff = git.git(root, "diff", *_PLAIN_DIFF, base, "--", *(f"*{suffix}" for suffix in (".py", *NATIVE)))
        return Patch(ref, {**_added_by(diff), **dict.fromkeys(git.untracked(root), _EVERY_LINE)})
    except git.GitError as error:
        raise UsageError(
            f"--patch: git can't compare with {ref!r}: {error}. Name a commit that this clone has, and fetch the "
            "history back to where the branch left it."
        ) from error


def _added_by(diff: str) -> dict[str, set[int]]:
    added: dict[str, set[int]] = {}
    name = ""
    for quote, path, first, count in _HEADER.findall(diff):
        if path:
            name = os.fsdecode(codecs.escape_decode(os.fsencode(path))[0]) if quote else path
        elif lines := range(int(first), int(first) + int(count or 1)):
            added.setdefault(name, set()).update(lines)
    return added


def _statements_edited_further_down(path: Path, changed: Container[int]) -> Iterator[int]:
    """A statement of several lines is measured at its first. A block's own lines end where its body begins."""
    for node in ast.walk(parse_python(path)) if path.suffix == ".py" else ():
        if isinstance(node, ast.stmt):
            blocks = (ast.stmt, ast.ExceptHandler, ast.match_case)
            own = [part for part in ast.iter_child_nodes(node) if not isinstance(part, blocks)]
            is_simple = not hasattr(node, "body") and not isinstance(node, ast.Match)
            ends = [
                getattr(each, "end_lineno", 0) for part in ([node] if is_simple else own) for each in ast.walk(part)
            ]
            if any(line in changed for line in range(node.lineno, max(ends, default=0) + 1)):
                yield node.lineno
