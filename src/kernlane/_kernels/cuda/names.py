"""Without probes, a ``__global__`` function counts as compiled if a binary has its name."""

import functools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from kernlane._kernels.events import Lines

if TYPE_CHECKING:
    from kernlane._kernels.cuda.source import CudaFile


class KernelNames:
    """The command writes them to `path`, for the processes of its run to read."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, root: Path, files: Mapping[str, "CudaFile"]) -> None:
        kernels = [
            (function.name.rpartition("::")[2], {str(root / name): function.statements})
            for name, file in files.items()
            for function in file.functions
            if function.is_a_kernel
        ]
        self._path.write_text(json.dumps(kernels))

    @functools.cached_property
    def _kernels(self) -> list[tuple[str, Lines]]:
        return json.loads(self._path.read_bytes()) if self._path.exists() else []

    def found_in(self, binary: bytes) -> Iterator[tuple[str, Lines]]:
        for name, lines in self._kernels:
            if os.fsencode(f"{len(name)}{name}") in binary or os.fsencode(f"\0{name}\0") in binary:
                yield name, lines
