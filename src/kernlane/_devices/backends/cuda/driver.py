"""The few calls into the CUDA driver that judging a test takes."""

import atexit
import ctypes
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from ctypes import byref
from types import FrameType

_LIBRARY = "libcuda.so.1"
_NOT_INITIALIZED = 3
# There is no context to ask, or the test left a stream capturing, which forbids a synchronise.
_NO_ANSWER = (_NOT_INITIALIZED, 4, 201, 709, 900)

_LogCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)


class DriverError(Exception):
    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class CudaDriver:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._cuda = library

    @classmethod
    def load(cls, *, only_if_loaded: bool = False) -> "CudaDriver | None":
        """``None`` where there is no driver. Loading it leaves forks usable."""
        try:
            return cls(ctypes.CDLL(_LIBRARY, mode=os.RTLD_NOLOAD if only_if_loaded else ctypes.DEFAULT_MODE))
        except OSError:
            return None

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._cuda, function)(*arguments):
            raise DriverError(f"{function} gave {self.describe(code)}", code)

    def is_started(self) -> bool:
        return bool(self._cuda.cuCtxGetCurrent(byref(ctypes.c_void_p())) != _NOT_INITIALIZED)

    def has_context(self) -> bool:
        return bool(self.active_devices())

    def active_devices(self) -> list[int]:
        """The devices whose primary context, the one that the CUDA runtime uses, exists in this process."""
        flags, active = ctypes.c_uint(), ctypes.c_int()
        state = self._cuda.cuDevicePrimaryCtxGetState
        return [device for device in self._devices() if not state(device, byref(flags), byref(active)) and active.value]

    def sticky_error(self) -> str | None:
        """Wait for all of this process's work on its devices, and name the error that ruined a context, if any."""
        current = ctypes.c_void_p()
        if self._cuda.cuCtxGetCurrent(byref(current)) == _NOT_INITIALIZED:
            return None
        codes = [self._cuda.cuCtxSynchronize()] if current else []
        codes += map(self.synchronise_primary, self.active_devices())
        return next((self.describe(code) for code in codes if code and code not in _NO_ANSWER), None)

    def synchronise_primary(self, device: int) -> int:
        """It need not be the current context, as when another thread used it. This creates it if need be."""
        context = ctypes.c_void_p()
        if code := self._cuda.cuDevicePrimaryCtxRetain(byref(context), device):
            return int(code)
        if not (code := self._cuda.cuCtxPushCurrent_v2(context)):
            code = self._cuda.cuCtxSynchronize()
            self._cuda.cuCtxPopCurrent_v2(byref(context))
        self._cuda.cuDevicePrimaryCtxRelease_v2(device)
        return int(code)

    def describe(self, code: int) -> str:
        name, text = ctypes.c_char_p(), ctypes.c_char_p()
        self._cuda.cuGetErrorName(code, byref(name))
        self._cuda.cuGetErrorString(code, byref(text))
        return f"{name.value.decode()} - {text.value.decode()}" if name.value and text.value else f"CUDA error {code}"

    def listen(self, listener: Callable[[str, FrameType | None], None]) -> bool:
        """Have `listener` called with each line of the driver's error log, inside the call that failed.

        It is also given the Python frame that made the call, if there is one. Returns false if the driver has no log.
        """
        if not hasattr(self._cuda, "cuLogsRegisterCallback"):
            return False

        def pass_on(_data: object, _level: int, line: bytes, _length: int) -> None:
            listener(line.decode(errors="replace"), sys._getframe().f_back)

        callback, handle = _LogCallback(pass_on), ctypes.c_void_p()
        if self._cuda.cuLogsRegisterCallback(callback, None, byref(handle)):
            return False
        # The driver logs while it unloads, when Python is gone. Until then, this keeps `callback` alive.
        atexit.register(lambda _callback: self._cuda.cuLogsUnregisterCallback(handle), callback)
        return True

    def start(self) -> int:
        return int(self._cuda.cuInit(0))

    def uuids(self) -> list[str]:
        """Of the visible devices, in order. For a MIG instance, the second version gives its own and not its GPU's."""
        raw = ctypes.create_string_buffer(16)
        return [
            str(uuid.UUID(bytes=raw.raw))
            for device in self._devices()
            if not self._cuda.cuDeviceGetUuid_v2(raw, device)
        ]

    def _devices(self) -> Iterator[int]:
        count, device = ctypes.c_int(), ctypes.c_int()
        if self.is_started() and not self._cuda.cuDeviceGetCount(byref(count)):
            yield from (
                device.value for ordinal in range(count.value) if not self._cuda.cuDeviceGet(byref(device), ordinal)
            )
