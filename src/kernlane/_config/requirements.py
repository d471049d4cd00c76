"""What a project's ``pyproject.toml`` says that building and testing it takes, without the project itself."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import dependency_groups
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernlane._config.settings import Project
from kernlane._model.errors import UsageError
from kernlane._util.text import suggest


def own_requirements(project: Project) -> list[str]:
    """Those that ``tool.kernlane.environment`` asks for."""
    wanted, pyproject = project.settings.environment, project.pyproject
    found = []
    if wanted.project:
        found += [
            *pyproject.get("build-system", {}).get("requires", ()),
            *pyproject.get("project", {}).get("dependencies", ()),
        ]
    extras = _Extras(pyproject.get("project", {}))
    for name in wanted.extras:
        found += extras.members(name)
    for name in wanted.groups:
        found += extras.expand(_group(pyproject.get("dependency-groups", {}), name))
    return list(dict.fromkeys(found))


def _group(groups: Mapping[str, Any], name: str) -> Sequence[str]:
    _check_exists("groups", name, groups)
    try:
        return dependency_groups.resolve(groups, name)
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"pyproject.toml: the dependency group {name!r} is not valid. Correct it.\n{error}") from error


class _Extras:
    """The project's optional dependencies. Extras may name each other in a circle, so each is given only once."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self._project = canonicalize_name(table.get("name", ""))
        self._extras = {canonicalize_name(name): each for name, each in table.get("optional-dependencies", {}).items()}
        self._seen: set[str] = set()

    def members(self, name: str) -> Iterator[str]:
        _check_exists("extras", name, self._extras)
        if (name := canonicalize_name(name)) not in self._seen:
            self._seen.add(name)
            yield from self.expand(self._extras[name])

    def expand(self, entries: Iterable[str]) -> Iterator[str]:
        """An entry that names the project stands for its extras. Installing that would fetch a release of it."""
        for entry in entries:
            if canonicalize_name((requirement := _parse(entry)).name) != self._project:
                yield entry
            elif not requirement.marker or requirement.marker.evaluate():
                for extra in sorted(requirement.extras):
                    yield from self.members(extra)


def _check_exists(setting: str, name: str, known: Iterable[str]) -> None:
    if canonicalize_name(name) not in map(canonicalize_name, known):
        raise UsageError(f"tool.kernlane.environment.{setting}: the project has no {name!r}. {suggest(name, known)}")


def _parse(entry: str) -> Requirement:
    try:
        return Requirement(entry)
    except InvalidRequirement as error:
        raise UsageError(f"pyproject.toml: {entry!r} is not a requirement. Correct it.\n{error}") from error
