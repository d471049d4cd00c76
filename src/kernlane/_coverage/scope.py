"""Which of a project's files the report is about."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from kernlane._config.settings import Project
from kernlane._model.errors import UsageError
from kernlane._util.text import suggest

_TESTS = ("test_*.py", "*_test.py", "conftest.py")
_NOT_THE_PRODUCT = {
    *("noxfile.py", "setup.py", "tasks.py", "build", "dist", "docs", "test", "tests", "testing"),
    *("3rdparty", "extern", "external", "third_party", "thirdparty", "vendor"),
}


@dataclass(frozen=True)
class Scope:
    root: Path
    sources: tuple[Path, ...]
    omit: tuple[str, ...]
    examples: frozenset[Path] = frozenset()
    """These are measured even if they are named like tests."""

    def name_of(self, path: Path) -> str | None:
        """The path that the report gives a file, or ``None`` if it is left out."""
        path = Path(os.path.normpath(path))
        source = next((source for source in self.sources if path.is_relative_to(source)), None)
        is_test = any(fnmatchcase(path.name, pattern) for pattern in _TESTS) and path not in self.examples
        if source is None or not path.is_file() or is_test:
            return None
        if any(self._is_foreign(step, source) for step in (path, *path.parents) if source in step.parents):
            return None
        name = str(path.relative_to(self.root))
        return None if any(fnmatchcase(name, pattern) for pattern in self.omit) else name

    def python_files(self) -> Iterator[Path]:
        """Those that no test imports too."""
        for source in self.sources:
            if source.suffix == ".py":
                yield source
            for parent, folders, names in os.walk(source):
                folders[:] = [name for name in folders if not self._is_foreign(Path(parent, name), source)]
                yield from (Path(parent, name) for name in names if name.endswith(".py"))

    def _is_foreign(self, path: Path, source: Path) -> bool:
        """Hidden folders, environments, build folders and submodules, and by default the usual non-product names."""
        if path.name.startswith(".") or (source == self.root == path.parent and path.name in _NOT_THE_PRODUCT):
            return True
        return any((path / sign).exists() for sign in ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", ".git"))


def coverage_scope(project: Project, flag: Sequence[str], examples: Iterable[Path]) -> Scope:
    place = "--coverage-sources" if flag else "tool.kernlane.coverage.sources"
    sources = []
    for name in flag or project.settings.coverage.sources or (".",):
        source = Path(os.path.normpath(project.root / name))
        if not source.is_relative_to(project.root):
            raise UsageError(f"{place}: {name!r} is outside {project.root}. Name a path inside the project.")
        if not source.exists():
            beside = (os.path.relpath(entry, project.root) for entry in source.parent.glob("[!.]*"))
            raise UsageError(f"{place}: {name!r} does not exist in {project.root}. {suggest(name, beside)}")
        sources.append(source)
    return Scope(project.root, tuple(sources), project.settings.coverage.omit, frozenset(examples))
