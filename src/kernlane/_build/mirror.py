"""A copy of the project, kept in step with it, in which a build may write what it likes."""

import filecmp
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from kernlane._build.sources import files_for_a_build, repository_of, signature
from kernlane._config.settings import Project
from kernlane._os.files import remove, text_of, write_atomically


class Mirror:
    def __init__(self, project: Project, folder: Path) -> None:
        self._project, self._top, self._manifest = project, folder / "source", folder / "source.json"
        self.root = self._top / project.root.relative_to(repository_of(project))

    @cached_property
    def copied(self) -> dict[str, list[int] | None]:
        """The project's files that it has, each with its `signature` at the time."""
        with suppress(ValueError):  # There is none yet, or it is damaged. Then every file is compared.
            return dict(json.loads(text_of(self._manifest)))
        return {}

    def refresh(self) -> list[str]:
        """Returns the files that had been copied before, and have changed."""
        wanted = {name: signature(self._project.root / name) for name in files_for_a_build(self._project)}
        wanted = {name: stamp for name, stamp in wanted.items() if stamp}
        self.root.mkdir(parents=True, exist_ok=True)
        for name in self.copied.keys() - wanted.keys():
            remove(self.root / name)
        due = (
            name for name in wanted if self.copied.get(name) != wanted[name] or not os.path.lexists(self.root / name)
        )
        changed = [name for name in due if self._copy(name, wanted) and name in self.copied]
        write_atomically(self._manifest, json.dumps(wanted))
        self.copied = wanted
        return changed

    def products(self) -> Iterator[str]:
        """The files that builds have added, or changed, by their path from `root`."""
        for parent, folders, names in os.walk(self._top):
            folders[:] = [name for name in folders if name not in ("CMakeFiles", "__pycache__", ".git")]
            for name in (os.path.relpath(f"{parent}/{file}", self.root) for file in names):
                if name not in self.copied or not filecmp.cmp(self._project.root / name, self.root / name):
                    yield name

    def _copy(self, name: str, names: Iterable[str]) -> bool:
        """Whether it differed. It then gets the time of now, since make would pass over an older version put back."""
        source, copy = self._project.root / name, self.root / name
        is_new = not os.path.lexists(copy)
        if source.is_file() and not source.is_symlink() and copy.is_file() and filecmp.cmp(source, copy, shallow=False):
            shutil.copymode(source, copy)
            return False
        remove(copy)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            target = source.resolve()
            folder = f"{os.path.relpath(target, self._project.root)}/"
            inside = any(f"{each}/".startswith(folder) for each in names)
            copy.symlink_to(os.path.relpath(target, source.parent) if inside else target)
        elif source.is_file():
            (shutil.copy2 if is_new and not self.copied else shutil.copy)(source, copy)
        return True
