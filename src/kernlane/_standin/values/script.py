"""``python -m`` this with a script's path runs the script as ``python`` would, but with guards."""

import sys
from pathlib import Path
from types import ModuleType

from kernlane._standin.install import INSTALLATION
from kernlane._standin.tally import Fact, describe
from kernlane._standin.values.excuses import is_a_value_check
from kernlane._standin.values.guards import compile_with_guards


def _run(script: Path) -> None:
    sys.modules["__main__"] = main = ModuleType("__main__")
    main.__file__, sys.path[0] = str(script), str(script.resolve().parent)
    try:
        exec(compile_with_guards(str(script)), vars(main))
    except AssertionError as error:
        if not is_a_value_check(error, INSTALLATION.state):  # The worker sees only how the script ends.
            INSTALLATION.state.tally.add(Fact.FAULT, describe(error))
        raise


if __name__ == "__main__":
    del sys.argv[0]
    _run(Path(sys.argv[0]).absolute())
