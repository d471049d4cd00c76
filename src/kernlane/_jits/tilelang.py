"""TileLang, with the TVM that it bundles."""

import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from kernlane._jits.description import Jit, Query, Setting
from kernlane._jits.torch import TORCH

_QUERIES = (
    # Every property of a TVM device comes from here, free memory included.
    Query("tvm.runtime._ffi_api", "GetDeviceAttr", cached=False, repeated=False),
    Query("tilelang.carver.arch.driver.cuda_driver", "get_device_attribute"),
)


def _settings(tilelang: ModuleType) -> Iterator[Setting]:
    """With the cache left off, whichever tests came next on that worker would compile afresh."""
    if {"is_cache_enabled", "enable_cache", "disable_cache"} <= vars(tilelang).keys():
        switch = {True: tilelang.enable_cache, False: tilelang.disable_cache}
        yield Setting("TileLang's cache", tilelang.is_cache_enabled, lambda is_on: switch[bool(is_on)]())


# A kernel that comes from the disk has only its host code to tell its shared memory. With tvm_ffi, that is the last
# argument of the launch.
_LAST_ARGUMENT = re.compile(r"v_int64\) = \(\(int64_t\)(\d+)\);\n(?:.*\n){3}\s*if \((\w+)_packed == NULL\)")
_OPT_IN = re.compile(r"cudaFuncAttributeMaxDynamicSharedMemorySize, (\d+)\)")


def shared_memory_of(adapter: Any) -> int:
    """The most dynamic shared memory that one of a compiled kernel's launches asks for."""
    device, host = adapter.get_kernel_source(kernel_only=True), adapter.get_host_source() or ""
    launches = [size for size, name in _LAST_ARGUMENT.findall(host) if re.search(rf"\b{name}\(", device)]
    built = adapter.device_mod.functions.values() if getattr(adapter, "device_mod", None) else ()
    declared = [function.attrs.get("dyn_shared_memory_buf", 0) for function in built]
    return max(map(int, (0, *declared, *launches, *_OPT_IN.findall(host))))


TILELANG = Jit(
    name="tilelang",
    cache_variables=("TILELANG_CACHE_DIR",),
    own_build_variables={"TILELANG_KERNEL_CACHE_USE_LIB_STAMP": "1"},
    compile_prefixes=("TILELANG_", "TVM_"),
    import_prefixes=(*TORCH.import_prefixes, "TILELANG_", "TVM_"),
    compilers=("nvcc", "hipcc", "bisheng", "ccec"),
    compile_functions={"tilelang.jit.kernel": "JITKernel._compile_and_create_adapter"},
    queries=_QUERIES,
    adapter="kernlane._standin.adapters.tilelang:attach",
    coverage_adapter="kernlane._kernels.adapters.tilelang:attach",
    tuning_adapter="kernlane._tuning.adapters.tilelang:attach",
    settings=_settings,
)
