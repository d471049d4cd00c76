"""Build and test projects made of Python, C++ and accelerator kernels.

PYTEST_DONT_REWRITE: a run imports this package before pytest starts, and pytest would warn of that.
"""

import importlib

TYPE_CHECKING = False  # Importing typing would slow the compilers' wrapper by a third.
if TYPE_CHECKING:
    from kernlane._kernels.coverage import KernelCoverage
    from kernlane._selection.sizes import sample, shape, size, tuning_timeout
    from kernlane._standin.install import target_scope
    from kernlane._standin.standin import StandIn
    from kernlane._tuning.tuning import Tuning
    from kernlane._util.threads import cap_threads

__all__ = [
    "KernelCoverage",
    "StandIn",
    "Tuning",
    "cap_threads",
    "sample",
    "shape",
    "size",
    "target_scope",
    "tuning_timeout",
]
__version__ = "0.2.0"

# Every pytest and every process of a run imports this package, so these load only when they are used.
_HOMES = {"StandIn": "kernlane._standin.standin", "target_scope": "kernlane._standin.install"}
_HOMES |= dict.fromkeys(("sample", "shape", "size", "tuning_timeout"), "kernlane._selection.sizes")
_HOMES |= {"cap_threads": "kernlane._util.threads", "Tuning": "kernlane._tuning.tuning"}
_HOMES |= {"KernelCoverage": "kernlane._kernels.coverage"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'kernlane' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
