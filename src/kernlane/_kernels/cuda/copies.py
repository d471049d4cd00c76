"""Copies of a project's CUDA sources with probes in them, laid out so that includes lead from one copy to the next."""

import codecs
import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernlane._kernels.events import Lines
from kernlane._kernels.probes import Place

if TYPE_CHECKING:
    from kernlane._kernels.cuda.source import CudaFile, Probe

_INDEX, _TREE = "index.json", "tree"
# Each probe is a variable of its own, so the names in a binary tell which statements were compiled into it.
# It is not volatile, so that an unrolled loop may set it once. No compiler may add a store to a path that has none.
PREAMBLE = b"""\
#ifndef KERNLANE_PROBE
#ifdef __CUDA_ARCH__
template <unsigned long long Id>
__device__ __forceinline__ void kernlane_probe() { __attribute__((used)) static unsigned char ran; ran = 1; }
#define KERNLANE_PROBE(id) ::kernlane_probe<id##ull>();
#else
#define KERNLANE_PROBE(id)
#endif
#endif
"""
_VARIABLE = re.compile(rb"_ZZ14kernlane_probeILy(\d+)EEvvE3ran")


def write_copies(folder: Path, root: Path, files: Mapping[str, "CudaFile"]) -> None:
    """`files` is by path from `root`. Whatever else is beside them gets a link."""
    for name, file in files.items():
        (copy := folder / _TREE / name).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(with_probes(root, name, file))
    for parent in {parent for name in files for parent in Path(name).parents}:
        for entry in (root / parent).iterdir():
            if not os.path.lexists(link := folder / _TREE / parent / entry.name):
                link.symlink_to(entry)
    places = {
        number: (str(root / name), probe.lines) for name in files for number, probe in _numbered(name, files[name])
    }
    (folder / _INDEX).write_text(json.dumps({"root": str(root), "places": places}))


def with_probes(root: Path, name: str, file: "CudaFile") -> bytes:
    """Every line keeps its number, and messages name the original."""
    insertions = []
    for number, probe in _numbered(name, file):
        insertions.append((probe.at, 1, b"%s KERNLANE_PROBE(%d) " % (b"{" if probe.closes_at else b"", number)))
        insertions += [(probe.closes_at, 0, b"}")] if probe.closes_at else []
    pieces: list[bytes] = []
    done = 0
    for at, _, added in sorted(insertions):
        pieces += (file.text[done:at], added)
        done = at
    text = b"".join([*pieces, file.text[done:]]).removeprefix(codecs.BOM_UTF8)
    path = os.fsencode(root / name).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'%s#line 1 "%s"\n%s' % (PREAMBLE, path, text)


def _numbered(name: str, file: "CudaFile") -> Iterator[tuple[int, "Probe"]]:
    """A probe in a binary from before an edit has a number that no probe has now."""
    digest = hashlib.sha256(file.text).hexdigest()
    for probe in (probe for function in file.functions for probe in function.probes):
        yield int(hashlib.sha256(os.fsencode(f"{name} {digest} {probe}")).hexdigest()[:15], 16), probe


class ProbedCopies:
    """Reads what `write_copies` has written, if it has."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @functools.cached_property
    def _index(self) -> Any:
        return json.loads(path.read_bytes()) if (path := self._folder / _INDEX).exists() else None

    def of(self, source: Path) -> Path | None:
        if not (self._index and (source := source.resolve()).is_relative_to(self._index["root"])):
            return None
        return copy if (copy := self._folder / _TREE / source.relative_to(self._index["root"])).exists() else None

    def probes_in(self, binary: bytes) -> dict[str, list[Place]]:
        """By the name of each probe's variable."""
        places = self._index["places"] if self._index else {}
        found = {match[0].decode(): match[1].decode() for match in _VARIABLE.finditer(binary)}
        return {name: [places[number]] for name, number in found.items() if number in places}

    def lines_in(self, binary: bytes) -> Iterator[Lines]:
        """Those that were compiled into it."""
        return ({file: lines} for [(file, lines)] in self.probes_in(binary).values())
