"""Sets a run's tuners up, and afterwards names the configurations of the tests that crashed or hung."""

import importlib.metadata
from collections.abc import Iterable, Iterator

from msgspec import structs

from kernlane._jits.libraries import JITS
from kernlane._model.results import Outcome, Verdict
from kernlane._os import host
from kernlane._os.files import locks_folder
from kernlane._plan import Plan
from kernlane._tuning import boot
from kernlane._tuning.record import left_by_dead_processes
from kernlane._tuning.session import Setup
from kernlane._tuning.sweep import Blame
from kernlane._tuning.wording import describe_blame


class TuningStep:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._folder = plan.scratch / "tuning"
        self._folder.mkdir()

    def environment(self) -> dict[str, str]:
        request, folder = self._plan.request, str(self._folder)
        adapters = {jit.name: jit.tuning_adapter for jit in JITS if jit.tuning_adapter}
        adapters |= {entry.name: entry.value for entry in importlib.metadata.entry_points(group="kernlane.tuners")}
        adapters |= self._plan.project.settings.autotune.adapters
        setup = Setup(request.autotune, request.seed, adapters, folder, str(locks_folder()), host.cpu_count())
        return {boot.VARIABLE: setup.describe()}

    def explained(self, tests: Iterable[Verdict]) -> Iterator[Verdict]:
        unfinished = dict(left_by_dead_processes(self._folder))
        for test in tests:
            choices = unfinished.get(test.id) if test.outcome in (Outcome.CRASHED, Outcome.TIMEOUT) else None
            if choices and (configs := choices.names):
                text = describe_blame(Blame("The test had these configurations", configs), self._plan.request.autotune)
                test = structs.replace(test, configs=configs, message=f"{test.message}\n\n{text}")
            yield test
