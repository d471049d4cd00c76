"""Acts on optional libraries without importing them.

wrapt has such hooks too, but is slow to import, and ``sitecustomize`` loads this module into each process of a run.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__tracebackhide__ = True

_Action = Callable[[ModuleType], object]


def when_imported(name: str, action: _Action) -> None:
    """Call `action` with the module: now if it is loaded, and otherwise as soon as its import has finished.

    A finder that is put at the head of ``sys.meta_path`` after the last call hides the modules that it finds.
    """
    if module := sys.modules.get(name):
        action(module)
    else:
        _FINDER.actions.setdefault(name, []).append(action)
        sys.meta_path[:] = [_FINDER, *(finder for finder in sys.meta_path if finder is not _FINDER)]


def follow(module: ModuleType, path: str) -> Any:
    """What the dotted `path` leads to from `module`, or ``None`` if this release of the library lacks it."""
    found: object = module
    for name in filter(None, path.split(".")):
        found = getattr(found, name, None)
    return found


def namespace_of(name: str) -> dict[str, Any]:
    """Of a module that is loaded. A look-up would make a lazy one load itself, as may its class's own ``__dict__``."""
    module = sys.modules.get(name)
    return vars(ModuleType)["__dict__"].__get__(module) if issubclass(type(module), ModuleType) else {}


class _Finder:
    """Has the other finders find a module that has actions, and puts an `_ActingLoader` in its spec."""

    def __init__(self) -> None:
        self.actions: dict[str, list[_Action]] = {}
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.actions or name in self._finding:  # Another finder may delegate as this one does.
            return None
        self._finding.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _ActingLoader(spec, self.actions[name])  # type: ignore[assignment]
        return spec


class _ActingLoader:
    """Wraps a loader, since one loader may serve many modules. The module itself sees only the real loader."""

    def __init__(self, spec: ModuleSpec, actions: list[_Action]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._actions = actions

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for action in self._actions:
            action(sys.modules.get(self._spec.name, module))  # A module may have put another object in its place.


_FINDER = _Finder()
