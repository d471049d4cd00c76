"""Gathers, for each test file, the project's files that it depends on."""

import functools
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Protocol

from kernlane._impact.dependencies import ANYTHING
from kernlane._impact.graph import Facts, Graph, merged
from kernlane._impact.includes import Includes
from kernlane._impact.reads import SHARED


class NativeUse(Protocol):
    """What the processes of each owner used of the instrumented build."""

    def files(self, owner: str, symbols: Iterable[str]) -> set[Path]:
        """The sources and headers of the functions that ran, and of the `symbols` that ctypes looked up."""

    def opens_files(self, owner: str) -> bool: ...

    def lost_counts(self, pid: str) -> bool: ...


def gather(
    logs: Path, root: Path, files: Collection[str], staged: Mapping[Path, Path], native: NativeUse | None
) -> dict[str, list[str]]:
    """`files` are the project's. A test file is left out if one of its processes died with its counts unsaved."""
    graph, names = Graph(logs, staged), _Names(root, files, staged)

    def is_spoilt(owner: str) -> bool:
        return native is not None and any(map(native.lost_counts, graph.processes[owner]))

    def done_by(owner: str) -> Facts:
        facts = merged([graph.owned[owner]])
        if native:
            facts["native"] |= set(map(str, native.files(owner, facts["symbol"])))
            facts["blind"] |= {""} if native.opens_files(owner) else set()
        return facts

    # What ran beside the Python of a collecting process has no stack by which to find its holders.
    beside = {owner: done_by(owner) for owner in graph.collections.keys() - {SHARED}}
    for owner, facts in beside.items():
        facts["blind"] |= {""} if is_spoilt(owner) else set()
        if any(facts.values()):
            graph.spread(graph.collections[owner], facts)
    # Native code has static state, which any later native code may read.
    static = merged(facts for facts in beside.values() if facts["native"])
    shared = done_by(SHARED)

    dependencies = {}
    for owner in graph.owned.keys() - beside.keys() - {SHARED}:
        for test in () if is_spoilt(owner) else graph.owned[owner]["test"]:
            own = done_by(owner)
            facts = graph.inherited(test, merged([own, shared, static if own["native"] else {}]))
            if native:
                facts["native"] |= set(map(str, native.files(owner, facts["symbol"])))
            name = os.path.relpath(test, root)
            dependencies[name] = sorted({name, *names.of(facts)})
    return dependencies


class _Names:
    """Turns what was logged into the names that the map stores."""

    def __init__(self, root: Path, files: Collection[str], staged: Mapping[Path, Path]) -> None:
        self._root = root
        self._files = files
        self._staged = staged
        self._includes = Includes(root, files)
        self._forms = functools.cache(self._find_forms)

    def of(self, facts: Facts) -> set[str]:
        read = {name for path in facts["file"] | facts["module"] for name in self._forms(path)}
        found = self._includes.closure(read, facts["include"])
        found |= {name for path in facts["native"] for name in self._forms(path)}
        visible = (path for path in facts["folder"] if "/." not in path[len(str(self._root)) :])
        found |= {f"{os.path.relpath(path, self._root)}/" for path in visible}
        return found | ({ANYTHING} if facts["blind"] else set())

    def _find_forms(self, name: str) -> list[str]:
        """A link counts, and so does what it leads to."""
        path = self._root / self._staged.get(Path(name), name)
        forms = (os.path.relpath(form, self._root) for form in {str(path), os.path.realpath(path)})
        return [form for form in forms if form in self._files]
