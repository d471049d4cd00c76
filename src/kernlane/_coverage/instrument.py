"""Instruments a build for gcov, with no edit to the project's files."""

from dataclasses import dataclass
from pathlib import Path

from kernlane._build.backends.backend import Backend
from kernlane._build.compilers.own_code import compile_own
from kernlane._util.installed import is_installed

_HUB, _SHIM = "libkernlane_hub.so", "shim.o"
_WRAPPED = ("_exit", "__cudaRegisterFatBinary", "__cudaRegisterFunction")

COMPILE_FLAGS = ("--coverage", "-fprofile-update=atomic", "-O0", "-fno-lto", "-U_FORTIFY_SOURCE")
"""Without atomic updates, threads lose counts. Optimisation merges and drops lines, and fortifying needs it."""


@dataclass(frozen=True)
class InstrumentedBuild:
    backend: Backend
    folder: Path
    records: Path
    """Holds copies of the files that `instrument.records` picked, laid out as in `folder`."""
    compiler: str
    hub: Path
    made_at: float
    """When the build ended, by the file system's clock."""


@dataclass(frozen=True)
class Instruments:
    """The compiled shim and hub."""

    folder: Path

    @property
    def hub(self) -> Path:
        return self.folder / _HUB

    @property
    def link_flags(self) -> tuple[str, ...]:
        return "--coverage", str(self.folder / _SHIM), *(f"-Wl,--wrap={name}" for name in _WRAPPED), "-ldl"


def prepare_instruments(parent: Path) -> Instruments:
    here = Path(__file__).parent
    outputs = {_SHIM: (here / "shim.c", "-c"), _HUB: (here / "hub.c", "-shared", "-pthread")}
    return Instruments(compile_own(parent, "gcov", outputs))


def records(backend: Backend, build_folder: Path) -> list[Path]:
    """What the merge needs of a build: gcov's notes for the objects that the build still has."""
    # Installed sources, such as nanobind's own, are never reported and are slow to process.
    ours = (output for output, source in backend.objects(build_folder).items() if not is_installed(source))
    return [note for output in ours if (note := output.with_suffix(".gcno")).exists()]
