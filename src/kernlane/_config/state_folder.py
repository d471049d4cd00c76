"""Where a project's builds, history and reports live."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from kernlane._os.files import private_temporary_folder

NAME = ".kernlane"
VARIABLE = "KERNLANE_STATE_DIR"


def state_elsewhere(root: Path, env: Mapping[str, str]) -> Path | None:
    """``None`` for the usual place, in the checkout. Each checkout has its own, since builds name their sources."""
    if not env.get(VARIABLE) and (os.access(root, os.W_OK) or os.access(root / NAME, os.W_OK)):
        return None
    name = f"{root.name}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:8]}"
    if chosen := env.get(VARIABLE):
        return Path(chosen).resolve() / name
    cache = Path(env.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    nearest = next(folder for folder in (cache, *cache.absolute().parents) if os.access(folder, os.F_OK))
    is_usable = cache.is_absolute() and os.access(nearest, os.W_OK)
    return (cache / "kernlane" if is_usable else private_temporary_folder() / "state") / name
