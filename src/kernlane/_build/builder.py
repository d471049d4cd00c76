"""From a project to a stage, safely beside other runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kernlane._build.backends import backend_for
from kernlane._build.backends.backend import Backend, Flavour
from kernlane._build.layout import plan_layout
from kernlane._build.stage import Stage, make_stage
from kernlane._config.settings import Project
from kernlane._model.errors import BuildError
from kernlane._os.files import locked, remove, remove_unused
from kernlane._os.log import log
from kernlane._util.text import say


def is_buildable(project: Project) -> bool:
    return backend_for(project) is not None


def was_built(project: Project, flavour: str) -> bool:
    return (project.state / "build" / flavour / "installed").is_dir()


@contextmanager
def staged(
    backend: Backend,
    flavour: Flavour,
    *,
    rebuild: bool = True,
    records: Callable[[Backend, Path], list[Path]] | None = None,
) -> Iterator[Stage]:
    """Build, and hold the result inside the block. `records` picks the build folder's files to keep with it."""
    project = backend.project
    home = project.state / "build" / flavour.name
    build_folder, installed, stages = home / backend.folder_name, home / "installed", home / "stages"
    if rebuild:
        _check_required_paths(project)
    stages.mkdir(parents=True, exist_ok=True)
    with ExitStack() as holding:
        with locked(home, waiting=f"waiting for another run's build in {home}"):
            if rebuild:
                say(f"building in {build_folder.relative_to(project.root)}")
                _refresh(backend, flavour, build_folder, installed)
            layout = plan_layout(backend, installed, build_folder)
            kept = records(backend, build_folder) if records else []
            stage = make_stage(project.root, layout, build_folder, backend.compiler(build_folder), kept, stages)
            holding.enter_context(locked(stage.folder, shared=True))
            remove_unused(stages)
        log.info(
            "build: %s is %s, and has the libraries: %s",
            build_folder,
            "up to date" if rebuild else "taken as it is, for --no-build",
            ", ".join(layout.libraries) or "none",
        )
        yield stage


def _refresh(backend: Backend, flavour: Flavour, build_folder: Path, installed: Path) -> None:
    """Install into an empty folder, so that a file which the project no longer installs is gone."""
    draft = installed.with_name("installing")
    remove(draft)
    draft.mkdir()
    latest = backend.project.state / "build" / "latest"
    if latest.exists() and latest.read_text() != flavour.name:
        backend.remove_outside_outputs(build_folder)
    latest.write_text(flavour.name)
    backend.build(flavour, build_folder, draft)
    remove(installed)
    draft.rename(installed)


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
