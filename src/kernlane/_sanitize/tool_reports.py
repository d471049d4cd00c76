"""Reads what compute-sanitizer prints. Its XML would be easier to read, but is written only as the tool exits."""

import enum
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

NVIDIAS_KERNELS = ("cudnn_generated_", "nvjet_", "_xmma_", "ncclDevKernel")
"""Parts of their names, which no project would choose."""
_TORCHS_NAMESPACES = ("at::", "pytorch_flash::")

_PREFIX = "========= "
_SAYS_NOTHING = re.compile(r"COMPUTE-SANITIZER|\w+ SUMMARY: ")
_TOOL_FAILED = re.compile(r"Error: (Device not supported|Failed to init|Unable to|Could not)|Internal Sanitizer ")
_IN_A_KERNEL = re.compile(r"\bat (?P<kernel>.+?)\+0x[0-9a-f]+(?: in (?P<place>.+?:\d+))?(?: \[[\d,]+ hazards?\])?$")
_OF_THE_HOST = re.compile(r"\s*(Saved host backtrace|Host Frame:|in /|in \S+$)")
_LIBRARY = re.compile(r"\bin (?:.*/)?(?P<name>[^/]+?)\.so[.\d]*$")
_PASSES_LAUNCHES_ON = re.compile(r"libcuda(rt)?(-\w+)?|libsanitizer-\w+")
_A_VENDORS = re.compile(r"lib(cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|torch_cuda).*")


class Kind(enum.Enum):
    PROJECT = enum.auto()
    LIBRARY = enum.auto()
    """In a kernel of NVIDIA's or of torch's."""
    REMARK = enum.auto()
    """The tool warns of something other than a fault."""
    TOOL_FAILED = enum.auto()


@dataclass(frozen=True)
class Report:
    kind: Kind
    headline: str
    """What happened, in which kernel, and on which line."""
    details: str
    """Of its first occurrence."""
    count: int

    def __str__(self) -> str:
        more = [f"    and {self.count - 1} more like it"] * (self.count > 1)
        return "\n".join(filter(None, [self.headline, self.details, *more]))


def reports_in(text: str) -> list[Report]:
    """Those that differ only in the thread and the address are folded into one."""
    alike: dict[str, list[list[str]]] = defaultdict(list)
    for lines in _blocks(text):
        alike[_headline(lines)].append(lines)
    return [Report(_kind(first), line, _details(first), 1 + len(rest)) for line, (first, *rest) in alike.items()]


def _blocks(text: str) -> Iterator[list[str]]:
    """Only a report's first line is not indented."""
    body = "\n".join(line.removeprefix(_PREFIX.rstrip()).removeprefix(" ") for line in text.splitlines())
    for block in re.split(r"\n(?=\S)", body):
        if (lines := block.strip().splitlines()) and not _SAYS_NOTHING.match(lines[0]):
            yield lines


def _lines_of_the_headline(lines: list[str]) -> int:
    """The second line says where the fault is, or for a race, the other place."""
    return 2 if lines[1:] and _IN_A_KERNEL.search(lines[1]) else 1


def _headline(lines: list[str]) -> str:
    def where(match: re.Match[str]) -> str:
        return f"in {_bare(match['kernel'])}" + f" at {match['place']}" * bool(match["place"])

    parts = [_IN_A_KERNEL.sub(where, line.strip().removesuffix(".")) for line in lines[: _lines_of_the_headline(lines)]]
    return re.sub(r"^(Error|Warning): (?=Race)| at 0x[0-9a-f]+", "", " ".join(parts))


def _bare(kernel: str) -> str:
    """Without the result's type, a template's arguments, and the parameters."""
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)", "", kernel)) != kernel:
        kernel = shorter
    return kernel.split()[-1]


def _details(lines: list[str]) -> str:
    return "\n".join(line for line in lines[_lines_of_the_headline(lines) :] if not _OF_THE_HOST.match(line))


def _kind(lines: list[str]) -> Kind:
    """A kernel is a library's only if it has no lines, and its name or whoever launched it says so."""
    if not (place := next(filter(None, map(_IN_A_KERNEL.search, lines[:2])), None)):
        is_a_remark = lines[0].startswith("Warning: ") and "Race" not in lines[0]
        return Kind.TOOL_FAILED if _TOOL_FAILED.match(lines[0]) else Kind.REMARK if is_a_remark else Kind.PROJECT
    callers = (match["name"] for line in lines[2:] if (match := _LIBRARY.search(line)))
    launcher = next((name for name in callers if not _PASSES_LAUNCHES_ON.fullmatch(name)), "")
    replays_a_graph = any("GraphLaunch" in line or "CUDAGraph::replay" in line for line in lines)
    is_named = _bare(place["kernel"]).startswith(_TORCHS_NAMESPACES) or any(
        map(place["kernel"].__contains__, NVIDIAS_KERNELS)
    )
    is_a_librarys = is_named or (_A_VENDORS.fullmatch(launcher) and not replays_a_graph)
    return Kind.LIBRARY if is_a_librarys and not place["place"] else Kind.PROJECT
