"""Triton."""

from kernlane._jits.description import Jit, Query

_NVIDIA, _AMD = "triton.backends.nvidia.driver", "triton.backends.amd.driver"

# A driver's is_active and get_current_target ask torch, or else these. They stay unwrapped because is_active also
# imports torch, and a driver that is made without torch launches on the wrong stream.
_QUERIES = (
    Query(_NVIDIA, "_cuda_driver_is_active"),
    Query(_NVIDIA, "CudaUtils.get_device_properties", set_by_init=True),
    Query(_NVIDIA, "CudaUtils.get_device_capability", set_by_init=True),
    Query(_NVIDIA, "CudaUtils.get_current_device", set_by_init=True, repeated=False),
    Query(_AMD, "HIPUtils.get_device_properties", set_by_init=True),
)


TRITON = Jit(
    name="triton",
    preloadable=True,
    cache_variables=("TRITON_CACHE_DIR",),
    compile_prefixes=("TRITON_",),
    import_prefixes=("TRITON_",),
    compilers=("ptxas", "ptxas-blackwell"),
    compile_functions={"triton.compiler": "compile"},
    queries=_QUERIES,
    adapter="kernlane._standin.adapters.triton:attach",
    coverage_adapter="kernlane._kernels.adapters.triton:attach",
    tuning_adapter="kernlane._tuning.adapters.triton:attach",
    # Triton otherwise hashes its own files for half a second at each process's first launch. The function has moved.
    slow_constants=(("triton.runtime.cache", "triton_key"), ("triton.compiler.compiler", "triton_key")),
)
