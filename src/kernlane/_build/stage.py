"""A stage is an unchanging copy of one build, from which tests import while other runs are free to rebuild.

Its ``tree`` mirrors the project, so a package finds both its built files and its neighbours from ``__file__``.
"""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kernlane._build.layout import Layout
from kernlane._os.files import remove
from kernlane._os.log import log_once

_FROM_THE_LIBRARY = re.compile(rb"\$\{?ORIGIN\}?/+([^:\0]+)")


@dataclass(frozen=True)
class Stage:
    folder: Path
    layout: Layout
    build_folder: Path
    compiler: str
    made_at: float
    """When the build ended, by the file system's clock."""

    @property
    def site(self) -> Path:
        """The import root."""
        return self.folder / "tree" / self.layout.home

    @property
    def records(self) -> Path:
        """Copies of those files of the build folder that belong with these binaries, such as gcov's notes."""
        return self.folder / "records"

    @property
    def names(self) -> list[str]:
        return self.layout.names

    @property
    def sources(self) -> dict[Path, Path]:
        """The project's file behind each staged one that is not a product of the build."""
        return {self.site / path: source for path, source in self.layout.sources.items()}


def make_stage(
    root: Path, layout: Layout, build_folder: Path, compiler: str, made_at: float, records: list[Path], parent: Path
) -> Stage:
    """Find or create the stage with this content under `parent`. The caller holds the build lock."""
    kept = {record.relative_to(build_folder): record for record in records}
    neighbours = _neighbours(root, layout)
    stage = Stage(parent / _fingerprint(layout, kept, neighbours), layout, build_folder, compiler, made_at)
    if not stage.folder.exists():
        draft = replace(stage, folder=parent / "draft")
        remove(draft.folder)
        draft.site.mkdir(parents=True)
        for path, file in layout.built.items():
            shutil.copy2(file, _prepared(draft.site / path), follow_symlinks=not _is_alias(file))
        for path, file in layout.beside.items():
            shutil.copy2(file, _prepared(draft.folder / "tree" / path), follow_symlinks=not _is_alias(file))
        for path, file in layout.sources.items():
            _link(file, _prepared(draft.site / path))
        for path, file in kept.items():
            shutil.copy2(file, _prepared(draft.records / path))
        for path in neighbours:
            if not os.path.lexists(link := draft.folder / "tree" / path):
                link.symlink_to(root / path)
        _link_installed_siblings(draft)
        draft.folder.rename(stage.folder)
    return stage


def _neighbours(root: Path, layout: Layout) -> list[Path]:
    folders = {layout.home, *layout.home.parents, *(folder for path in layout.beside for folder in path.parents)}
    entries = (entry for folder in folders if (root / folder).is_dir() for entry in (root / folder).iterdir())
    return sorted(entry.relative_to(root) for entry in entries if not entry.name.startswith((".", "__pycache__")))


def _fingerprint(layout: Layout, records: Mapping[Path, Path], neighbours: list[Path]) -> str:
    digest = hashlib.sha256(ascii([layout.home, neighbours]).encode())
    for path, file in (
        item for part in (layout.built, layout.beside, layout.sources, records) for item in sorted(part.items())
    ):
        status = file.stat()
        digest.update(ascii([path, file, status.st_ino, status.st_mtime_ns, status.st_size]).encode())
    return digest.hexdigest()[:12]


def _link_installed_siblings(stage: Stage) -> None:
    """A library made for a wheel finds those of other packages by a path such as ``$ORIGIN/../torch/lib``."""
    for path, file in stage.layout.built.items():
        for folder in _FROM_THE_LIBRARY.findall(file.read_bytes()) if ".so" in path.suffixes else ():
            top = os.path.normpath(path.parent / os.fsdecode(folder)).partition("/")[0]
            installed = next((each for entry in filter(None, sys.path) if (each := Path(entry, top)).is_dir()), None)
            if installed and not os.path.lexists(stage.site / top):
                (stage.site / top).symlink_to(installed.absolute())


def _is_alias(file: Path) -> bool:
    """Whether it is a link such as ``libx.so -> libx.so.1``. A second copy would be loaded as a second library."""
    return file.is_symlink() and len(file.readlink().parts) == 1


def _link(source: Path, copy: Path) -> None:
    """A hard link, so that pytest sees a test inside a package and its staged self as the same file."""
    try:
        os.link(source.resolve(), copy)
    except OSError as error:  # Another file system, or one without hard links.
        log_once(f"the build's files are copied, since they can't be linked: {error.strerror}")
        shutil.copy2(source, copy)


def _prepared(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
