"""Compiles the allocator, and gives Python what it knows."""

import ctypes
import enum
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_FOLDER = Path(__file__).parent
_NAME = "libkernlane_allocator.so"
_STATISTICS = ("allocation", "requested_bytes", "allocated_bytes", "reserved_bytes")
_MAX_DEVICES = 64


class Kind(enum.IntEnum):
    BEFORE = 0
    AFTER = 1
    UNWRITTEN = 2
    SUSPECT = 3
    """It was alive when the device faulted."""


@dataclass(frozen=True)
class Finding:
    kind: Kind
    size: int
    site: tuple[str, ...]
    """Each is ``file:line``, the innermost first."""


class _Finding(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int),
        ("size", ctypes.c_size_t),
        ("site", ctypes.c_char_p),
        ("number", ctypes.c_uint64),
    )


class Statistic(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in ("current", "peak", "allocated", "freed"))


def compile_library(parent: Path) -> Path:
    from kernlane._build.compilers.own_code import compile_own  # Workers import this module, and need no builder.

    flags = ("-include", _FOLDER / "allocator.h", "-shared", "-fexceptions", "-pthread", "-Wl,-Bsymbolic")
    return compile_own(parent, "allocator", {_NAME: (*sorted(_FOLDER.glob("*.c")), *flags)}) / _NAME


class Library:
    """Loading it starts no driver, so the process can still be forked."""

    def __init__(self, path: str, torch_folder: Path, *, guards: bool) -> None:
        for needed in ("libcuda.so.1", "libstdc++.so.6"):
            ctypes.CDLL(needed, ctypes.RTLD_GLOBAL)
        self._native = native = ctypes.CDLL(path)
        self._texts = {
            "kernlane_torch_folder": os.fsencode(torch_folder) + b"/",
            "kernlane_check_ptx": (_FOLDER / "check.ptx").read_bytes(),
        }
        for name, text in self._texts.items():
            ctypes.c_char_p.in_dll(native, name).value = text
        ctypes.c_bool.in_dll(native, "kernlane_guards").value = guards
        self._statistics = (Statistic * len(_STATISTICS) * _MAX_DEVICES).in_dll(native, "kernlane_statistics")

    def address_of(self, function: str) -> int | None:
        return ctypes.cast(self._native[f"kernlane_{function}"], ctypes.c_void_p).value

    def statistics(self, device: int) -> Mapping[str, Statistic]:
        """By torch's names. They are the allocator's own, so they can be reset."""
        return dict(zip(_STATISTICS, self._statistics[device], strict=True))

    def tally(self) -> list[int]:
        """How many tensors there were, how many of them had no fence, and how many were in graphs."""
        return list((ctypes.c_uint64 * 3).in_dll(self._native, "kernlane_tally"))

    def inspect(self) -> list[Finding]:
        """What has happened since the last call, the newest tensor first. It waits for the device."""
        self._native.kernlane_inspect()
        count = ctypes.c_int.in_dll(self._native, "kernlane_finding_count")
        found = sorted(
            (_Finding * count.value).in_dll(self._native, "kernlane_findings"), key=lambda each: -each.number
        )
        count.value = 0
        return [Finding(Kind(each.kind), each.size, tuple(os.fsdecode(each.site).splitlines())) for each in found]
