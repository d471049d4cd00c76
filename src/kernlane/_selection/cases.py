"""Tells whether an id such as ``test_gemm[config2]`` means the same case in two runs.

It does not where the cases come from a set, whose order may differ in each process.
"""

import dataclasses
import enum
import hashlib
from collections.abc import Iterable, Mapping

_DEEPEST = 4
_LONGEST = 64
_PLAIN = (str, bytes, int, float, complex, type(None))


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
    if kind in _PLAIN or isinstance(value, enum.Enum) or kind.__name__ in ("dtype", "device"):
        return value.name if isinstance(value, enum.Enum) else repr(value)[: 16 * _LONGEST]
    if depth and isinstance(value, set | frozenset):
        return str(sorted(_describe(each, depth - 1) for each in value))
    if depth and isinstance(value, tuple | list):
        return str([_describe(each, depth - 1) for each in value[:_LONGEST]])
    if depth and isinstance(value, dict):
        return str(sorted(_describe(pair, depth) for pair in list(value.items())[:_LONGEST]))
    if isinstance(value, type) or kind.__name__ in ("function", "builtin_function_or_method"):
        return str(getattr(value, "__qualname__", ""))
    names = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else None
    parts = {name: getattr(value, name, None) for name in names} if names else getattr(value, "__dict__", None)
    return kind.__name__ + (_describe(parts, depth - 1) if depth and isinstance(parts, dict) else "")


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()[:12]
