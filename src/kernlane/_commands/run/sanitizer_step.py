"""Readies the sanitizers of a device for a run, and says afterwards how much they saw."""

import json
from collections.abc import Sequence
from pathlib import Path

from kernlane._config.settings import Project
from kernlane._devices.device import Device
from kernlane._model.errors import MissingError
from kernlane._model.sanitizers import GUARD, of_the_device, tool_in
from kernlane._sanitize.allocator.boot import INSTALLATION
from kernlane._sanitize.allocator.library import compile_library
from kernlane._sanitize.tool import Tool, find_program, line_variables
from kernlane._util.text import plural

_NEED_THE_ALLOCATOR = {GUARD, "memcheck", "initcheck"}


def check_machine(sanitizers: Sequence[str], devices: Sequence[Device]) -> None:
    """For all of a command's sanitizers, before any test runs."""
    if (names := of_the_device(sanitizers)) and not any(device.kind == "cuda" for device in devices):
        raise MissingError(f"--sanitize {names[0]} needs an NVIDIA GPU, and this run has none. See `kernlane doctor`.")
    if name := tool_in(sanitizers):
        find_program(name)


class SanitizerStep:
    def __init__(self, project: Project, sanitizers: Sequence[str], scratch: Path) -> None:
        self._project, self._sanitizers = project, sanitizers
        (folder := scratch / "sanitizers").mkdir()
        self._folder, name = folder, tool_in(sanitizers)
        self.tool = Tool(name, find_program(name), project.settings.sanitize.accept, folder) if name else None
        if self.tool:
            self.tool.check_that_it_starts()

    def environment(self) -> dict[str, str]:
        env = line_variables() if self.tool else {}
        if _NEED_THE_ALLOCATOR.intersection(self._sanitizers):
            library = compile_library(self._project.state / "build")
            env |= INSTALLATION.describe(library, self._folder, guards=GUARD in self._sanitizers)
        return env

    def note(self) -> str | None:
        if GUARD not in self._sanitizers:
            return None
        tallies = [json.loads(text) for file in self._folder.iterdir() if (text := file.read_text())]
        tensors, unfenced, in_graphs = map(sum, zip([0, 0, 0], *tallies, strict=True))
        if not tensors:
            return "guard has checked nothing: it sees only the CUDA tensors of torch, and the tests made none"
        parts = [f"guard has checked {plural(tensors - in_graphs, 'tensor')}"]
        if unfenced:
            parts.append(
                f"To save memory, {unfenced} small ones had no unmapped memory after them, so reads went unseen"
            )
        if in_graphs:
            parts.append(f"It left {in_graphs} more unguarded, which were made while a CUDA graph was captured")
        return ". ".join(parts)
