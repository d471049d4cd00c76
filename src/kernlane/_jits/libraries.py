"""The libraries that compile kernels, and what the rest of Kernlane asks about them all.

To support another library, describe it in a file beside this one, and add the description to `JITS`.
"""

import re

from kernlane._jits.cute import CUTE
from kernlane._jits.tilelang import TILELANG
from kernlane._jits.tilus import TILUS
from kernlane._jits.torch import NUMPY_PREFIXES, TORCH
from kernlane._jits.triton import TRITON

JITS = (TORCH, TRITON, TILELANG, TILUS, CUTE)

PRELOADABLE: tuple[str, ...] = ("numpy", *(jit.name for jit in JITS if jit.preloadable))
"""The modules whose import asks nothing of the GPU, in the order in which to import them."""
CACHE_VARIABLES = tuple(name for jit in JITS for name in jit.cache_variables)
KERNEL_COMPILERS = frozenset(program for jit in JITS for program in jit.compilers)
COMPILERS = KERNEL_COMPILERS | {"cc", "c++", "gcc", "g++", "clang", "clang++"}

_IMPORT_PREFIXES = {"numpy": NUMPY_PREFIXES} | {jit.name: jit.import_prefixes for jit in JITS}
_ANY_IMPORT_PREFIX = tuple(prefix for prefixes in _IMPORT_PREFIXES.values() for prefix in prefixes)
# scikit-learn sets these as it is imported, whether or not OpenMP has loaded by then.
_HARMLESS = ("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")
_COMPILE_PREFIXES = tuple(prefix for jit in JITS for prefix in jit.compile_prefixes)
_CHOOSES_A_CACHE_OR_A_TOOLKIT = re.compile(r"HOME|CUDA_HOME|NVCC_.*|.*CACHE.*")


def read_at_import(module: str, variable: str) -> bool:
    """Whether setting `variable` after `module` is imported may be too late.

    An unknown module may import any of the known ones. Libraries look their folders up only when they need them.
    """
    prefixes = _IMPORT_PREFIXES.get(module.partition(".")[0], _ANY_IMPORT_PREFIX)
    return variable.startswith(prefixes) and not variable.endswith("_DIR") and variable not in _HARMLESS


def affects_compiling(variable: str) -> bool:
    """Whether `variable` chooses a cache or a compiler, or changes what is compiled."""
    return variable.startswith(_COMPILE_PREFIXES) or bool(_CHOOSES_A_CACHE_OR_A_TOOLKIT.fullmatch(variable))
