"""Instruments a build for gcov, with no edit to the project's files."""

import hashlib
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernlane._build.backends.backend import Backend
from kernlane._model.errors import BuildError, MissingError
from kernlane._os.files import locked

_HERE = Path(__file__).parent
_SOURCES = ("hub.c", "shim.c")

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
    """The compiled shim and hub. Their folder is named for their sources, so a new release relinks."""

    folder: Path

    @property
    def hub(self) -> Path:
        return self.folder / "libkernlane_hub.so"

    @property
    def shim(self) -> Path:
        return self.folder / "shim.o"

    @property
    def link_flags(self) -> tuple[str, ...]:
        return "--coverage", str(self.shim), "-Wl,--wrap=_exit", "-ldl"


def prepare_instruments(parent: Path) -> Instruments:
    digest = hashlib.sha256(b"".join((_HERE / name).read_bytes() for name in _SOURCES)).hexdigest()[:12]
    instruments = Instruments(parent / f"gcov-{digest}")
    instruments.folder.mkdir(parents=True, exist_ok=True)
    with locked(instruments.folder):
        if not (ready := instruments.folder / "ready").exists():
            _compile("shim.c", instruments.shim, "-c")
            _compile("hub.c", instruments.hub, "-shared", "-pthread")
            ready.touch()
    return instruments


def _compile(source: str, output: Path, *flags: str) -> None:
    compiler = shlex.split(os.environ.get("CC") or os.environ.get("CXX") or shutil.which("cc") or "c++")
    command = [*compiler, "-x", "c", "-O2", "-fPIC", *flags, str(_HERE / source), "-o", str(output)]
    try:
        compiled = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError as error:
        raise MissingError(f"C++ coverage needs a compiler, and {compiler[0]} was not found. Set CC.") from error
    if compiled.returncode:
        raise BuildError(f"`{shlex.join(command)}` failed:\n{compiled.stderr}")


def records(backend: Backend, build_folder: Path) -> list[Path]:
    """What the merge needs of a build: gcov's notes for the objects that the build still has."""
    # Sources from site-packages, such as nanobind's own, are never reported and are slow to process.
    ours = (output for output, source in backend.objects(build_folder).items() if "site-packages" not in source.parts)
    return [note for output in ours if (note := output.with_suffix(".gcno")).exists()]
