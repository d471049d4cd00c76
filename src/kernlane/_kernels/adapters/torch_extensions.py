"""``torch.utils.cpp_extension.load``: the kernels whose names are in its objects count as compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

from kernlane._kernels.coverage import KernelCoverage

__tracebackhide__ = True


def attach(kernels: KernelCoverage) -> None:
    @kernels.wrap(cpp_extension, "_run_ninja_build")
    def build(original: Callable[..., None], build_directory: str, *args: Any, **kwargs: Any) -> None:
        original(build_directory, *args, **kwargs)
        for path in Path(build_directory).glob("*.cuda.o"):
            kernels._session.built_cuda(path.read_bytes())
