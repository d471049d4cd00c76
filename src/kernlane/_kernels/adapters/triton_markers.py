"""The markers that Kernlane has Triton's front end emit, and what Triton's passes make of them.

A marker is inline assembly with a side effect, so a pass keeps it behind the conditions of its statements. In the PTX
it is a comment, which then becomes a store to a probe.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator

from kernlane._kernels.probes import Place

PROBES = "kernlane_probes"
"""The name of the array in the module."""

_MARKER = re.compile(r"// kernlane probe ([0-9a-f]+)")


def marker_for(place: Place) -> str:
    return f"// kernlane probe {json.dumps(place).encode().hex()}"


def with_probes(ptx: str) -> tuple[str, list[Place]]:
    """Also gives what each probe stands for."""
    if not (numbers := {marker: number for number, marker in enumerate(dict.fromkeys(_MARKER.findall(ptx)))}):
        return ptx, []
    ptx = _MARKER.sub(lambda match: f"st.global.u8 [{PROBES}+{numbers[match[1]]}], 1;", ptx)
    declaration = f".visible .global .align 1 .b8 {PROBES}[{len(numbers)}];"
    ptx = re.sub(r"^\.address_size \d+$", rf"\g<0>\n{declaration}", ptx, count=1, flags=re.MULTILINE)
    return ptx, list(map(_place_of, numbers))


def unsound(ttir: str, ttgir: str) -> list[Place]:
    """The places whose probes tell nothing, by a kernel's IR before and after the passes for a GPU.

    Hopper's warp specialisation drops the markers of the loop that it splits. The pipeliner copies an ``if`` into the
    iterations that look ahead, and sends those that are out of range into its ``else``.
    """
    before, after = Counter(_MARKER.findall(ttir)), Counter(_MARKER.findall(ttgir))
    copied = {marker for marker in _in_an_else(ttir) if after[marker] > before[marker]}
    return [_place_of(marker) for marker in before if not after[marker] or marker in copied]


def _in_an_else(ir: str) -> Iterator[str]:
    depth = None
    for line in ir.splitlines():
        indent = len(line) - len(line.lstrip())
        if depth is not None and indent > depth:
            yield from _MARKER.findall(line)
        else:
            depth = indent if line.lstrip().startswith("} else {") else None


def _place_of(marker: str) -> Place:
    file, lines = json.loads(bytes.fromhex(marker))
    return file, lines
