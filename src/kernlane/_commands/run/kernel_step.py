"""Has a run's processes follow the project's kernels, and afterwards says how far each got."""

import importlib.metadata
import os
from pathlib import Path
from typing import TYPE_CHECKING

from kernlane._commands.build import Built
from kernlane._coverage.device_code import add_device_code
from kernlane._coverage.gaps import Gaps
from kernlane._coverage.lines import Covered, FileCoverage, mark_kernels
from kernlane._coverage.scope import Scope
from kernlane._jits.libraries import JITS
from kernlane._kernels import boot
from kernlane._kernels.cuda.copies import ProbedCopies, write_copies
from kernlane._kernels.events import Event, EventLog
from kernlane._kernels.session import Setup
from kernlane._kernels.sightings import Sightings
from kernlane._model.kernels import Kernel, joined
from kernlane._plan import Plan

if TYPE_CHECKING:
    from kernlane._kernels.cuda.source import CudaFile


class KernelStep:
    def __init__(self, plan: Plan, scope: Scope, built: Built) -> None:
        self._plan, self._scope, self._built = plan, scope, built
        self._staged = built.stage.sources if built.stage else {}
        (folder := plan.scratch / "kernels").mkdir()
        own = {entry.name: entry.value for entry in importlib.metadata.entry_points(group="kernlane.coverage")}
        own |= plan.project.settings.coverage.adapters
        roots = [scope.root, *([Path(os.path.commonpath(self._staged))] if self._staged else ())]
        self._setup = Setup(
            {jit.name: jit.coverage_adapter for jit in JITS if jit.coverage_adapter} | own,
            str(folder),
            list(map(str, roots)),
            self._probed_cache(folder),
            str(built.instrumented.hub) if built.overlay and built.instrumented else None,
        )
        self._cuda = self._cuda_files(for_a_jit=bool(own))
        if self._cuda:
            write_copies(self._setup.copies, scope.root.resolve(), self._cuda)

    def environment(self) -> dict[str, str]:
        return {boot.VARIABLE: self._setup.describe()}

    def gather(self, files: Covered, gaps: Gaps) -> list[Kernel]:
        """Also takes the kernels' lines in `files` out of the host's, and adds what was lost to `gaps`."""
        self._account_for_the_build(gaps)
        seen, scope = Sightings(Path(self._setup.folder), self._staged), self._scope
        gaps.losses += seen.losses
        kernels = add_device_code(files, gaps, self._cuda, seen, scope.root)
        for name, path in scope.python_files().items():
            traced = {line for line, count in files.get(name, FileCoverage()).lines.items() if count}
            kernels += seen.in_python(name, path, traced)
        mark_kernels(files, kernels)
        return joined(kernels)

    @property
    def _has_probes(self) -> bool:
        return self._plan.request.coverage and self._plan.project.settings.coverage.probes

    def _probed_cache(self, folder: Path) -> str | None:
        """With no device to read probes from, Triton compiles exactly what it would without Kernlane."""
        project = self._plan.project
        if self._plan.request.compile_only or not self._has_probes:
            return None
        return str((project.state / "jit" if project.settings.coverage.keep_jit_caches else folder) / "probed")

    def _cuda_files(self, *, for_a_jit: bool) -> dict[str, "CudaFile"]:
        """Those in scope that are compiled with probes, if they are compiled at all."""
        names, overlay = set(self._scope.native_files.values()), self._built.overlay
        if not (for_a_jit and self._has_probes):
            return {name: file for name, file in overlay.probed.items() if name in names} if overlay else {}
        from kernlane._kernels.cuda.project import cuda_files  # Other runs need not load the parser.

        return cuda_files(self._scope.root, sorted(names.difference(overlay.refused if overlay else ())))

    def _account_for_the_build(self, gaps: Gaps) -> None:
        if not ((overlay := self._built.overlay) and (build := self._built.instrumented)):
            return
        gaps.losses += (
            f"{name}: its device code does not compile with probes, and is in no total" for name in overlay.refused
        )
        events, copies = EventLog(self._setup.folder), ProbedCopies(self._setup.copies)
        for output in filter(Path.exists, build.backend.objects(build.folder)):
            for lines in copies.lines_in(output.read_bytes()):
                events.add(Event.COMPILED, lines)
