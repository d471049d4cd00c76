"""``kernlane clean``."""

from pathlib import Path

from kernlane._config.settings import Project
from kernlane._model.errors import ExitCode, UsageError
from kernlane._os.files import LOCK_NAME, in_use, remove
from kernlane._util.text import say

_LEARNED = ("history.json", "history.damaged", "dependencies.json", "compiled.json", "collection.json")


def clean(project: Project, *, history: bool) -> int:
    """Delete the builds, the caches and the reports, and with `history` that too."""
    state = project.state
    if any(map(in_use, filter(Path.is_dir, [*state.glob("runs/*"), *state.glob("build/*"), *state.glob("bench")]))):
        raise UsageError(f"a run is using {state}. Let it finish, or stop it, and clean again.")
    names = ["bench", "build", "compilers", "jit", "last-run", "out", "runs", *(_LEARNED if history else ())]
    found = [name for name in names if (state / name).exists()]
    for name in found:
        remove(state / name)
    remove(state / LOCK_NAME)
    say(f"removed {', '.join(found)} from {state}" if found else "there was nothing to remove")
    return ExitCode.OK
