"""Gathers the C++ lines from the count files that the hub wrote."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

from kernlane._coverage.audit import Audit
from kernlane._coverage.branches import gcc_branches, has_a_decision
from kernlane._coverage.gaps import Gaps
from kernlane._coverage.gcda import Counts
from kernlane._coverage.gcovr import run_gcovr
from kernlane._coverage.instrument import InstrumentedBuild
from kernlane._coverage.lines import Covered, FileCoverage
from kernlane._coverage.scope import Scope
from kernlane._impact.watching.log import SHARED
from kernlane._model.errors import MissingError
from kernlane._os import host
from kernlane._os.files import remove, text_of

NO_COUNTS = "no C++ counts arrived: the tests ran none of this build's native code"
_IMPOSSIBLE = "its counts can't be true, as after a longjmp or a write to stray memory"
_NEGATIVE_HITS = re.compile(r"^(?:\(WARNING\) )?(.+?):\d+: Ignoring negative hits in: +(?!branch|call)", re.MULTILINE)

_Branches = tuple[str, int, list[int]]
"""A file, a line, and how often each of its branches was taken."""


class NativeCoverage:
    """Count files never touch the build folder, so no earlier run's counts can leak in."""

    def __init__(self, folder: Path, build: InstrumentedBuild, gaps: Gaps) -> None:
        self._flushes = folder / "gcda"
        self._work = folder / "objects"
        self.build = build
        self._gaps = gaps
        self._notes = [path.relative_to(build.records) for path in build.records.rglob("*.gcno")]
        self._gcov = gcov_for(build.compiler) if self._notes else []
        self._counts: dict[Path, Counts] = {}
        self._untouched: dict[Path, bytes] = {}
        self._impossible: set[Path] = set()
        self.executed: dict[str, dict[Path, set[bytes]]] = defaultdict(lambda: defaultdict(set))
        """The functions that ran, by the owner of the process and then by object."""

    def absorb(self) -> None:
        """Take in the finished flushes. Done while the tests run, since each test leaves one."""
        for flush in list(self._flushes.glob("*.done")):
            self._absorb(flush, flush.name.partition(".")[0].rpartition("-")[2])
            remove(flush)

    def gather(self, scope: Scope, *, branch: bool) -> Covered:
        self.absorb()
        self._absorb(self._flushes / "direct", SHARED)
        for flush in self._flushes.glob("*.part"):
            self._gaps.losses.append(f"process {flush.name.partition('-')[0]} was killed while it wrote C++ counts")
        if self._notes and not self._counts:
            self._gaps.losses.append(NO_COUNTS)
        audit = Audit(self.build, scope)
        files, negative = self._read_with_gcovr(scope, audit, branch) if self._notes else ({}, [])
        sources = {
            each.with_suffix(".gcno"): source for each, source in self.build.backend.objects(self.build.folder).items()
        }
        doubtful = (
            *negative,
            *(sources[path] for note in self._impossible if (path := self.build.folder / note) in sources),
        )
        self._gaps.unmeasured |= audit.unmeasured(files) | dict.fromkeys(
            filter(None, map(audit.name_of, doubtful)), _IMPOSSIBLE
        )
        return {name: file for name, file in files.items() if file.lines}

    def _absorb(self, flush: Path, owner: str) -> None:
        folder = flush / self.build.folder.relative_to("/")
        for note in self._notes:
            if not (path := folder / note.with_suffix(".gcda")).exists():
                continue
            if (data := path.read_bytes()) == self._untouched.get(note):
                continue
            try:
                if not (counts := Counts(data)):
                    self._untouched[note] = data
                    continue
                self.executed[owner][note] |= counts.executed()
                if not counts.is_possible:
                    self._impossible.add(note)
                elif self._counts.setdefault(note, counts) is not counts:
                    self._counts[note].add(counts)
            except ValueError as error:
                self._gaps.losses.append(f"a count file for {note.with_suffix('')} is left out: {error}")

    def _read_with_gcovr(self, scope: Scope, audit: Audit, branch: bool) -> tuple[Covered, list[str]]:
        """The lines, and the files in which gcov has worked out a count below zero."""
        self._work.mkdir()
        for number, note in enumerate(note for note in self._notes if audit.concerns(self.build.records / note)):
            # gcovr passes over an object that never ran if one in another folder has the same name.
            shutil.copyfile(self.build.records / note, own := self._work / f"{number}-{note.name}")
            if note in self._counts:
                own.with_suffix(".gcda").write_bytes(bytes(self._counts[note]))
        report = self._work / "gcovr.json"
        copy = self.build.backend.copy_of_the_project(self.build.folder)
        places = {*scope.sources, *(copy / source.relative_to(scope.root) for source in scope.sources if copy)}
        places |= {path.parent for path in scope.native_files if places.isdisjoint(path.parents)}
        said = run_gcovr(
            *("--root", str(scope.root), "--gcov-executable", shlex.join(self._gcov), "-j", str(host.cpu_count())),
            *(f"--filter={re.escape(str(source))}" for source in places),
            *("--gcov-object-directory", str(self._work), "--merge-mode-functions", "separate"),
            "--gcov-ignore-errors=source_not_found",  # nvcc deletes the sources that it generates.
            "--gcov-suspicious-hits-threshold=0",  # A kernel's inner loop does run 2**32 times.
            "--gcov-ignore-parse-errors=negative_hits.warn",
            *("--json", str(report), str(self._work)),
        )
        files: Covered = {}
        branches: list[_Branches] = []
        for file in json.loads(report.read_bytes())["files"]:
            if name := audit.name_of(file["file"]):
                total = files.setdefault(name, FileCoverage())
                for line in file["lines"]:  # A template has one for each of its instances.
                    if not line.get("gcovr/excluded"):
                        total.add(FileCoverage({line["line_number"]: line["count"]}))
                        taken = [each["count"] for each in line["branches"] if not each.get("gcovr/excluded")]
                        branches += [(name, line["line_number"], taken)] if taken else ()
        if branch:
            self._add_branches(files, branches, scope.root, audit)
        return files, _NEGATIVE_HITS.findall(said)

    def _add_branches(self, files: Covered, gcovrs: list[_Branches], root: Path, audit: Audit) -> None:
        """gcovr has applied the markers that exclude branches. Only GCC's own report tells the exceptions' apart."""
        source_of = functools.cache(lambda name: text_of(root / name).split("\n"))
        wanted = {(name, line) for name, line, _ in gcovrs if has_a_decision(source_of(name), line)}
        gccs = ((audit.name_of(path) or "", line, each) for path, line, each in gcc_branches(self._gcov, self._work))
        for name, line, counts in gcovrs if any("llvm-cov" in word for word in self._gcov) else gccs:
            if (name, line) in wanted:
                files[name].add(FileCoverage(branches={(line, number): each for number, each in enumerate(counts)}))


def gcov_for(compiler: str) -> list[str]:
    """Each gcov reads only its own release's format."""
    if chosen := os.environ.get("GCOV"):
        return shlex.split(chosen)
    major = _ask(compiler, "-dumpversion").partition(".")[0].strip()
    tool, *mode = ("llvm-cov", "gcov") if "clang" in _ask(compiler, "--version") else ("gcov",)
    real = Path(shutil.which(compiler) or compiler).resolve()
    beside = real.with_name(re.sub(r"clang\+\+|clang|g\+\+|gcc|c\+\+|cc$", tool, real.name, count=1))
    for candidate in (str(beside) if beside != real else tool, f"{tool}-{major}", tool):
        if shutil.which(candidate) and re.search(rf"\b{major}\.\d", _ask(candidate, "--version")):
            return [candidate, *mode]
    raise MissingError(f"C++ coverage needs {tool} {major}, to match {compiler}. Install it, or name it in GCOV.")


def _ask(program: str, flag: str) -> str:
    return subprocess.run([program, flag], capture_output=True, text=True, errors="replace").stdout
