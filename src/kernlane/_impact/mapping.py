"""Gathers, for each test file, the project's files that its processes depended on."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from kernlane._coverage.native import NativeCoverage
from kernlane._impact.dependencies import ANYTHING
from kernlane._impact.includes import Includes
from kernlane._impact.objects import Objects
from kernlane._impact.reads import SHARED


def gather(
    folder: Path, root: Path, files: Collection[str], staged: Mapping[Path, Path], native: NativeCoverage | None
) -> dict[str, list[str]]:
    """`files` are the project's. A test file is left out if one of its processes died with its counts unsaved."""
    logged: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    spoilt = set()
    for log in (folder / "reads").iterdir():
        owner, _, pid = log.name.partition(".")
        for kind, path in (json.loads(line) for line in log.read_bytes().splitlines(True) if line.endswith(b"\n")):
            logged[owner][kind].add(path)
        if native and (folder / "unsaved" / pid).exists():
            spoilt.add(owner)
    objects, includes = Objects(native.build) if native else None, Includes(root, files)

    def dependencies(owner: str) -> set[str]:
        read = {name for path in map(Path, logged[owner]["file"]) for name in names(staged.get(path, path))}
        executed = native.executed[owner] if native else {}
        ran = objects.files(executed, logged[owner]["symbol"]) if objects else ()
        found = includes.closure(read, logged[owner]["include"]) | {name for path in ran for name in names(path)}
        found |= {
            f"{os.path.relpath(path, root)}/" for path in logged[owner]["folder"] if "/." not in path[len(str(root)) :]
        }
        return found | ({ANYTHING} if logged[owner]["blind"] or (objects and objects.opens_files(executed)) else set())

    def names(path: Path) -> list[str]:
        """A link counts, and so does what it leads to."""
        return [
            name
            for form in {path, root / os.path.realpath(path)}
            if (name := os.path.relpath(root / form, root)) in files
        ]

    shared = dependencies(SHARED)
    return {
        name: sorted({name, *shared, *dependencies(owner)})
        for owner in logged.keys() - spoilt - {SHARED}
        for test in logged[owner]["test"]
        for name in [os.path.relpath(test, root)]
    }
