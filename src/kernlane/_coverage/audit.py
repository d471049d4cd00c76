"""Accounts for every native file in scope: its lines are in the report, it has none, or it is a gap."""

import filecmp
import functools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from kernlane._build.packages import BESIDE_A_PACKAGE
from kernlane._build.sources import NATIVE, OTHER_LANGUAGES, repository_of
from kernlane._coverage.gaps import never_compiled
from kernlane._coverage.instrument import InstrumentedBuild
from kernlane._coverage.scope import Scope
from kernlane._util.installed import PACKAGE_FOLDERS

# A notes file has each name after its length, whose last byte is zero.
_FILE_NAME = re.compile(rb"\0([^\0]+(?:%s))(?=\0)" % b"|".join(re.escape(each.encode()) for each in NATIVE))


@functools.cache
def _files_in(note: Path) -> frozenset[Path]:
    return frozenset(Path(os.fsdecode(name)) for name in set(_FILE_NAME.findall(note.read_bytes())))


class Audit:
    def __init__(self, build: InstrumentedBuild, scope: Scope) -> None:
        self._build, self._scope = build, scope
        self._base_names = {path.name for path in scope.native_files}
        self.name_of = functools.cache(self._name_of)

    def _name_of(self, compiled: str | Path) -> str | None:
        """The report's name for a file that a compiler has read."""
        path = self._build.backend.original(self._build.folder, Path(os.path.normpath(self._scope.root / compiled)))
        name = self._scope.native_files.get(path.resolve())
        return name or (None if path.name.endswith(NATIVE) else self._scope.name_of(path))

    def concerns(self, note: Path) -> bool:
        """Whether the object has code of any file in scope. Reading a vendored library's would take long."""
        return any(self.name_of(path) or path.name in self._base_names for path in _files_in(note))

    def unmeasured(self, reported: Collection[str]) -> dict[str, str]:
        """`reported` are the files that gcov has given lines of."""
        backend, folder = self._build.backend, self._build.folder
        names = set(self._scope.native_files.values())
        read = {name for inputs in backend.object_inputs(folder).values() for name in map(self.name_of, inputs)}
        notes = {
            name: self._build.records / output.relative_to(folder).with_suffix(".gcno")
            for output, source in backend.objects(folder).items()
            if (name := self.name_of(source)) and output.is_relative_to(folder) and output.exists()
        }
        absent = {name for name in names if name not in reported}
        foreign = {name for name in absent if Path(name).suffix in OTHER_LANGUAGES}
        return {
            **never_compiled((absent - read - notes.keys()) | foreign, has_a_build=True),
            **dict(self._lost_by_gcov(absent & (read | notes.keys()), notes)),
            **dict.fromkeys(self._beside_the_project(), "it is outside the project's root"),
            **dict(self._not_as_compiled(names.intersection(reported))),
        }

    def _beside_the_project(self) -> Iterator[str]:
        """What a project in a subfolder compiles from the rest of its repository."""
        backend, scope = self._build.backend, self._scope
        if not scope.is_the_default or (top := repository_of(backend.project)) == scope.root:
            return
        for source in backend.objects(self._build.folder).values():
            name = os.path.relpath(source, scope.root)
            is_ours = source.is_relative_to(top) and {*BESIDE_A_PACKAGE, *PACKAGE_FOLDERS}.isdisjoint(Path(name).parts)
            if name.startswith("../") and is_ours and not scope.is_omitted(name):
                yield name

    def _lost_by_gcov(self, names: set[str], notes: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
        """A file with no function, such as a table or a header of declarations, rightly has no lines.

        So has one with only a class's implicit functions, which the notes have and gcov leaves out.
        """
        for name in names & notes.keys():
            if not notes[name].exists():
                yield name, "the project's own flags or compiler kept it from being instrumented"
        for path in set().union(*map(_files_in, self._build.records.rglob("*.gcno"))) if names else ():
            if not (path.is_absolute() and path.exists()):
                reason = "the build gives it another path, under which gcov does not find it"
                yield from ((name, reason) for name in names if Path(name).name == path.name)

    def _not_as_compiled(self, names: set[str]) -> Iterator[tuple[str, str]]:
        """The counts are then of other lines than those that the report shows."""
        copy = self._build.backend.copy_of_the_project(self._build.folder)
        for name in names:
            path = self._scope.root / name
            if copy and (copy / name).is_file():
                is_changed = not filecmp.cmp(path, copy / name)
            else:
                is_changed = path.stat().st_mtime > self._build.made_at
            if is_changed:
                yield name, "it is not as it was compiled, so its counts are of other lines"
