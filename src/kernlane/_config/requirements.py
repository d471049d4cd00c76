"""What building and testing a project takes, without the project itself."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import dependency_groups
from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernlane._config.declared import Declared, Entry, declared_by
from kernlane._config.settings import Project
from kernlane._model.errors import UsageError
from kernlane._util.text import suggest


def own_requirements(project: Project) -> list[str]:
    """Those that ``tool.kernlane.environment`` asks for."""
    wanted, declared = project.settings.environment, declared_by(project)
    extras = _Extras(declared)
    found = list(extras.expand(declared.requirements)) if wanted.project else []
    for name in wanted.extras:
        found += extras.members(name)
    for name in wanted.groups:
        group = _group(project.pyproject.get("dependency-groups", {}), name)
        found += extras.expand(Entry(text, "pyproject.toml") for text in group)
    return list(dict.fromkeys(found))


def _group(groups: Mapping[str, Any], name: str) -> Sequence[str]:
    _check_exists("groups", name, groups)
    try:
        return dependency_groups.resolve(groups, name)
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"pyproject.toml: the dependency group {name!r} is not valid. Correct it.\n{error}") from error


class _Extras:
    """The project's optional dependencies, which may name each other in a circle."""

    def __init__(self, declared: Declared) -> None:
        self._project = canonicalize_name(declared.name)
        self._extras = {canonicalize_name(name): each for name, each in declared.extras.items()}
        self._hint = "" if declared.is_complete else " An extra that setup.py computes can't be read."
        self._open: set[str] = set()

    def members(self, name: str, conditions: Sequence[str] = ()) -> Iterator[str]:
        _check_exists("extras", name, self._extras, self._hint)
        if (name := canonicalize_name(name)) not in self._open:
            self._open.add(name)
            yield from self.expand(self._extras[name], conditions)
            self._open.remove(name)

    def expand(self, entries: Iterable[Entry], conditions: Sequence[str] = ()) -> Iterator[str]:
        """An entry that names the project stands for its extras. Installing that would fetch a release of it.

        Markers are handed on to the installer, since the environment's Python may be another than this one.
        """
        for entry in entries:
            requirement = _parse(entry, conditions)
            if canonicalize_name(requirement.name) != self._project:
                yield str(requirement) if conditions or entry.marker else entry.text
                continue
            for extra in sorted(requirement.extras):
                yield from self.members(extra, [str(requirement.marker)] if requirement.marker else [])


def _check_exists(setting: str, name: str, known: Iterable[str], hint: str = "") -> None:
    if canonicalize_name(name) not in map(canonicalize_name, known):
        raise UsageError(
            f"tool.kernlane.environment.{setting}: the project has no {name!r}. {suggest(name, known)}{hint}"
        )


def _parse(entry: Entry, conditions: Sequence[str]) -> Requirement:
    try:
        requirement = Requirement(entry.text)
        if markers := [str(marker) for marker in (*conditions, entry.marker, requirement.marker) if marker]:
            requirement.marker = Marker(" and ".join(f"({marker})" for marker in markers))
    except (InvalidRequirement, InvalidMarker) as error:
        raise UsageError(f"{entry.file}: {entry.text!r} is not a requirement. Correct it.\n{error}") from error
    return requirement
