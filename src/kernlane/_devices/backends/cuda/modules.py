"""The variables of a module that a JIT or the CUDA runtime has loaded."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p

from kernlane._devices.backends.cuda.driver import CudaDriver, DriverError

_NON_BLOCKING = 1
_NOT_FOUND = 500


class Module:
    """A ``CUmodule`` in the primary context of a device. Its methods raise `DriverError`."""

    def __init__(self, handle: int, device: int) -> None:
        if not (driver := CudaDriver.load(only_if_loaded=True)):
            raise DriverError("this process has not loaded libcuda.so.1")
        self._call, self._handle, self._device = driver.call, c_void_p(handle), device

    @classmethod
    def of(cls, find_function: Callable[[], int | None], device: int) -> "Module | None":
        """The module of the ``CUfunction`` that `find_function` gives in that context, if it gives one."""
        module = cls(0, device)
        with module._in_its_context():
            if function := find_function():
                module._call("cuFuncGetModule", byref(module._handle), c_void_p(function))
        return module if function else None

    @property
    def handle(self) -> int | None:
        return self._handle.value

    def addresses_of(self, variables: Iterable[str]) -> dict[str, int]:
        """Of those that it has. The code for one architecture may lack some of another's."""
        found, address, size = {}, c_uint64(), c_size_t()
        with self._in_its_context():
            for name in variables:
                try:
                    self._call("cuModuleGetGlobal_v2", byref(address), byref(size), self._handle, name.encode())
                    found[name] = address.value
                except DriverError as error:
                    if error.code != _NOT_FOUND:
                        raise
        return found

    def read(self, span: range) -> bytes:
        """As it is now. The copy has a stream of its own, and so waits for no kernel."""
        copy, stream = ctypes.create_string_buffer(len(span)), c_void_p()
        with self._in_its_context() as undoing:
            self._call("cuStreamCreate", byref(stream), _NON_BLOCKING)
            undoing.callback(self._call, "cuStreamDestroy_v2", stream)
            self._call("cuMemcpyDtoHAsync_v2", copy, c_uint64(span.start), c_size_t(len(span)), stream)
            self._call("cuStreamSynchronize", stream)
        return copy.raw

    def zero(self, span: range) -> None:
        with self._in_its_context():
            self._call("cuMemsetD8_v2", c_uint64(span.start), 0, c_size_t(len(span)))

    def wait(self) -> None:
        """For all of this process's work on the device."""
        with self._in_its_context():
            self._call("cuCtxSynchronize")

    @contextmanager
    def _in_its_context(self) -> Iterator[ExitStack]:
        device, context = ctypes.c_int(), c_void_p()
        with ExitStack() as undoing:
            self._call("cuDeviceGet", byref(device), self._device)
            self._call("cuDevicePrimaryCtxRetain", byref(context), device)
            undoing.callback(self._call, "cuDevicePrimaryCtxRelease_v2", device)
            self._call("cuCtxPushCurrent_v2", context)
            undoing.callback(self._call, "cuCtxPopCurrent_v2", byref(c_void_p()))
            yield undoing
