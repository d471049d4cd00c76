"""A copy of the project, kept in step with it, in which a build may write what it likes."""

import filecmp
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from kernlane._build.sources import project_files, signature
from kernlane._config.settings import Project
from kernlane._os.files import remove, text_of, write_atomically


class Mirror:
    def __init__(self, project: Project, folder: Path) -> None:
        self._project, self._top, self._manifest = project, folder / "source", folder / "source.json"
        tops = (each for each in (project.root, *project.root.parents) if (each / ".git").exists())
        self._repository = next(tops, project.root)
        self.root = self._top / project.root.relative_to(self._repository)

    @cached_property
    def copied(self) -> dict[str, list[int] | None]:
        """The project's files that it has, each with its `signature` at the time."""
        with suppress(ValueError):  # There is none yet, or it is damaged. Then every file is compared.
            return dict(json.loads(text_of(self._manifest)))
        return {}

    def refresh(self) -> None:
        wanted = {name: signature(self._project.root / name) for name in project_files(self._project)}
        wanted = {name: stamp for name, stamp in wanted.items() if stamp}
        self.root.mkdir(parents=True, exist_ok=True)
        for name in self.copied.keys() - wanted.keys():
            remove(self.root / name)
        for name, stamp in wanted.items():
            if self.copied.get(name) != stamp or not os.path.lexists(self.root / name):
                self._copy(name)
        self._link_the_rest_of_the_repository()
        write_atomically(self._manifest, json.dumps(wanted))
        self.copied = wanted

    def products(self) -> Iterator[str]:
        """The files that builds have added, or changed."""
        for parent, folders, names in os.walk(self.root):
            folders[:] = [name for name in folders if name not in ("CMakeFiles", "__pycache__", ".git")]
            for name in (os.path.relpath(f"{parent}/{file}", self.root) for file in names):
                if name not in self.copied or not filecmp.cmp(self._project.root / name, self.root / name):
                    yield name

    def _copy(self, name: str) -> None:
        """A file that has changed gets the time of now, since make would pass over an older version put back."""
        source, copy = self._project.root / name, self.root / name
        is_new = not os.path.lexists(copy)
        if source.is_file() and not source.is_symlink() and copy.is_file() and filecmp.cmp(source, copy, shallow=False):
            shutil.copymode(source, copy)
            return
        remove(copy)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            target = source.resolve()
            inside = target.is_relative_to(self._project.root) and self._holds(target)
            copy.symlink_to(os.path.relpath(target, source.parent) if inside else target)
        elif source.is_file():
            (shutil.copy2 if is_new and not self.copied else shutil.copy)(source, copy)

    def _holds(self, target: Path) -> bool:
        name = os.path.relpath(target, self._project.root)
        return any(each == name or each.startswith(f"{name}/") for each in self._names)

    @cached_property
    def _names(self) -> list[str]:
        return project_files(self._project)

    def _link_the_rest_of_the_repository(self) -> None:
        """A project in a subfolder may compile sources from beside it."""
        for folder in self._project.root.relative_to(self._repository).parents:
            for entry in (self._repository / folder).glob("[!.]*"):
                if not os.path.lexists(link := self._top / folder / entry.name):
                    link.symlink_to(entry)
