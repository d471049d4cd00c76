"""What a project's ``pyproject.toml`` says that building and testing it takes, without the project itself."""

from collections.abc import Iterator, Mapping
from typing import Any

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
    resolver = _Resolver(pyproject)
    for name in wanted.extras:
        found += resolver.members("extras", name)
    for name in wanted.groups:
        found += resolver.members("groups", name)
    return list(dict.fromkeys(found))


class _Resolver:
    def __init__(self, pyproject: Mapping[str, Any]) -> None:
        table = pyproject.get("project", {})
        self._name = canonicalize_name(table.get("name", ""))
        sets = {"extras": table.get("optional-dependencies", {}), "groups": pyproject.get("dependency-groups", {})}
        self._sets = {kind: {canonicalize_name(name): each for name, each in sets[kind].items()} for kind in sets}
        self._seen: set[tuple[str, str]] = set()

    def members(self, kind: str, name: str) -> Iterator[str]:
        """An entry that names the project stands for its extras. Installing that would fetch a release of it."""
        if (name := canonicalize_name(name)) not in self._sets[kind]:
            raise UsageError(
                f"tool.kernlane.environment.{kind}: the project has no {name!r}. {suggest(name, self._sets[kind])}"
            )
        entries = () if (kind, name) in self._seen else self._sets[kind][name]
        self._seen.add((kind, name))
        for entry in entries:
            if isinstance(entry, dict):
                yield from self.members("groups", entry.get("include-group", ""))
            elif canonicalize_name((requirement := _parse(entry)).name) != self._name:
                yield entry
            elif not requirement.marker or requirement.marker.evaluate():
                for extra in sorted(requirement.extras):
                    yield from self.members("extras", extra)


def _parse(entry: str) -> Requirement:
    try:
        return Requirement(entry)
    except InvalidRequirement as error:
        raise UsageError(f"pyproject.toml: {entry!r} is not a requirement. Correct it.\n{error}") from error
