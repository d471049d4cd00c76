"""Has a run's processes follow the project's kernels, and afterwards says how far each got."""

import importlib.metadata
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kernlane._build.backends import backend_for
from kernlane._commands.build import Built
from kernlane._coverage.device_code import add_device_code
from kernlane._coverage.gaps import Gaps
from kernlane._coverage.lines import Covered, FileCoverage, mark_kernels
from kernlane._coverage.scope import Scope
from kernlane._jits.libraries import JITS
from kernlane._kernels import boot
from kernlane._kernels.cuda.copies import write_copies
from kernlane._kernels.session import Session, Setup
from kernlane._kernels.sightings import Sightings
from kernlane._kernels.summary import require_kernels, summarise
from kernlane._model.kernels import Kernel, KernelSummary, joined
from kernlane._plan import Plan
from kernlane._state.kernels_file import write_kernels

if TYPE_CHECKING:
    from kernlane._kernels.cuda.source import CudaFile


class KernelStep:
    def __init__(self, plan: Plan, scope: Scope, built: Built, base: list[Kernel] | None) -> None:
        self._plan, self._scope, self._built, self._base = plan, scope, built, base
        self._kernels: list[Kernel] = []
        self._staged = built.stage.sources if built.stage else {}
        (folder := plan.scratch / "kernels").mkdir()
        own = {entry.name: entry.value for entry in importlib.metadata.entry_points(group="kernlane.coverage")}
        own |= plan.project.settings.coverage.adapters
        roots = [scope.root, *([Path(os.path.commonpath(self._staged))] if self._staged else ())]
        self._setup = Setup(
            {jit.module: jit.coverage_adapter for jit in JITS if jit.coverage_adapter} | own,
            str(folder),
            list(map(str, roots)),
            self._probed_cache(folder),
            str(built.instrumented.hub) if built.overlay and built.instrumented else None,
        )
        self._cuda = self._cuda_files(for_a_jit=bool(own))
        if self._cuda:
            write_copies(self._setup.copies, scope.root.resolve(), self._cuda)
        self._unprobed = self._unprobed_cuda_files()
        self._setup.names.write(scope.root.resolve(), self._unprobed)

    def environment(self) -> dict[str, str]:
        """A project's own cache would hide kernels from the gate. Triton's and TileLang's don't."""
        own_caches = self._plan.project.settings.coverage.jit_caches if self._plan.request.require_kernels else ()
        return {boot.VARIABLE: self._setup.describe()} | {name: f"{self._setup.folder}/{name}" for name in own_caches}

    def report(self, files: Covered, gaps: Gaps, out: Path) -> KernelSummary:
        """Also takes the kernels' lines in `files` out of the host's, and adds what was lost to `gaps`."""
        self._kernels = self._gather(files, gaps)
        write_kernels(out, self._kernels)
        return summarise(self._kernels, self._base)

    def require(self) -> None:
        """After `report`."""
        exceptions, request = self._plan.project.settings.compile.unreached, self._plan.request
        require_kernels(self._kernels, exceptions, is_the_whole_scope=not request.coverage_sources)

    def _gather(self, files: Covered, gaps: Gaps) -> list[Kernel]:
        self._account_for_the_build(gaps)
        seen, scope = Sightings(Path(self._setup.folder), self._staged), self._scope
        gaps.losses += seen.losses
        kernels = add_device_code(files, gaps, self._cuda, seen, scope.root)
        for name, path in scope.python_files().items():
            traced = {line for line, count in files.get(name, FileCoverage()).lines.items() if count}
            kernels += seen.in_python(name, path, traced)
        mark_kernels(files, kernels)
        for name, file in self._unprobed.items():
            kernels += seen.in_cuda(name, scope.root / name, file)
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

    def _unprobed_cuda_files(self) -> dict[str, "CudaFile"]:
        """Their kernels are in no coverage, and are listed for the sake of the gate and of their resources."""
        names = [name for name in self._scope.native_files.values() if name not in self._cuda]
        request = self._plan.request
        if not (request.require_kernels or request.compile_only) or not any(name.endswith(".cu") for name in names):
            return {}
        from kernlane._kernels.cuda.project import cuda_files

        return cuda_files(self._scope.root, names)

    def _account_for_the_build(self, gaps: Gaps) -> None:
        refused = self._built.overlay.refused if self._built.overlay else ()
        gaps.losses += (f"{name}: its device code does not compile with probes, and is in no total" for name in refused)
        if not ((stage := self._built.stage) and (self._cuda or self._unprobed)):
            return
        session, backend = Session(replace(self._setup, hub=None)), backend_for(self._plan.project)
        for output in filter(Path.exists, backend.objects(stage.build_folder) if backend else ()):
            if b"nv_fatbin" in (binary := output.read_bytes()):
                session.compiled(*session.copies.lines_in(binary))
                session.built_cuda(binary)
