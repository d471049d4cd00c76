"""Tilus, which compiles each schedule of a script with nvcc."""

import re
from pathlib import Path
from typing import Any

from kernlane._jits.description import Jit

_OPT_IN = re.compile(r"cudaFuncAttributeMaxDynamicSharedMemorySize, (\d+)\)")


def library_of(program: Any) -> Path:
    return Path(program.program_dir, "module", "lib.so")


def shared_memory_of(library: Path) -> int:
    """The source beside it asks for any that is beyond what a block has by default."""
    source = library.with_name("source.cu")
    return max(map(int, _OPT_IN.findall(source.read_text()) if source.exists() else ()), default=0)


TILUS = Jit(
    name="tilus",
    cache_variables=("TILUS_CACHE_DIR",),
    compile_prefixes=("TILUS_",),
    import_prefixes=("TILUS_",),
    compilers=("nvcc",),
    adapter="kernlane._standin.adapters.tilus:attach",
    coverage_adapter="kernlane._kernels.adapters.tilus:attach",
)
