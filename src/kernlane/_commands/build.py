"""``kernlane build``, and the build step of a run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from kernlane._build.backends import backend_for
from kernlane._build.backends.backend import Backend, Flavour
from kernlane._build.builder import staged, was_built
from kernlane._build.sources import native_sources
from kernlane._build.stage import Stage
from kernlane._config.settings import Project
from kernlane._coverage import instrument
from kernlane._coverage.instrument import InstrumentedBuild
from kernlane._coverage.scope import coverage_scope
from kernlane._model.errors import ExitCode, UsageError
from kernlane._model.sanitizers import of_the_host, tool_in
from kernlane._os.log import log
from kernlane._os.signals import Interruptions
from kernlane._sanitize.host import sanitized
from kernlane._sanitize.tool import with_lines
from kernlane._util.text import say

if TYPE_CHECKING:
    from kernlane._kernels.cuda.overlay import Overlay


@dataclass(frozen=True)
class Built:
    stage: Stage | None = None
    instrumented: InstrumentedBuild | None = None
    overlay: "Overlay | None" = None

    @property
    def libraries(self) -> tuple[str, ...]:
        return tuple(self.stage.layout.libraries if self.stage else ())


def build(project: Project, *, coverage: bool) -> int:
    if not backend_for(project):
        raise UsageError(
            f"there is nothing to build: {project.root} has no CMakeLists.txt, and declares no extension. "
            "If it has native code, set tool.kernlane.build.source or tool.kernlane.build.command."
        )
    project.create_state()
    with (
        Interruptions().watching() as interruptions,
        interruptions.allowed(),
        building(project, coverage=coverage) as built,
    ):
        assert built.stage
        say(f"built {', '.join(built.stage.layout.libraries) or 'no library that Python loads'} in {built.stage.site}")
    return ExitCode.OK


@contextmanager
def building(
    project: Project, *, coverage: bool, sanitize: Sequence[str] = (), rebuild: bool = True
) -> Iterator[Built]:
    """Hold the project's build inside the block. Without `rebuild`, that is the last one, if there was one."""
    flavour = sanitized(Flavour("coverage" if coverage else "plain"), checks := of_the_host(sanitize))
    if rebuild and tool_in(sanitize):
        flavour = with_lines(flavour)
    name, backend = flavour.name, backend_for(project)
    if checks and not (backend and (rebuild or was_built(project, name))):
        remedy = "Drop --no-build." if backend else "If the project has native code, set tool.kernlane.build."
        raise UsageError(
            f"--sanitize {checks[0]} checks the code that Kernlane builds, and there is no such build. {remedy}"
        )
    if not rebuild and backend and was_built(project, name):
        say(f"--no-build: the tests import the last {name} build, with today's Python files")
    elif not rebuild:
        say(f"--no-build: there is no earlier {name} build, so the tests import whatever is installed")
        log.info("build: none, since --no-build finds no earlier %s build", name)
        backend = None
    elif not backend:
        log.info("build: none, since %s has no build system", project.root)
        if project.settings.build.backend == "auto" and (native := native_sources(project)):
            say(f'nothing builds {native[0]}. Set tool.kernlane.build, or if a JIT compiles it, backend = "none" there')
    if not backend:
        yield Built()
    elif not coverage:
        with staged(backend, flavour, rebuild=rebuild) as stage:
            yield Built(stage)
    else:
        with ExitStack() as holding:
            yield _build_for_coverage(backend, flavour, holding, rebuild=rebuild)


def _build_for_coverage(backend: Backend, base: Flavour, holding: ExitStack, *, rebuild: bool) -> Built:
    instruments = instrument.prepare_instruments(backend.project.state / "build")
    plain = replace(
        base,
        compile_flags=(*base.compile_flags, *instrument.COMPILE_FLAGS),
        link_flags=(*base.link_flags, *instruments.link_flags),
    )

    def build_as(flavour: Flavour) -> Stage:
        return holding.enter_context(staged(backend, flavour, rebuild=rebuild, records=instrument.records))

    overlay = _overlay_for(backend.project)
    stage = overlay.build(plain, build_as) if overlay else build_as(plain)
    made = InstrumentedBuild(backend, stage.build_folder, stage.records, stage.compiler, instruments.hub, stage.made_at)
    return Built(stage, made, overlay)


def _overlay_for(project: Project) -> "Overlay | None":
    names = coverage_scope(project, (), ()).native_files.values() if project.settings.coverage.probes else ()
    if not any(name.endswith((".cu", ".cuh")) for name in names):
        return None
    from kernlane._kernels.cuda.overlay import Overlay  # Other builds need not load the parser.
    from kernlane._kernels.cuda.project import cuda_files

    return Overlay(project, files) if (files := cuda_files(project.root, names)) else None
