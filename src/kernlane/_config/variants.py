"""The combinations of Python, variables and requirements that one lane stands for, and their names."""

import hashlib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kernlane._model.errors import UsageError

VARIABLE = "KERNLANE_VARIANT"
PROGRAM = "KERNLANE_PROGRAM"
"""The words that start Kernlane as a lane has, for the commands that a run prints."""
SHARED_ENVIRONMENT = "kernlane"
"""The folder in ``.nox`` of the lanes that add nothing."""

_LONGEST_PART = 24
_VERSION = re.compile(r"(?:python|cpython|(?P<pypy>pypy))?-?(?P<number>\d(?:\.\d+){0,2})(?P<threads>t?)")


@dataclass(frozen=True)
class Variant:
    python: str | None = None
    """As Nox takes it: a version, a program or a path. ``None`` is the Python that runs Nox."""
    env: tuple[tuple[str, str | None], ...] = ()
    """A variable whose value is ``None`` is unset."""
    requirements: tuple[str, ...] = ()
    choices: tuple[tuple[str, str | None], ...] = ()
    """The variables and requirements that set it apart from the lane's other variants."""

    @property
    def label(self) -> str:
        """What Nox shows in brackets after the session's name."""
        return ", ".join(f"{name}={value!r}" for name, value in self.choices)

    @property
    def variables(self) -> dict[str, str | None]:
        """For the lane's command. Unless the variant is the plain one, they include its name."""
        if not (self.python or self.env or self.requirements):
            return {}
        python = (version_of(self.python) or "python") if self.python else ""
        identity = digest([self.python, dict(sorted(self.env)), self.requirements])
        return {**dict(self.env), VARIABLE: f"{python}-{identity}" if python else identity}

    def suffix(self, *, with_python: bool) -> str:
        """What follows the lane's name in the names of folders and jobs."""
        parts = [*([self.python] if with_python else []), *(value for _, value in self.choices)]
        return "".join(f"-{_safe(part)}" for part in parts)


@dataclass(frozen=True)
class Variants:
    """Nox multiplies the sessions by the Pythons, to which its command line may add."""

    python: str | tuple[str, ...] | None
    for_each_python: tuple[Variant, ...]

    @property
    def names_python(self) -> bool:
        """As in Nox, a list of Pythons puts each in its session's name, and a single string does not."""
        return isinstance(self.python, tuple)

    def every(self) -> list[Variant]:
        pythons = self.python if isinstance(self.python, tuple) else [self.python]
        return [replace(variant, python=python) for python in pythons for variant in self.for_each_python]


def variants_of(python: object, env: object, requirements: object) -> Variants:
    """From the keywords of a lane, which are checked."""
    values, sets = _values(env), _requirement_sets(requirements)
    listed = [name for name in values if isinstance(env, Mapping) and _is_list(env[name])]
    sets_are_listed = isinstance(requirements, list | tuple) and any(map(_is_list, requirements))
    variants = []
    for chosen, arguments in itertools.product(itertools.product(*values.values()), sets):
        pairs = tuple(zip(values, chosen, strict=True))
        choices = [pair for pair in pairs if pair[0] in listed]
        choices += [("requirements", " ".join(arguments))] if sets_are_listed else []
        variants.append(Variant(None, pairs, arguments, tuple(choices)))
    return Variants(_pythons(python), tuple(variants))


def version_of(python: str) -> str | None:
    """``3.12``, ``3.13t`` or ``pypy3.10``, however it is spelt. ``None`` for a path or another program."""
    match = _VERSION.fullmatch(python)
    return "".join(match.groups("")) if match else None


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def _safe(text: str | None) -> str:
    """For a path. A digest keeps two texts apart that differ only in what had to go."""
    if text and re.fullmatch(rf"[A-Za-z0-9_.]{{1,{_LONGEST_PART}}}", text):
        return text
    words = re.sub(r"[^A-Za-z0-9_.]+", "-", "unset" if text is None else text)[-_LONGEST_PART:].strip("-")
    return f"{words}-{digest(text)}".lstrip("-")


def _pythons(python: object) -> str | tuple[str, ...] | None:
    if python is None:
        return None
    names = _alternatives("python", python)
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(r"[^\s,]+|/.+", name):
            raise UsageError(f'python has {name!r}, but takes versions in quotes. Write python=["3.10", "3.13"].')
    return python if isinstance(python, str) else tuple(map(str, names))


def _values(env: object) -> dict[str, list[str | None]]:
    if env is None:
        return {}
    if not isinstance(env, Mapping):
        raise UsageError(f'env is {env!r}, but must be a dict. For several values, write env={{"NAME": ["a", "b"]}}.')
    values: dict[str, list[str | None]] = {}
    for name, given in env.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise UsageError(f"env has the key {name!r}, but a variable's name is letters, digits and underscores.")
        if name == VARIABLE:
            raise UsageError(f"env has {VARIABLE}, which Kernlane sets for each lane that varies. Remove it.")
        for value in _alternatives(f"env[{name!r}]", given):
            if value is not None and (not isinstance(value, str) or "\0" in value):
                raise UsageError(f"env[{name!r}] has {value!r}, but takes text, or None to unset it. Write a string.")
            values.setdefault(name, []).append(value)
    return values


def _requirement_sets(requirements: object) -> list[tuple[str, ...]]:
    if not isinstance(requirements, list | tuple):
        fix = f" Write {[requirements]!r}." if isinstance(requirements, str) else ""
        raise UsageError(f"requirements is {requirements!r}, but must be a list of arguments for pip.{fix}")
    sets = []
    for each in _alternatives("requirements", requirements) if any(map(_is_list, requirements)) else [requirements]:
        if not isinstance(each, list | tuple):
            raise UsageError(f"requirements has {each!r} beside lists. Each list is a session's, so put it in each.")
        if wrong := [word for word in each if not isinstance(word, str) or not word.strip() or "\0" in word]:
            raise UsageError(f'requirements has {wrong[0]!r}, but takes arguments for pip, such as "triton==3.6.0".')
        sets.append(tuple(each))
    return sets


def _alternatives(keyword: str, given: object) -> Sequence[object]:
    if not isinstance(given, list | tuple):
        return [given]
    if not given:
        raise UsageError(f"{keyword} is empty, which would leave the lane no session. Give it a value, or remove it.")
    if repeated := [each for index, each in enumerate(given) if each in given[:index]]:
        raise UsageError(f"{keyword} has {repeated[0]!r} twice. Remove one.")
    return given


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)
