"""One run's coverage, from the environment that records it to the merged lines."""

import importlib.metadata
import json
import os
import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from kernlane._config.settings import CoverageSettings
from kernlane._coverage.gaps import Gaps, never_compiled
from kernlane._coverage.instrument import InstrumentedBuild
from kernlane._coverage.lines import Covered
from kernlane._coverage.native import NativeCoverage
from kernlane._coverage.objects import Objects
from kernlane._coverage.scope import Scope
from kernlane._impact.watching.log import OWNER, ROOTS, SHARED
from kernlane._jits.libraries import CACHE_VARIABLES
from kernlane._util.installed import PACKAGE_FOLDERS
from kernlane._util.syntax import shared_tree

if TYPE_CHECKING:
    from kernlane._coverage.python import PythonCoverage
    from kernlane._impact.mapping.mapper import Mapped

_SECONDS_AT_A_TIME = 0.25


def jit_caches_in(folder: Path, settings: CoverageSettings) -> dict[str, str]:
    """The variables that put each JIT's cache in `folder`."""
    return {name: str(folder / name) for name in (*CACHE_VARIABLES, *settings.jit_caches)}


class Measurement:
    """`folder` is new for this run. `staged` leads from the files that tests import back to the project's."""

    def __init__(
        self, folder: Path, scope: Scope, staged: Mapping[Path, Path], build: InstrumentedBuild | None, *, branch: bool
    ) -> None:
        self._folder = folder
        self._branch = branch
        self._scope = scope
        self._staged = staged
        self._build = build
        self._gaps = Gaps()
        self._native = NativeCoverage(folder, build, self._gaps) if build else None
        for name in ("python", "gcda", "unsaved", "reads"):
            (folder / name).mkdir(parents=True)

    def environment(
        self, settings: CoverageSettings, inherited: Mapping[str, str], *, for_a_map: bool
    ) -> dict[str, str]:
        """`inherited`, changed so that every process started with it records its coverage.

        A dependency map needs each file that ran, so `for_a_map` traces the whole project, and not just the sources.
        """
        stage = [Path(os.path.commonpath(self._staged))] if self._staged else []
        stale = ("COVERAGE_PROCESS_CONFIG", "COVERAGE_FILE", "GCOV_PREFIX_STRIP", "KERNLANE_GCOV_HUB", OWNER, ROOTS)
        env = {name: value for name, value in inherited.items() if name not in stale}
        env["KERNLANE_COVERAGE"] = str(self._folder)
        traced = [self._scope.root] if for_a_map else self._scope.sources
        env["COVERAGE_PROCESS_START"] = str(_write_settings(self._folder, [*traced, *stage], self._branch))
        if for_a_map:
            roots = {f"{form}/" for path in (*traced, *stage) for form in (path, path.resolve())}
            env |= {OWNER: SHARED, ROOTS: json.dumps(sorted(roots))}
        if self._build:
            env["KERNLANE_GCOV_HUB"] = str(self._build.hub)
            env["GCOV_PREFIX"] = str(self._folder / "gcda" / "direct")
        if not settings.keep_jit_caches:
            env |= jit_caches_in(self._folder / "caches", settings)
        return env

    def absorb(self) -> bool:
        """Do some of the merge's work while the tests are still running. Returns whether more is waiting."""
        if self._native:
            self._native.absorb()
        until = time.monotonic() + _SECONDS_AT_A_TIME
        return any(time.monotonic() > until for _ in self._parsing)

    @cached_property
    def _python(self) -> "PythonCoverage":
        from kernlane._coverage.python import PythonCoverage  # It imports coverage.py, which would delay every start.

        return PythonCoverage(self._scope)

    @cached_property
    def _parsing(self) -> Iterator[None]:
        yield from self._python.parse_ahead()
        for path in self._scope.python_files().values():  # For the kernels, and for the dependency map.
            with suppress(OSError, SyntaxError, ValueError, RecursionError):  # They will meet it again.
                shared_tree(path)
            yield

    def gather(self) -> tuple[Covered, Gaps]:
        """The merged lines, and what they lack."""
        files = self._python.gather(self._folder, self._staged, self._gaps, branch=self._branch)
        if self._native:
            files |= self._native.gather(self._scope, branch=self._branch)
        else:
            self._gaps.unmeasured |= never_compiled(self._scope.native_files.values(), has_a_build=False)
        for word in (self._folder / "unsaved").iterdir():
            self._gaps.losses.append(word.read_text(encoding="utf-8") or f"the lines of process {word.name} are lost")
        return files, self._gaps

    @property
    def has_a_build(self) -> bool:
        return bool(self._build or self._staged)

    def dependencies(self, files: Collection[str]) -> "Mapped":
        """After `gather`: what each test depends on. `files` are the project's."""
        from kernlane._impact.mapping.logs import Logs
        from kernlane._impact.mapping.mapper import Mapper

        logs = Logs(self._folder / "reads", self._scope.root, self._staged)
        lost = {word.name for word in (self._folder / "unsaved").iterdir()}
        return Mapper(logs, self._scope.root, files, Objects(self._native) if self._native else None, lost).map()


def _write_settings(folder: Path, measured: Iterable[Path], branch: bool) -> Path:
    """coverage.py's settings for recording.

    Its ``fork`` patch would lose the rest of the function that forks, and its ``execv`` patch would force these
    settings on a coverage run that a test starts.
    """
    patterns = (re.sub(r"[][*?$,]", "?", str(path)) + ("/*" if path.is_dir() else "") for path in measured)
    settings = {
        "data_file": str(folder / "python" / "data").replace("$", "$$"),
        "branch": str(branch),
        "parallel": "true",
        "sigterm": "true",
        "patch": "_exit",
        "include": ",".join(patterns),
        "omit": ",".join(f"*/{name}/*" for name in PACKAGE_FOLDERS),
        "disable_warnings": "no-sysmon",  # A test may start an older Python.
    }
    if not branch and _can_use_monitoring():
        settings["core"] = "sysmon"
    path = folder / "coveragerc"
    path.write_text("\n".join(["[run]", *(f"{key} = {value}" for key, value in settings.items())]), encoding="utf-8")
    return path


def _can_use_monitoring() -> bool:
    """``sys.monitoring`` costs next to nothing, where a tracer doubles the time to import torch.

    Before torch 2.9, ``torch.compile`` would try to compile its callbacks.
    """
    torches = importlib.metadata.distributions(name="torch")
    return sys.version_info >= (3, 12) and all(Version(each.version).release >= (2, 9) for each in torches)
