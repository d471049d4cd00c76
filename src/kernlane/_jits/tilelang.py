"""TileLang, with the TVM that it bundles."""

from types import ModuleType

from kernlane._jits.description import Jit, Note, Query
from kernlane._jits.torch import TORCH

_QUERIES = (
    # Every property of a TVM device comes from here, free memory included.
    Query("tvm.runtime._ffi_api", "GetDeviceAttr", cached=False, repeated=False),
    Query("tilelang.carver.arch.driver.cuda_driver", "get_device_attribute"),
)


def _guard_the_cache_switch(tilelang: ModuleType, note: Note) -> object | None:
    from kernlane._jits.cache_switch import CacheSwitch  # It imports pytest.

    if not {"is_cache_enabled", "enable_cache"} <= vars(tilelang).keys():
        return None
    return CacheSwitch("TileLang", tilelang.is_cache_enabled, tilelang.enable_cache, note)


TILELANG = Jit(
    name="tilelang",
    cache_variables=("TILELANG_CACHE_DIR",),
    compile_prefixes=("TILELANG_", "TVM_"),
    import_prefixes=(*TORCH.import_prefixes, "TILELANG_", "TVM_"),
    compilers=("nvcc", "hipcc", "bisheng", "ccec"),
    compile_functions={"tilelang.jit.kernel": "JITKernel._compile_and_create_adapter"},
    queries=_QUERIES,
    adapter="kernlane._standin.adapters.tilelang:attach",
    worker_guard=_guard_the_cache_switch,
)
