"""Recognises what keeps a test from being compiled through no fault of its own."""

import re

from kernlane._standin.tally import describe
from kernlane._standin.values.excuses import modules_of, passed_through

_WITHOUT_AN_ADAPTER = ("cuda.tile", "cupy", "deep_gemm", "jax", "numba.cuda", "numba_cuda", "pycuda", "taichi", "warp")
_NO_DRIVER = re.compile(
    r"libcuda\.so|driver version is insufficient|[Nn]o CUDA-capable device|no NVIDIA driver"
    r"|driver library cannot be found|CUDA_ERROR_(NO_DEVICE|STUB_LIBRARY)|cudaError(NoDevice|InsufficientDriver)"
)
_NO_NCCL = re.compile(r"doesn't have NCCL built in|ProcessGroupNCCL is only supported with GPUs")
_MISSING_HEADER = re.compile(
    r"fatal error: '?(\S+?)'?(?:: No such file| file not found)|cannot open source file \"(.+?)\""
)
_OF_A_LIBRARY = re.compile(
    r"(cub|cute|cutlass|thrust|ATen|c10|torch|pybind11)/|cu(blas|da|dnn|fft|rand|solver|sparse)|nccl|nv|(Python|mpi)\.h"
)


def missing_header(message: str) -> str | None:
    """One in quotes that no known library has is the project's own, and so the project's fault."""
    if not (match := _MISSING_HEADER.search(message)):
        return None
    header = match[1] or match[2]
    if re.search(rf'include\s*"{re.escape(header)}"', message) and not _OF_A_LIBRARY.match(header):
        return None
    return f"it needs the header {header}, which is not installed"


def missing_gpu(error: BaseException) -> str | None:
    """For an error from a library that has gone to look for a real GPU."""
    if _NO_NCCL.search(describe(error)):
        return "it uses NCCL, which needs real GPUs"
    known = next((name for name in _WITHOUT_AN_ADAPTER if passed_through(error, name)), None)
    if not known and not _NO_DRIVER.search(describe(error)):
        return None
    packages = [module.partition(".")[0] for module in modules_of(error)]
    name = known or next(each for each in reversed(packages) if each not in ("ctypes", "importlib", "subprocess"))
    return f"{name} needs a real GPU, since it has no adapter for compiling without one"
