"""What every pytest process of a run is told."""

import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernlane._config.settings import Project
from kernlane._devices.device import Device
from kernlane._impact.changes import Impact
from kernlane._model.request import RunRequest
from kernlane._selection.examples import Examples
from kernlane._selection.listed import Listed
from kernlane._standin.gpu import Gpu
from kernlane._state.history import Past


@dataclass(frozen=True)
class Plan:
    project: Project
    request: RunRequest
    scratch: Path
    """A private folder that lasts as long as the run."""
    paths: tuple[str, ...]
    devices: tuple[Device, ...]
    libraries: tuple[str, ...]
    """The native libraries that were built, by their path below the import root."""
    past: Mapping[str, Past] = field(default_factory=dict)
    size: str = "full"
    examples: Examples = field(default_factory=Examples)
    chooser: Listed | Impact | None = None
    isolate: str = "none"
    side: str | None = None
    """In ``kernlane bench``, ``base`` or ``current``."""
    standin: Gpu | None = None
    """In a worker's own copy of the plan, the stand-in that it has in place of devices."""
    ahead: bool = False
    """Likewise, whether it only compiles ahead."""
    name: str = "plan"
    log: Path = Path(os.devnull)
    """The command's ``run.log``, to which the other processes of the run append."""

    @property
    def compiles_ahead(self) -> bool:
        return self.request.compile_ahead and any(device.arch for device in self.devices)

    @property
    def file(self) -> Path:
        return self.scratch / self.name

    @property
    def journal(self) -> Path:
        """Nobody reads that of the workers that compile ahead, so they can decide nothing."""
        return self.scratch / ("journal-ahead" if self.ahead else "journal")

    @property
    def pytest_args(self) -> list[str]:
        """The plan travels in the arguments, which reach xdist's workers but not a pytest that a test starts."""
        ours = ["-p", "kernlane._plugin.in_run", f"--kernlane-plan={self.file}", "--continue-on-collection-errors"]
        xdist = ["-p", "xdist"] if self.request.runner == "xdist" else []
        return [*ours, *xdist, *self.paths, *self.request.pytest_args]

    def save(self) -> None:
        self.file.write_bytes(pickle.dumps(self))


def load_plan(file: str) -> Plan:
    plan: Plan = pickle.loads(Path(file).read_bytes())
    return plan
