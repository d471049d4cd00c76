"""torch's caching allocator, as far as it can be read: a test may have mocked it, or plugged in another."""

import sys
from types import ModuleType
from typing import Any

from kernlane._os.log import log_once
from kernlane._util.post_import import when_imported

_BACKENDS = ("cuda", "npu")
_FUNCTIONS = ("reset_peak_memory_stats", "max_memory_reserved", "memory_reserved", "empty_cache")


def started_backend() -> Any:
    """torch's module for CUDA and ROCm, or for Ascend, if this process has started one. No mock makes generators."""
    torch = sys.modules.get("torch")
    backends = (vars(torch).get(name) for name in _BACKENDS) if isinstance(torch, ModuleType) else ()
    return next(
        (each for each in backends if isinstance(each, ModuleType) and vars(each).get("default_generators")), None
    )


class Allocator:
    """What can't be read is ``None``. The controller's samples of the device then stand alone."""

    def __init__(self) -> None:
        self._real: dict[object, dict[str, Any]] = {}
        when_imported("torch", lambda torch: self._functions_of(getattr(torch, "cuda", None)))

    def reset_peak(self) -> None:
        self._largest("reset_peak_memory_stats")

    def peak(self) -> int | None:
        return self._largest("max_memory_reserved")

    def reserved(self) -> int | None:
        return self._largest("memory_reserved")

    def empty_cache(self) -> None:
        self._call("empty_cache")

    def _largest(self, name: str) -> int | None:
        devices = range(len(backend.default_generators)) if (backend := started_backend()) else ()
        return max((size for device in devices if type(size := self._call(name, device)) is int), default=None)

    def _call(self, name: str, *args: int) -> object:
        try:
            return self._functions_of(started_backend())[name](*args)
        except Exception as error:
            log_once(f"torch's {name} raised {error!r}, so its figures are passed over")
            return None

    def _functions_of(self, backend: object) -> dict[str, Any]:
        if backend not in self._real:
            self._real[backend] = {name: getattr(backend, name, None) for name in _FUNCTIONS}
        return self._real[backend]
