"""What every pytest process of a run is told."""

import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernlane._build.ctest import Binaries
from kernlane._config.settings import Project
from kernlane._devices.device import Device
from kernlane._impact.changes import Impact
from kernlane._model.ctest import CTest
from kernlane._model.request import RunRequest
from kernlane._sanitize.tool import Tool
from kernlane._selection.examples import Examples
from kernlane._selection.listed import Listed
from kernlane._standin.gpu import Gpu
from kernlane._state.history import HistoryEntry


@dataclass(frozen=True)
class CTestPlan:
    program: str
    trees: tuple[Path, ...]
    """The folders in which `program` lists the tests."""
    tests: tuple[CTest, ...]
    """Each comes after those that it must follow."""
    binaries: Binaries
    alone: bool = False
    """Whether the run asks for no other test."""
    by_default: bool = False
    """Whether they run only because no path was given."""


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
    past: Mapping[str, HistoryEntry] = field(default_factory=dict)
    size: str = "full"
    examples: Examples = field(default_factory=Examples)
    chooser: Listed | Impact | None = None
    isolate: str = "none"
    side: str | None = None
    """In ``kernlane bench``, ``base`` or ``current``."""
    log: Path = Path(os.devnull)
    """The command's ``run.log``, to which the other processes of the run append."""
    ctest: CTestPlan | None = None
    own_modules: tuple[str, ...] | None = None
    """The checkout's top-level packages and modules, if the run checks where the tests had them from."""
    backtraces: str | None = None
    """The library that writes a crash's native stack."""
    tool: Tool | None = None
    """What each worker runs under."""

    @property
    def compiles_ahead(self) -> bool:
        return self.request.compile_ahead and any(device.arch for device in self.devices)

    @property
    def file(self) -> Path:
        return self.scratch / "plan"

    @property
    def journal(self) -> Path:
        return self.scratch / "journal"

    @property
    def pytest_args(self) -> list[str]:
        """The plan travels in the arguments, which reach xdist's workers but not a pytest that a test starts."""
        ours = ["-p", "kernlane._plugin.in_run", f"--kernlane-plan={self.file}", "--continue-on-collection-errors"]
        given = " ".join(
            [*self.request.pytest_args, *(os.environ.get(f"PYTEST_{x}", "") for x in ("PLUGINS", "ADDOPTS"))]
        )
        # Autoloading may be off. But pytest refuses to load a plugin under a second name.
        xdist = ["-p", "xdist"] if self.request.runner == "xdist" and "xdist.plugin" not in given else []
        return [*ours, *xdist, *self.paths, *self.request.pytest_args]

    def save(self) -> None:
        self.file.write_bytes(pickle.dumps(self))


@dataclass(frozen=True)
class Role:
    """What sets one pytest process apart, from before its conftests load. The default suits a run with no pool."""

    standin: Gpu | None = None
    """The GPU that it pretends to have, in place of any device."""
    capability: str | None = None
    pooled: bool = False
    precompiles: bool = False
    lists: bool = True
    """Whether its collection decides which tests the run has. Any other keeps all, so as to have those it is given."""
    has_every_file: bool = True
    """Unset for an older revision, which may lack what the run's exclusions name."""
    devices: tuple[Device, ...] | None = None
    """Those that its tests can be given, if not all of the plan's."""

    def devices_of(self, plan: Plan) -> tuple[Device, ...]:
        return () if self.standin else plan.devices if self.devices is None else self.devices


def load_plan(file: str) -> Plan:
    plan: Plan = pickle.loads(Path(file).read_bytes())
    return plan
