"""Changes to other libraries, which can all be undone."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, TypeVar

__tracebackhide__ = True

Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])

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

    def wrap(
        self, owner: object, name: str, active: Callable[[], object] = lambda: True
    ) -> Callable[[Wrapper], Wrapper]:
        """Decorate a function to be called in place of `owner.name`, with the original and then its arguments.

        Whoever has imported the function by name keeps the replacement, which calls the original unless `active()`.
        """
        original = getattr(owner, name)
        static = inspect.isclass(owner) and isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod)

        def decorate(wrapper: Wrapper) -> Wrapper:
            @functools.wraps(original)
            def replacement(*args: Any, **kwargs: Any) -> Any:
                return wrapper(original, *args, **kwargs) if active() else original(*args, **kwargs)

            self.set(owner, name, staticmethod(replacement) if static else replacement)
            return wrapper

        return decorate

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
        if type(empty := _empty_like(cache)) is type(cache):
            vars(instance).setdefault(self._name, empty)
        else:
            vars(instance)[self._name], cache = cache, empty
        vars(instance)[self._slot] = (self._key(), cache)


def _empty_like(cache: object) -> object:
    """A dictionary stands for a kind that can't be made empty, such as a table in a database."""
    try:
        return defaultdict(cache.default_factory) if isinstance(cache, defaultdict) else type(cache)()
    except TypeError:
        return {}
