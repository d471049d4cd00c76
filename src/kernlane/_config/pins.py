"""Lets a lane's requirements win over the project's general ones.

Only what the project itself states gives way. What one package needs of another is for the installer to enforce.
"""

import importlib.metadata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kernlane._config.pip_arguments import (
    FIND_LINKS,
    INCLUDES,
    REQUIREMENTS,
    Item,
    included_file,
    items_in,
    items_of,
    walk,
)


@dataclass
class Combined:
    arguments: list[str] = field(default_factory=list)
    files: dict[Path, str] = field(default_factory=dict)
    """Edited copies of the project's files, to be written before the installer reads `arguments`."""
    replaced: list[tuple[str, str]] = field(default_factory=list)
    """Each general requirement that gave way, and the lane's that won."""


def combine(general: Sequence[str], lanes: Sequence[str], root: Path, scratch: Path) -> Combined:
    """One list of arguments for the installer. Copies of files are to go in `scratch`, which is in `root`."""
    # A requirement with a marker may not apply, and must not then have removed the general one.
    winners = [each for each in _named(lanes, root, INCLUDES) if not each.marker]
    combined = Combined()
    items = _Loosener(winners, scratch, combined).loosen(items_of(general), root, frozenset())
    combined.arguments = [*(word for item in items for word in item.words), *lanes]
    return combined


def unmet(arguments: Sequence[str], root: Path) -> Iterator[str]:
    """Says which of the named requirements this Python does not have."""
    for requirement in _named(arguments, root, REQUIREMENTS):
        if requirement.marker and not requirement.marker.evaluate():
            continue
        if not (installed := next(iter(importlib.metadata.distributions(name=requirement.name)), None)):
            yield f"{requirement} is not installed"
        elif not requirement.specifier.contains(installed.version, prereleases=True):
            yield f"{requirement} is wanted, but {installed.version} is installed"


@dataclass(frozen=True)
class _Loosener:
    winners: Sequence[Requirement]
    scratch: Path
    combined: Combined

    def loosen(self, items: Sequence[Item], folder: Path, inside: frozenset[Path]) -> list[Item]:
        return [self._item(item, folder, inside) for item in items]

    def _item(self, item: Item, folder: Path, inside: frozenset[Path]) -> Item:
        if (file := included_file(item, folder)) and file not in inside:
            before = items_in(file)
            if (after := self.loosen(before, file.parent, inside | {file})) == before:
                return item
            copy = self.scratch / f"{len(self.combined.files)}-{file.name}"
            self.combined.files[copy] = "".join(f"{_line(each, file.parent)}\n" for each in after)
            # Relative, since uv would split the project's path at a space.
            return Item(item.option, copy.name if inside else str(copy.relative_to(folder)))
        if general := _requirement(item):
            for winner in (each for each in self.winners if _conflict(each, general)):
                self.combined.replaced.append((item.value, str(winner)))
                extras = f"[{','.join(sorted(general.extras))}]" if general.extras else ""
                return Item("", f"{general.name}{extras}{f'; {general.marker}' if general.marker else ''}")
        return item


def _line(item: Item, folder: Path) -> str:
    """For a copy in another folder, where a path that was relative to the file would lead nowhere."""
    path = folder / item.value.strip("'\"")
    is_relative = item.option in (*INCLUDES, *FIND_LINKS) and path.exists()
    return f"{item.option} {path.resolve().as_uri()}" if is_relative else " ".join(item.words)


def _named(arguments: Sequence[str], root: Path, follow: Sequence[str]) -> list[Requirement]:
    return [each for item, _ in walk(items_of(arguments), root, follow) if (each := _requirement(item))]


def _requirement(item: Item) -> Requirement | None:
    """``None`` for an option, a path, a bare URL or a line with hashes, none of which is ours to judge."""
    if item.option or (item.value.endswith((".whl", ".zip", ".tar.gz")) and "@" not in item.value):
        return None
    try:
        return Requirement(item.value)
    except InvalidRequirement:
        return None


def _conflict(one: Requirement, other: Requirement) -> bool:
    if canonicalize_name(one.name) != canonicalize_name(other.name):
        return False
    if one.url or other.url:
        return one.url != other.url and all(each.url or each.specifier for each in (one, other))
    both = one.specifier & other.specifier
    # If any version is in both ranges, then so is one of their bounds, or a version just above one.
    bounds = ["0", *(each.version.removesuffix(".*") for each in both)]
    try:
        above = [f"{Version(bound).base_version}.0.0.1" for bound in bounds]
    except InvalidVersion:  # `===` takes any text.
        return False
    return not any(both.contains(version, prereleases=True) for version in (*bounds, *above))
