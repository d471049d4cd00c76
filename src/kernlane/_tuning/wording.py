"""What a failure says about the configurations that its test ran with."""

from kernlane._model.request import Autotune
from kernlane._tuning.sweep import Blame

TITLE = "Kernlane's choice of configurations"


def describe_blame(blame: Blame, mode: Autotune) -> str:
    undoing = (
        f"--autotune {mode} runs configurations that a tuner may never pick. `--autotune tune` leaves the choice to "
        "the tuner. So does tool.kernlane.autotune.exempt, for the tests that it lists."
    )
    return "\n".join([f"{blame.explanation}:", *(f"    {config}" for config in blame.configs), undoing])
