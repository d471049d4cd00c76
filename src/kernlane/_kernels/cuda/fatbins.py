"""Finds the probes of the built libraries that this process has loaded. The coverage hub lists their device code."""

import ctypes
import functools
import struct
from collections.abc import Iterator
from ctypes import c_void_p

from kernlane._devices.backends.cuda.driver import CudaDriver
from kernlane._devices.backends.cuda.modules import Module
from kernlane._kernels.cuda.copies import ProbedCopies
from kernlane._kernels.probes import Place, Probes

_HEADER = struct.Struct("=IHHQ")
"""A fatbin begins with a magic number, a version, the size of this header, and the size of the rest."""
_MAGIC = 0xBA55ED50


class _Fatbin(ctypes.Structure):
    _fields_ = (
        ("start", c_void_p),
        ("kernel", c_void_p),
        ("function_of", ctypes.CFUNCTYPE(c_void_p, c_void_p)),
        ("owner", c_void_p),
        ("next", c_void_p),
    )


class Fatbins:
    def __init__(self, hub: str, copies: ProbedCopies) -> None:
        self._first = c_void_p.in_dll(ctypes.CDLL(hub), "kernlane_fatbins")
        self._copies = copies
        self._arrays_at = functools.cache(self._find_arrays)
        self._known: dict[tuple[int, int], Probes] = {}

    def probes(self) -> Iterator[Probes]:
        """Of every module, on each device that this process has used. Raises `DriverError`."""
        driver = CudaDriver.load(only_if_loaded=True)
        for device in driver.active_devices() if driver else ():
            for fatbin in self._loaded():
                arrays = self._arrays_at(fatbin.start)
                if arrays and (module := Module.of(functools.partial(fatbin.function_of, fatbin.kernel), device)):
                    known = self._known.get(key := (fatbin.start, device))
                    self._known[key] = known if known and known.are_in(module) else Probes(module, arrays)
                    yield self._known[key]

    def _loaded(self) -> Iterator[_Fatbin]:
        address = self._first.value
        while address:
            if (fatbin := _Fatbin.from_address(address)).start:
                yield fatbin
            address = fatbin.next

    def _find_arrays(self, start: int) -> dict[str, list[Place]]:
        magic, _, header_size, size = _HEADER.unpack(ctypes.string_at(start, _HEADER.size))
        return self._copies.probes_in(ctypes.string_at(start + header_size, size)) if magic == _MAGIC else {}
