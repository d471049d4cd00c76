"""What the tuning adapters of one process share."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kernlane._model.request import Autotune
from kernlane._tuning.record import Orders, Record
from kernlane._util.stopwatch import Stopwatch


@dataclass(frozen=True)
class Setup:
    """The same in every process of a run."""

    mode: Autotune
    seed: int | None
    adapters: Mapping[str, str]
    """The function that attaches each JIT, by the module whose import calls for it."""
    folder: str
    """It lasts as long as the run."""
    locks: str
    """The folder of the host's locks."""
    cores: int

    def describe(self) -> str:
        return json.dumps(asdict(self))


class Session:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.record = Record(Path(setup.folder), Orders(setup.mode))
        self.stopwatch = Stopwatch()
        """Runs while a tuner searches, its compiles included."""
        self.unhooked: dict[str, str] = {}
        """Why adapters could not be attached, by module."""
        self._orders = self.record.between_tests
        self._choices: dict[tuple[int, str], dict[Any, Any]] = {}
        self._restoring = ExitStack()

    @property
    def orders(self) -> Orders:
        """New orders begin a run of a test, for which each tuner chooses afresh."""
        if (orders := self.record.orders()) is not self._orders:
            self._orders = orders
            self._choices.clear()
            self._restoring.close()
        return orders

    def choices_of(self, owner: object, name: str) -> dict[Any, Any]:
        """What stands for the dictionary `owner.name` under the present orders. New ones put the dictionary back."""
        if (key := (id(owner), name)) not in self._choices:
            self._restoring.callback(setattr, owner, name, getattr(owner, name))
            self._choices[key] = {}
        return self._choices[key]
