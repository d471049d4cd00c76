"""What each kernel of a cubin needs of a GPU. The toolkit's cuobjdump would tell, but pip's toolkit lacks it."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile

from kernlane._model.kernels import Resources

_CUBIN = re.compile(rb"\x7fELF\x02\x01\x01.{11}\xbe\x00", re.DOTALL)
"""The start of an ELF file whose machine is CUDA."""
_SIZED, _REGISTERS, _STACK = 4, 0x2F, 0x12
_IS_AN_ENTRY = 0x10


@dataclass(frozen=True)
class Entry:
    name: str
    capability: tuple[int, int]
    resources: Resources
    """Its shared memory is only what is static."""


def entries_in(binary: bytes) -> Iterator[Entry]:
    """`binary` is a cubin, or anything that holds some uncompressed."""
    for match in _CUBIN.finditer(binary):
        yield from _entries_of(binary[match.start() :])


def _entries_of(cubin: bytes) -> Iterator[Entry]:
    elf = ELFFile(io.BytesIO(cubin))
    sections = {section.name: section for section in elf.iter_sections()}
    if ".nv.info" not in sections:
        return
    version = elf["e_flags"] >> (8 if elf["e_ident"]["EI_ABIVERSION"] >= 8 else 0) & 0xFF
    facts = dict(_facts_in(sections[".nv.info"].data()))
    symbols = sections[".symtab"]
    for number, symbol in enumerate(symbols.iter_symbols()):  # type: ignore[attr-defined]
        if cubin[symbols["sh_offset"] + number * symbols["sh_entsize"] + 5] & _IS_AN_ENTRY:
            shared = sections.get(f".nv.shared.{symbol.name}")
            # From sm_90 on, the section also has the first KiB, which is the driver's.
            static = max(0, shared["sh_size"] - 1024 * (version >= 90)) if shared else 0
            needs = Resources(facts.get((_REGISTERS, number), 0), facts.get((_STACK, number), 0), static)
            yield Entry(symbol.name, divmod(version, 10), needs)


def _facts_in(info: bytes) -> Iterator[tuple[tuple[int, int], int]]:
    """A number, by its attribute and the symbol that it is about."""
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        if form == _SIZED and size == 8:
            symbol, value = struct.unpack_from("<II", info, at + 4)
            yield (attribute, symbol), value
        at += 4 + size * (form == _SIZED)
