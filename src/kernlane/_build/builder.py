"""From a project to a stage, safely beside other runs."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kernlane._build.backends.backend import Backend, Flavour
from kernlane._build.freshness import Receipt, fingerprint, read_receipt
from kernlane._build.layout import plain_copies, plan_layout
from kernlane._build.log import BuildLog
from kernlane._build.sources import empty_submodules, files_for_a_build, project_files
from kernlane._build.stage import Stage, make_stage
from kernlane._config import variants
from kernlane._config.settings import Project
from kernlane._model.errors import BuildError
from kernlane._os.files import locked, remove, remove_unused
from kernlane._os.log import log
from kernlane._util.text import format_duration, say


def was_built(project: Project, flavour: str) -> bool:
    return (_home(project, flavour) / "installed").is_dir()


@contextmanager
def staged(
    backend: Backend,
    flavour: Flavour,
    *,
    rebuild: bool = True,
    records: Callable[[Backend, Path], list[Path]] | None = None,
) -> Iterator[Stage]:
    """Build, and hold the result inside the block. `records` picks the build folder's files to keep with it."""
    build = _Build(backend, flavour)
    if rebuild:
        _check_required_paths(backend.project)
    (stages := build.home / "stages").mkdir(parents=True, exist_ok=True)
    with ExitStack() as holding:
        with locked(build.home, waiting=f"waiting for another run's build in {build.home}"):
            receipt = build.refresh() if rebuild else build.last()
            layout = plan_layout(backend, build.installed, build.folder, receipt.copies)
            kept = records(backend, build.folder) if records else []
            compiler, made_at = backend.compiler(build.folder), build.installed.stat().st_mtime
            stage = make_stage(backend.project.root, layout, build.folder, compiler, made_at, kept, stages)
            holding.enter_context(locked(stage.folder, shared=True))
            remove_unused(stages)
        log.info(
            "build: %s is %s, and has the libraries: %s",
            build.folder,
            "up to date" if rebuild else "taken as it is, for --no-build",
            ", ".join(layout.libraries) or "none",
        )
        yield stage


def _home(project: Project, flavour: str) -> Path:
    """Lanes that differ in their Python, their requirements or their variables would undo each other's builds."""
    return project.state / "build" / "-".join(filter(None, [flavour, os.environ.get(variants.VARIABLE)]))


class _Build:
    """One flavour's folder. The caller holds its lock."""

    def __init__(self, backend: Backend, flavour: Flavour) -> None:
        self._backend, self._flavour, self._project = backend, flavour, backend.project
        self.home = _home(backend.project, flavour.name)
        self.folder, self.installed = self.home / backend.folder_name, self.home / "installed"
        self._receipt = self.home / "receipt.json"

    def last(self) -> Receipt:
        """A build that release 0.1.0 made has no receipt."""
        files = project_files(self._project)
        return read_receipt(self._receipt) or Receipt("", plain_copies(self._project, self.installed, files))

    def refresh(self) -> Receipt:
        files = files_for_a_build(self._project)
        wanted, receipt = fingerprint(self._project, self._flavour, files), read_receipt(self._receipt)
        self._take_turn()
        is_the_same = receipt and receipt.fingerprint == wanted and self.installed.is_dir()
        if receipt and is_the_same and self._backend.is_current(self.folder):
            say(f"the {self._flavour.name} build is up to date")
            return receipt
        if receipt:
            Receipt("", receipt.copies).write(self._receipt)  # A failed build may leave its folder in any state.
        say(f"building with {self._backend.describe()} in {os.path.relpath(self.folder)}")
        seconds = self._install()
        (receipt := Receipt(wanted, plain_copies(self._project, self.installed, files))).write(self._receipt)
        say(f"the build took {format_duration(max(1, seconds))}")
        return receipt

    def _take_turn(self) -> None:
        latest = self.home.with_name("latest")
        if latest.exists() and latest.read_text() == self.home.name:
            return
        if latest.exists():
            self._backend.remove_outside_outputs(self.folder)
        latest.write_text(self.home.name)

    def _install(self) -> float:
        """Into an empty folder, so that a file which the project no longer installs is gone."""
        remove(draft := self.installed.with_name("installing"))
        draft.mkdir()
        build_log = BuildLog(self.home / "build.log")
        try:
            self._backend.build(self._flavour, self.folder, draft, build_log)
        except BuildError as error:
            raise BuildError("\n".join([str(error), *self._likely_causes(str(error))])) from error
        remove(self.installed)
        draft.rename(self.installed).touch()
        return build_log.seconds

    def _likely_causes(self, error: str) -> Iterator[str]:
        if "No such file" in error and self._backend.copy_of_the_project(self.folder):
            yield (
                "The build runs in a copy that lacks what git ignores. "
                "If it needs such a file, name that in tool.kernlane.build.required_paths."
            )
        if empty := empty_submodules(self._project.root):
            yield f"These submodules are empty: {', '.join(empty)}. Run `git submodule update --init --recursive`."
        if missing := self._backend.missing_requirements():
            yield f"Of build-system.requires, this Python lacks: {', '.join(missing)}."
            lanes = self._project.root / ".nox" / variants.SHARED_ENVIRONMENT
            if (activate := lanes / "bin/activate").exists() and not lanes.samefile(sys.prefix):
                yield f"To use the lanes' environment, run: source {shlex.quote(os.path.relpath(activate))}"


def _check_required_paths(project: Project) -> None:
    missing = [name for name in project.settings.build.required_paths if not _has_content(project.root / name)]
    if missing:
        raise BuildError(
            "tool.kernlane.build.required_paths names paths that are missing or empty:\n"
            + "".join(f"  {name}\n" for name in missing)
            + "If they are submodules, run `git submodule update --init --recursive`."
        )


def _has_content(path: Path) -> bool:
    """An uninitialised submodule is an empty folder."""
    return any(path.iterdir()) if path.is_dir() else path.exists()
