"""Tells whether an id such as ``test_gemm[config2]`` means the same case in two runs.

It does not where the cases come from a set, whose order may differ in each process.
"""

import enum
import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType
from typing import cast

_DEEPEST = 6
_LONGEST = 64
_PLAIN = (str, bytes, int, float, complex, type(None))
_SELF_DESCRIBING = (enum.Enum, range, slice, PurePath)


def fingerprint(cases: Mapping[str, Mapping[str, object]]) -> str | None:
    """Of one function's parameters, by id. ``None`` if the ids spell them out."""
    values = ((test, value) for test, parameters in cases.items() for value in parameters.values())
    if all(type(value) in _PLAIN and str(value) in test.partition("[")[2] for test, value in values):
        return None
    described = [_describe(cases[test]) for test in sorted(cases)]
    return f"{_digest(sorted(described))}:{_digest(described)}"


def are_shuffled(one: str | None, other: str | None) -> bool:
    """Whether two fingerprints are of the same cases under different ids."""
    return bool(one and other) and one != other and str(one).partition(":")[0] == str(other).partition(":")[0]


def _describe(value: object, depth: int = _DEEPEST) -> str:
    """Alike on every machine, so without addresses. It reads no tensor's data."""
    kind = type(value)
    if kind in _PLAIN or issubclass(kind, _SELF_DESCRIBING) or kind.__name__ in ("dtype", "device"):
        return repr(value)[: 16 * _LONGEST]
    if depth > 0 and issubclass(kind, set | frozenset | dict):
        members = cast(dict[object, object], value).items() if issubclass(kind, dict) else cast(set[object], value)
        return str(sorted(_describe(each, depth - 1) for each in islice(members, _LONGEST)))
    if issubclass(kind, tuple | list):
        return str([_describe(each, depth - 1) for each in cast(list[object], value)[:_LONGEST]] if depth > 0 else "")
    if issubclass(kind, type | FunctionType | BuiltinFunctionType | ModuleType):
        return f"{getattr(value, '__name__', '')} {getattr(getattr(value, '__code__', None), 'co_firstlineno', '')}"
    return kind.__name__ + (_describe(_parts_of(value), depth) if depth > 0 else "")


def _parts_of(value: object) -> dict[str, object]:
    """Its attributes, as far as they are stored. A property could run any of the suite's code."""
    stored = (
        pair for kind in type(value).__mro__ for pair in vars(kind).items() if type(pair[1]) is MemberDescriptorType
    )
    parts: dict[str, object] = {}
    for name, slot in stored:
        with suppress(AttributeError):  # It has not been given a value.
            parts[name] = slot.__get__(value)
    with suppress(AttributeError):
        parts |= object.__getattribute__(value, "__dict__")
    return parts


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()[:12]
