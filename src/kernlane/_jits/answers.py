"""Carries what a call returned or raised to another process, even if pickle refuses it."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

__tracebackhide__ = True

_DEEPEST_SNAPSHOT = 3


@dataclass(frozen=True)
class Answer:
    pickled: bytes
    raised: bool

    def unpack(self) -> Any:
        """Return or raise a fresh copy, so that a caller who changes it changes no one else's."""
        result = pickle.loads(self.pickled)
        if self.raised:
            raise result
        return result


class Snapshot:
    """Has the public attributes of an object that can't be pickled, and prints as that object does."""

    def __init__(self, original: object, depth: int) -> None:
        self._repr, self._str = repr(original), str(original)
        for name in dir(original) if depth else ():
            if not name.startswith("_") and hasattr(original, name) and not callable(value := getattr(original, name)):
                setattr(self, name, _portable(value, depth - 1))

    def __repr__(self) -> str:
        return self._repr

    def __str__(self) -> str:
        return self._str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._repr)


def answer_of(call: Callable[[], object]) -> Answer:
    try:
        return Answer(pickle.dumps(_portable(call(), _DEEPEST_SNAPSHOT)), raised=False)
    except Exception as error:
        return Answer(pickle.dumps(error if _survives_pickling(error) else _as_built_in(error)), raised=True)


def _portable(value: object, depth: int) -> object:
    if isinstance(value, str):
        return str.__str__(value)  # A plain copy: an unpickled tvm_ffi String crashes the process as it is freed.
    return value if _survives_pickling(value) else Snapshot(value, depth)


def _as_built_in(error: Exception) -> Exception:
    """An error of the nearest built-in class, which most ``except`` clauses treat alike."""
    kind: type[Exception] = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return kind(f"{type(error).__name__}: {error}")


def _survives_pickling(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True
