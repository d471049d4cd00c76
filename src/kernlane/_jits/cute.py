"""CuTe DSL, whose package is ``cutlass``. It has a compiler of its own, which runs in the process."""

import importlib

from kernlane._jits.description import Jit


def compiled_function_classes() -> set[type]:
    """For the adapters: each has its own way to launch."""
    importlib.import_module("cutlass.cutlass_dsl.tvm_ffi_provider")
    classes = [importlib.import_module("cutlass.base_dsl.jit_executor").JitCompiledFunction]
    for kind in classes:
        classes += kind.__subclasses__()
    return set(classes)


CUTE = Jit(
    name="cutlass",
    cache_variables=("CUTE_DSL_CACHE_DIR",),
    compile_prefixes=("CUTE_DSL_",),
    import_prefixes=("CUTE_DSL_",),
    compile_functions={"cutlass.base_dsl.dsl": "BaseDSL.compile_and_cache"},
    adapter="kernlane._standin.adapters.cute:attach",
    coverage_adapter="kernlane._kernels.adapters.cute:attach",
)
