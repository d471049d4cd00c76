"""What sets the two revisions apart: where each takes its tests, its imports and its compiled kernels from."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernlane._config.settings import Project
from kernlane._coverage.measurement import jit_caches_in
from kernlane._model.errors import BuildError
from kernlane._os.files import remove
from kernlane._util.installed import is_installed


@dataclass(frozen=True)
class Side:
    name: str
    project: Project
    tree: Path
    """The top of this side's files. The project may be in a folder of it."""
    working_tree: Path
    """The top of the repository that the user works in. For the current side, that is its own."""
    content: str
    """It differs wherever the files do."""

    def own(self, path: str | Path) -> Path:
        """This side's counterpart of a path in the working tree. Any other path stays as it is."""
        path = Path(path).resolve()
        return self.tree / path.relative_to(self.working_tree) if self._is_source(path) else path

    def own_argument(self, argument: str) -> str:
        """One of pytest's, which may be an absolute path, or give one after ``=``."""
        found = re.fullmatch(r"(-[^/]*=)?(/.*?)(::.*)?", argument)
        if not found or not self._is_a_copy:
            return argument
        return f"{found[1] or ''}{self.own(found[2])}{found[3] or ''}"

    def common_id(self, test: str) -> str:
        """As the working tree would have it: a parameter may be the path of a file."""
        return test.replace(str(self.tree), str(self.working_tree))

    def paths(self, arguments: Sequence[str]) -> list[str]:
        """The base gets whole files, since pytest would refuse the id of a test that it lacks."""
        if not self._is_a_copy:
            return list(arguments)
        files = dict.fromkeys(self.own(argument.partition("::")[0]) for argument in arguments)
        return [str(file) for file in files if file.exists()]

    @property
    def folder(self) -> Path:
        return folder if (folder := self.own(Path.cwd())).is_dir() else self.project.root

    def claim_caches(self, home: Path) -> Path:
        """A JIT's cache is keyed by the kernel, and would hide a change to the JIT. So each content has its own."""
        caches = home / self.name / hashlib.sha256(self.content.encode()).hexdigest()[:12]
        for stale in set(caches.parent.glob("*")) - {caches}:
            remove(stale)
        return caches

    def environment(self, inherited: Mapping[str, str], caches: Path) -> dict[str, str]:
        env = {name: value for name, value in inherited.items() if not name.startswith("PYTEST_XDIST_")}
        env |= jit_caches_in(caches, self.project.settings.coverage)
        env["PWD"] = str(self.folder)
        ours, *others = env["PYTHONPATH"].split(os.pathsep)
        return {**env, "PYTHONPATH": os.pathsep.join([ours, *(str(self.own(entry)) for entry in others)])}

    def check_origins(self, loaded: Iterable[str]) -> None:
        """Refuse a base that ran the working tree's code, which would make any change look harmless."""
        for file in sorted(loaded) if self._is_a_copy else ():
            if self._is_source(Path(file)):
                raise BuildError(
                    f"the base loaded {file} from the working tree, so it would be compared with itself. Uninstall "
                    "the editable copy, have Kernlane build the project (tool.kernlane.build), or find the file "
                    "relative to the test's own."
                )

    @property
    def _is_a_copy(self) -> bool:
        return self.tree != self.working_tree

    def _is_source(self, path: Path) -> bool:
        """As opposed to what an environment, a cache or Kernlane keeps inside the working tree.

        Outside the project only what this side has too counts, since the repository may be a whole home folder.
        """
        if not path.is_relative_to(self.working_tree):
            return False
        inside = path.relative_to(self.working_tree)
        if not ((own := self.tree / inside).is_relative_to(self.project.root) or own.exists()):
            return False
        folders = (self.working_tree / folder for folder in (inside, *inside.parents[:-1]) if folder.parts)
        return not any(folder.name == ".kernlane" or _is_an_environment(folder) for folder in folders)


def _is_an_environment(folder: Path) -> bool:
    return is_installed(folder.name) or any((folder / sign).exists() for sign in ("pyvenv.cfg", "conda-meta"))
