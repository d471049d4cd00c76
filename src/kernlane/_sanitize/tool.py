"""NVIDIA's compute-sanitizer: finding it, the command that runs a process under it, and following its log."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from kernlane._build.backends.backend import Flavour
from kernlane._model.errors import MissingError
from kernlane._sanitize.tool_reports import NVIDIAS_KERNELS
from kernlane._util.unmocked import read

LOG = "KERNLANE_TOOL_LOG"
PRINT_LIMIT = 2000
"""The tool prints no more reports than this in its life. A kernel can make one for each thread."""
_PROGRAM = "compute-sanitizer"
_OPTIONS = {
    # Failed calls are the program's own business. The padding keeps a neighbour from hiding an overrun.
    "memcheck": ("--report-api-errors=no", "--padding=256"),
    # torch copies whole tensors, of which a test may then look at a part.
    "initcheck": ("--check-api-memory-access=no",),
}


@dataclass(frozen=True)
class Tool:
    name: str
    program: str
    accepted: tuple[str, ...]
    """Parts of the headlines of reports that fail no test."""
    logs: Path

    def log_of(self, process: int) -> Path:
        return self.logs / f"{process}.log"

    def command(self, log: Path) -> list[str]:
        return [
            self.program,
            *(f"--tool={self.name}", f"--log-file={str(log).replace('%', '%%')}", f"--print-limit={PRINT_LIMIT}"),
            *("--target-processes=all", "--launch-timeout=0", "--require-cuda-init=no", "--check-exit-code=no"),
            *("--strip-paths=no", "--num-callers-host=6", "--max-connections=256", *_OPTIONS.get(self.name, ())),
            *(f"--kernel-name-exclude=kns={kernel}" for kernel in self._unchecked()),
        ]

    def check_that_it_starts(self) -> None:
        """Or each worker would die with no word of why."""
        command = [*self.command(log := self.logs / "trial.log"), sys.executable, "-S", "-c", "print('started')"]
        trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if "started" not in trial.stdout:
            said = "".join([log.read_text(errors="replace") if log.exists() else "", trial.stdout, trial.stderr])
            raise MissingError(f"{self.program} can't start Python. Use the one from a whole CUDA toolkit.\n{said}")

    def _unchecked(self) -> list[str]:
        """memcheck and synccheck end the context at an error, so it is too late to pass over the report.

        synccheck takes cuDNN's own barriers for errors. initcheck must see every kernel, to know what was written.
        """
        accepted = [entry for entry in self.accepted if re.fullmatch(r"\w+", entry)]
        return {"memcheck": accepted, "initcheck": []}.get(self.name, [*accepted, *NVIDIAS_KERNELS])


def find_program(tool: str) -> str:
    nvcc = shutil.which("nvcc")
    toolkits = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    if not (program := shutil.which(_PROGRAM, path=os.pathsep.join(folders))):
        raise MissingError(
            f"--sanitize {tool} needs NVIDIA's {_PROGRAM}, which is part of the CUDA toolkit. "
            "Put it on PATH, or set CUDA_HOME. --sanitize guard needs no toolkit."
        )
    return program


def with_lines(flavour: Flavour) -> Flavour:
    """nvcc leaves a kernel's files and lines out unless it is asked."""
    name = "lineinfo" if flavour.name == "plain" else f"{flavour.name}-lineinfo"
    return replace(flavour, name=name, variables={**flavour.variables, **line_variables()})


def line_variables() -> dict[str, str]:
    return {"NVCC_APPEND_FLAGS": f"{os.environ.get('NVCC_APPEND_FLAGS', '')} -lineinfo".lstrip()}


class Log:
    def __init__(self, path: Path) -> None:
        self._path, self._seen = path, 0

    def news(self) -> str:
        whole = read(str(self._path))
        fresh, self._seen = whole[self._seen :], len(whole)
        return fresh.decode(errors="replace")
