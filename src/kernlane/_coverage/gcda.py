"""Adds up gcov's count files, so that gcov reads each object once however many flushes there were.

``gcov-tool merge`` does this for GCC alone, two folders at a time. The format is a header and then records, each a tag,
a length and a body: a function's record is followed by one with its 64-bit counters (see GCC's ``gcov-io.h``).
"""

import operator
import struct
from collections.abc import Iterator

_MAGIC = 0x67636461
_FUNCTION = 0x01000000
_COUNTERS = 0x01A10000
_MOST_RUNS = 2**52
_WORDS = struct.Struct("=Ii")


class Counts:
    """The counts of one object file. Raises ValueError on data that is damaged, or that is from another build."""

    def __init__(self, data: bytes) -> None:
        if len(data) < 16 or _WORDS.unpack_from(data)[0] != _MAGIC:
            raise ValueError("it has no gcda header")
        modern = _gcc_major(_WORDS.unpack_from(data)[1]) >= 12
        self._unit = 1 if modern else 4
        self._header = data[: 16 if modern else 12]
        self._functions: dict[bytes, tuple[int, ...]] = {}
        function = b""
        for tag, body in self._records(data):
            if tag == _FUNCTION:
                function = body
            elif tag == _COUNTERS and function:
                self._functions[function] = struct.unpack(f"={len(body) // 8}Q", body[: len(body) // 8 * 8])

    def __bool__(self) -> bool:
        return any(map(any, self._functions.values()))

    @property
    def is_possible(self) -> bool:
        """No run lasts long enough for more. Such a count has been overwritten, or has gone below zero."""
        return all(max(counters, default=0) < _MOST_RUNS for counters in self._functions.values())

    def executed(self) -> set[bytes]:
        """A key for each function that ran, by which `function_record` finds it."""
        return {function for function, counters in self._functions.items() if any(counters)}

    def add(self, other: "Counts") -> None:
        if other._header != self._header:
            raise ValueError("it is from another build")
        for function, counters in other._functions.items():
            known = self._functions.get(function)
            self._functions[function] = tuple(map(operator.add, known, counters)) if known else counters

    def __bytes__(self) -> bytes:
        parts = [self._header]
        for function, counters in self._functions.items():
            for tag, body in ((_FUNCTION, function), (_COUNTERS, struct.pack(f"={len(counters)}Q", *counters))):
                parts += [_WORDS.pack(tag, len(body) // self._unit), body]
        return b"".join([*parts, bytes(4)])

    def _records(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        offset = len(self._header)
        while (rest := len(data) - offset) >= _WORDS.size:
            tag, length = _WORDS.unpack_from(data, offset)
            size = max(0, length) * self._unit
            if _WORDS.size + size > rest:
                break
            offset += _WORDS.size + size
            if length > 0:  # A negative length stands for that many zeros.
                yield tag, data[offset - size : offset]
        if any(data[offset:]):
            raise ValueError("it is cut short")


def function_record(notes: bytes, function: bytes) -> bytes | None:
    """A function's record in a notes file, which names its source. It begins as the one in a count file does."""
    unit = 1 if _gcc_major(_WORDS.unpack_from(notes)[1]) >= 12 else 4
    start = notes.find(function)
    return notes[start : start + unit * _WORDS.unpack_from(notes, start - _WORDS.size)[1]] if start > 0 else None


def _gcc_major(version: int) -> int:
    """GCC 12.2 writes ``B22*``. clang names the release that it imitates, as ``408*`` or ``B11*``."""
    first, second = (version >> 24) & 0xFF, (version >> 16) & 0xFF
    return (first - ord("A")) * 10 + second - ord("0") if first >= ord("A") else first - ord("0")
