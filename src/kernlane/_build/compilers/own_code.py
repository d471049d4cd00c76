"""Compiles the C files that Kernlane adds to a project's build."""

import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernlane._model.errors import BuildError, MissingError
from kernlane._os.files import locked


def compile_own(parent: Path, name: str, outputs: Mapping[str, Sequence[Path | str]]) -> Path:
    """Each output has its sources, as paths, and its flags. The folder is named for them, so an upgrade relinks."""
    sources = (each for arguments in outputs.values() for each in arguments if isinstance(each, Path))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
    (folder := parent / f"{name}-{digest}").mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if not (ready := folder / "ready").exists():
            for output, arguments in outputs.items():
                _compile(*map(str, arguments), "-o", str(folder / output))
            ready.touch()
    return folder


def _compile(*arguments: str) -> None:
    compiler = shlex.split(os.environ.get("CC") or os.environ.get("CXX") or shutil.which("cc") or "c++")
    command = [*compiler, "-x", "c", "-O2", "-fPIC", *arguments]
    try:
        compiled = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError as error:
        raise MissingError(f"Kernlane needs a C compiler for this, and {compiler[0]} was not found. Set CC.") from error
    if compiled.returncode:
        raise BuildError(f"`{shlex.join(command)}` failed:\n{compiled.stderr}")
