"""Triton."""

import sys
from types import ModuleType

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


def _hash_own_files(_triton: ModuleType) -> None:
    """Triton otherwise spends half a second on this at each process's first launch."""
    for home in ("triton.runtime.cache", "triton.compiler.compiler"):
        if triton_key := getattr(sys.modules.get(home), "triton_key", None):
            triton_key()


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
    warm_up=_hash_own_files,
    launch_imports=("triton.experimental.gluon.nvidia.hopper", "triton.tools.tensor_descriptor"),
)
