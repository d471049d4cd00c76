"""Loads AddressSanitizer's runtime into each Python of a run, and into no other program. nvcc crashes under it."""

import os
import sys

VARIABLE = "KERNLANE_PRELOAD"
_USERS_OWN = "KERNLANE_PRELOADED_BESIDE"


def start_with(libraries: str) -> None:
    """They must come before the C library, so this process executes itself once more."""
    if (own := os.environ.pop(_USERS_OWN, None)) is None:
        own = os.environ.get("LD_PRELOAD", "")
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "LD_PRELOAD": f"{libraries} {own}", _USERS_OWN: own})
    del os.environ["LD_PRELOAD"]
    os.environ.update({"LD_PRELOAD": own} if own else {})
