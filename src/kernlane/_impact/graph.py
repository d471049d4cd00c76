"""What the processes of a run logged, and the graph of imports that leads from a test file to all that it inherits."""

import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from kernlane._impact.reads import COLLECTING, SHARED
from kernlane._impact.unimported import unimported_uses

Facts = dict[str, set[str]]
"""Names by kind. `reads.Reads` lists the kinds."""


def merged(parts: Iterable[Facts]) -> Facts:
    whole: Facts = defaultdict(set)
    for part in parts:
        for kind, names in part.items():
            whole[kind] |= names
    return whole


class Graph:
    """`staged` leads from the files that tests import back to the project's, so that both copies are one holder."""

    def __init__(self, logs: Path, staged: Mapping[Path, Path]) -> None:
        self._staged = staged
        self._holder = functools.cache(self._find_holder)
        self.owned: dict[str, Facts] = defaultdict(lambda: defaultdict(set))
        """What workers and child processes logged, by owner."""
        self.processes: dict[str, set[str]] = defaultdict(set)
        """The ids of those processes, by owner."""
        self._held: dict[str, Facts] = defaultdict(lambda: defaultdict(set))
        for log in logs.iterdir():
            self._read(log)
        self.collections = {owner: holder for holder, facts in self._held.items() for owner in facts["collects"]}
        """The file or folder that was being collected, by the owner of the native code and programs that ran for it."""
        loaded = {self._holder(module) for facts in self._held.values() for module in facts["module"]}
        for module, used in unimported_uses(loaded).items():
            self._held[module]["module"] |= used

    def spread(self, holder: str, facts: Facts) -> None:
        """Put `facts` down to `holder` and to each module that it reaches, since any of those may keep the effects."""
        for each in {holder, *map(self._holder, self._reach([holder])["module"])}:
            self._held[each] = merged([self._held[each], facts])

    def inherited(self, test_file: str, own: Facts) -> Facts:
        """`own`, which the workers of `test_file` logged, and all that those workers took over from collection."""
        packages = {str(folder / "__init__.py") for folder in Path(test_file).parents}
        start = [SHARED, test_file, *map(str, Path(test_file).parents), *own["module"], *own["library"]]
        return merged([own, {"module": packages}, self._reach([*start, *packages])])

    def _reach(self, start: Iterable[str]) -> Facts:
        queue = list({*map(self._holder, start)})
        found = set(queue)
        for holder in queue:
            facts = self._held[holder]
            new = {*map(self._holder, facts["module"]), *facts["library"]} - found
            found |= new
            queue += new
        return merged(self._held[holder] for holder in found)

    def _read(self, log: Path) -> None:
        owner, _, pid = log.name.partition(".")
        for line in log.read_bytes().splitlines(keepends=True):
            if not line.endswith(b"\n"):  # The process was killed as it wrote.
                continue
            kind, name, *holder = json.loads(line)
            if owner == COLLECTING:
                self._held[self._holder(*holder)][kind].add(name)
            else:
                self.owned[owner][kind].add(name)
                self.processes[owner].add(pid)

    def _find_holder(self, name: str) -> str:
        return os.path.realpath(self._staged.get(Path(name), name)) if name.startswith("/") else name
