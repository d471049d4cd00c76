"""Changes to other libraries, which can all be undone."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any

_ABSENT = object()


class Patches(ExitStack):
    """Closing undoes them, last first."""

    def set(self, owner: object, name: str, value: object) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if before is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)

    def keep_apart(self, owner: type, name: str, key: Callable[[], Hashable]) -> None:
        self.set(owner, name, _KeptApart(name, inspect.getattr_static(owner, name, _ABSENT), key))


class _KeptApart:
    """Hides a cache, on each instance, behind an empty one of its kind that lasts until `key` changes."""

    def __init__(self, name: str, of_the_class: object, key: Callable[[], Hashable]) -> None:
        self._name = name
        self._slot = f"_kernlane_{name}"
        self._of_the_class = of_the_class
        self._key = key

    def __get__(self, instance: object, _owner: type) -> Any:
        real = self._of_the_class if instance is None else vars(instance).get(self._name, self._of_the_class)
        if real is _ABSENT:
            raise AttributeError(self._name)
        if instance is None:
            return real
        key, cache = vars(instance).get(self._slot, (None, None))
        if key != self._key():
            vars(instance)[self._slot] = (self._key(), cache := _empty_like(real))
        return cache

    def __set__(self, instance: object, cache: object) -> None:
        vars(instance).setdefault(self._name, _empty_like(cache))
        vars(instance)[self._slot] = (self._key(), cache)


def _empty_like(cache: object) -> object:
    return defaultdict(cache.default_factory) if isinstance(cache, defaultdict) else type(cache)()
