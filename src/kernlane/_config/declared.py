"""The requirements that a project declares, from ``pyproject.toml``, ``setup.py`` and ``setup.cfg`` together."""

import configparser
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kernlane._config.settings import Project
from kernlane._config.setup_py import setup_arguments
from kernlane._model.errors import UsageError

_DEFAULT_BUILD_REQUIREMENT = "setuptools>=40.8.0"  # What pip assumes where there is no [build-system].
_LISTS = ("setup_requires", "install_requires", "tests_require")


class Entry(NamedTuple):
    text: str
    file: str
    """Where it stands, for an error."""
    marker: str = ""
    """A further condition, as setuptools allows in the name of an extra."""


@dataclass(frozen=True)
class Declared:
    name: str
    requirements: Sequence[Entry]
    """For building, running and testing."""
    extras: Mapping[str, Sequence[Entry]]
    is_complete: bool
    """False if ``setup.py`` computes some."""


@dataclass
class _Setuptools:
    """What setuptools is told outside ``[project]``."""

    name: str = ""
    lists: dict[str, list[Entry]] = field(default_factory=dict)
    extras: dict[str, list[Entry]] = field(default_factory=dict)
    computed: set[str] = field(default_factory=set)


def build_backend(project: Project) -> str:
    return str(project.pyproject.get("build-system", {}).get("build-backend", ""))


def uses_setuptools(project: Project) -> bool:
    """A backend in the project's own tree is taken to wrap setuptools if there is a ``setup.py``."""
    backend, table = build_backend(project), project.pyproject.get("build-system", {})
    if backend and "backend-path" not in table:
        return "setuptools" in backend
    is_required = any(str(entry).lower().startswith("setuptools") for entry in table.get("requires", ()))
    return is_required or (project.root / "setup.py").is_file()


def declared_by(project: Project) -> Declared:
    table = project.pyproject.get("project")
    told = _Setuptools()
    if uses_setuptools(project) or not build_backend(project):
        _read_setup_cfg(project.root, told)
        _read_setup_py(project.root, told)
    if table is not None:
        _apply_project_table(project, table, told)
    default = [_DEFAULT_BUILD_REQUIREMENT] if uses_setuptools(project) else []
    requirements = _entries(project.pyproject.get("build-system", {}).get("requires", default), "pyproject.toml")
    requirements += (entry for name in _LISTS for entry in told.lists.get(name, ()))
    extras: dict[str, list[Entry]] = {}
    for key, entries in told.extras.items():
        name, _, marker = key.partition(":")
        (extras.setdefault(name, []) if name else requirements).extend(e._replace(marker=marker) for e in entries)
    return Declared(told.name, requirements, extras, is_complete=not told.computed)


def _apply_project_table(project: Project, table: Mapping[str, Any], told: _Setuptools) -> None:
    """What ``[project]`` does not call dynamic is taken from it alone, even if that is nothing."""
    dynamic = table.get("dynamic", ())
    files = project.pyproject.get("tool", {}).get("setuptools", {}).get("dynamic", {})
    told.name = table.get("name", told.name)
    if "dependencies" not in dynamic or "dependencies" in files:
        told.lists["install_requires"] = []
        told.computed.discard("install_requires")
    if "optional-dependencies" not in dynamic or "optional-dependencies" in files:
        told.extras = {}
        told.computed.discard("extras_require")
    needed = told.lists.setdefault("install_requires", [])
    needed += _entries(table.get("dependencies", ()), "pyproject.toml")
    for name, entries in table.get("optional-dependencies", {}).items():
        told.extras[name] = [*told.extras.get(name, ()), *_entries(entries, "pyproject.toml")]
    if "dependencies" in dynamic and "dependencies" in files:
        needed += _from_directive(project.root, files["dependencies"])
    if "optional-dependencies" in dynamic:
        for name, directive in files.get("optional-dependencies", {}).items():
            told.extras[name] = _from_directive(project.root, directive)


def _read_setup_py(root: Path, told: _Setuptools) -> None:
    if not (path := root / "setup.py").is_file():
        return
    for keyword, (value, is_complete) in setup_arguments(path, ("name", "extras_require", *_LISTS)).items():
        if keyword == "name":
            told.name = value if isinstance(value, str) else told.name
            continue
        if not is_complete:
            told.computed.add(keyword)
        if keyword == "extras_require" and isinstance(value, dict):
            told.extras = {name: _entries(entries or (), path.name) for name, entries in value.items()}
        elif keyword in _LISTS and value:
            told.lists[keyword] = _entries(value, path.name)


def _read_setup_cfg(root: Path, told: _Setuptools) -> None:
    if not (path := root / "setup.cfg").is_file():
        return
    parser = configparser.ConfigParser(interpolation=None)
    parser.optionxform = str  # type: ignore[assignment, method-assign]  # The documented way to keep the keys' case.
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig"), str(path))
    except (configparser.Error, OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} can't be read for its requirements. Correct it.\n{error}") from error
    told.name = parser.get("metadata", "name", fallback="")
    for key, text in parser.items("options") if parser.has_section("options") else ():
        if (keyword := key.replace("-", "_")) in _LISTS:
            told.lists[keyword] = _from_setup_cfg(root, text)
    for name, text in parser.items("options.extras_require") if parser.has_section("options.extras_require") else ():
        told.extras[name] = _from_setup_cfg(root, text)


def _from_setup_cfg(root: Path, text: str) -> list[Entry]:
    if text.strip().startswith("file:"):
        return _from_files(root, map(str.strip, text.strip().removeprefix("file:").split(",")), "setup.cfg")
    # On one line, a semicolon parts two requirements, unless a marker follows it.
    return _entries(text if "\n" in text else re.split(r";(?![^;]*['\"])", text), "setup.cfg")


def _from_directive(root: Path, directive: object) -> list[Entry]:
    if not isinstance(directive, dict) or not (names := directive.get("file")):
        raise UsageError(f'pyproject.toml: tool.setuptools.dynamic has {directive!r}. Write {{file = ["NAME"]}}.')
    return _from_files(root, [names] if isinstance(names, str) else names, "pyproject.toml")


def _from_files(root: Path, names: Iterable[str], named_in: str) -> list[Entry]:
    entries = []
    for name in names:
        try:
            entries += _entries((root / name).read_text(encoding="utf-8-sig"), name)
        except (OSError, UnicodeDecodeError) as error:
            raise UsageError(f"{named_in} takes requirements from {name}, which can't be read: {error}.") from error
    return entries


def _entries(value: object, file: str) -> list[Entry]:
    """As setuptools reads them: from a string or a list of strings, each with any number of lines and comments."""
    texts = value if isinstance(value, list | tuple) else [value]
    lines = (line for text in texts for line in str(text).replace("\\\n", "").splitlines())
    return [Entry(text, file) for line in lines if (text := re.sub(r"(^|\s)#.*", "", line).strip())]
