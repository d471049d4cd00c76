"""The device functions of all of a project's CUDA sources."""

from collections.abc import Iterable
from pathlib import Path

from kernlane._build.sources import HEADERS
from kernlane._kernels.cuda.source import CudaFile, parse_cuda, qualifier_macros


def cuda_files(root: Path, names: Iterable[str]) -> dict[str, CudaFile]:
    """Those of the files that have device functions."""
    texts = {name: (root / name).read_bytes() for name in names if name.endswith((".cu", *HEADERS))}
    macros = sorted(set().union(*map(qualifier_macros, texts.values())))
    return {name: file for name, text in texts.items() if (file := parse_cuda(text, macros)).functions}
