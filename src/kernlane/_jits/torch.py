"""torch, which compiles C++ extensions and Inductor's kernels."""

import sys

from kernlane._jits.description import Jit, Query
from kernlane._jits.torch_settings import torch_settings

NUMPY_PREFIXES = ("OMP_", "MKL_", "OPENBLAS_", "KMP_", "NPY_")
"""NumPy and the thread pools under it read these as they load. Importing torch imports NumPy."""

# Functions such as is_tf32_supported and torch.accelerator.is_available only call these, so they need no entry.
_QUERIES = (
    Query("torch", "cuda.is_available"),
    Query("torch", "cuda.device_count"),
    Query("torch", "cuda.current_device"),
    Query("torch", "cuda.get_device_properties"),
    Query("torch", "cuda.get_device_capability"),
    Query("torch", "cuda.get_device_name"),
    Query("torch", "cuda.get_arch_list"),
    Query("torch", "cuda.can_device_access_peer"),
    Query("torch", "cuda.is_bf16_supported", repeated=False),  # Before Ampere, it makes a tensor to find out.
    Query("torch", "cuda.mem_get_info", cached=False, repeated=False),
    Query("torch", "accelerator.current_accelerator"),
    Query("torch", "accelerator.current_device_index"),
    Query("torch", "accelerator.get_device_capability"),
    Query("torch", "accelerator.get_memory_info", cached=False, repeated=False),
    Query("torch", "backends.cudnn.version"),
    Query("torch", "_C._cuda_getDeviceCount"),
)


def _tell_dynamo(original: object, wrapper: object) -> None:
    """Dynamo lists the functions that it knows as it is imported, so an earlier import has listed the original."""
    if folding := sys.modules.get("torch._dynamo.variables.torch"):
        for name in ("constant_fold_functions", "constant_fold_functions_need_guards"):
            if original in (table := getattr(folding, name, {})):
                table[wrapper] = table[original]
    if rule_map := getattr(sys.modules.get("torch._dynamo.trace_rules"), "get_torch_obj_rule_map", None):
        rule_map.cache_clear()


TORCH = Jit(
    name="torch",
    preloadable=True,
    cache_variables=("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR"),
    import_prefixes=(*NUMPY_PREFIXES, "TORCH", "PYTORCH"),
    compilers=("nvcc", "hipcc"),
    build_tools=("ninja",),
    adapted_module="torch.utils.cpp_extension",
    adapter="kernlane._standin.adapters.torch_extensions:attach",
    coverage_adapter="kernlane._kernels.adapters.torch_extensions:attach",
    queries=_QUERIES,
    after_wrapping=_tell_dynamo,
    settings=torch_settings,
)
