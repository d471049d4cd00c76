"""Instruments a CMake build for gcov, with no edit to the project's files."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernlane._model.errors import BuildError, MissingError
from kernlane._os.files import locked

_HERE = Path(__file__).parent
_SOURCES = ("hub.c", "shim.c", "instrument.cmake")

BUILD_TYPE = "Debug"
"""Optimisation merges and drops lines."""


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
    def defines(self) -> dict[str, str]:
        return {"CMAKE_PROJECT_INCLUDE": str(self.folder / "instrument.cmake"), "KERNLANE_GCOV_SHIM": str(self.shim)}


def prepare_instruments(parent: Path) -> Instruments:
    digest = hashlib.sha256(b"".join((_HERE / name).read_bytes() for name in _SOURCES)).hexdigest()[:12]
    instruments = Instruments(parent / f"gcov-{digest}")
    instruments.folder.mkdir(parents=True, exist_ok=True)
    with locked(instruments.folder):
        if not (ready := instruments.folder / "ready").exists():
            _compile("shim.c", instruments.shim, "-c")
            _compile("hub.c", instruments.hub, "-shared", "-pthread")
            shutil.copyfile(_HERE / "instrument.cmake", instruments.folder / "instrument.cmake")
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


def records(build_folder: Path) -> list[Path]:
    """What the merge needs of a build: its cache, for the compiler, and the notes of the objects that it still has."""
    database = build_folder / "compile_commands.json"
    entries = json.loads(database.read_bytes()) if database.exists() else []
    # Sources from site-packages, such as nanobind's own, are never reported and are slow to process.
    ours = (entry for entry in entries if "/site-packages/" not in entry["file"])
    notes = (Path(entry["directory"], _output_of(entry)).with_suffix(".gcno") for entry in ours)
    return [path for path in (build_folder / "CMakeCache.txt", *notes) if path.exists()]


def _output_of(entry: dict[str, str]) -> str:
    words = shlex.split(entry["command"])
    return words[words.index("-o") + 1]
