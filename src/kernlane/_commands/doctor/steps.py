"""``kernlane doctor``: is this machine fit for this project's runs?"""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernlane._commands.doctor import machine, tools
from kernlane._commands.doctor.finding import Finding, Level
from kernlane._commands.init.survey import has_kernels
from kernlane._config.settings import Project
from kernlane._devices.device import Device
from kernlane._model.errors import ExitCode, MissingError
from kernlane._util.text import plural, printable, say


def doctor(project: Project, spec: str) -> int:
    counts: Counter[Level] = Counter()
    with tempfile.TemporaryDirectory(prefix="kernlane-") as scratch:
        for finding in _examine(project, spec, Path(scratch)):
            counts[finding.level] += 1
            fix = f"\n{'':<19}Fix: {finding.fix}" if finding.fix else ""
            print(printable(f"{finding.level.value:<9}{finding.subject:<10}{finding.text}{fix}"), flush=True)
    warnings = plural(counts[Level.WARNING], "warning")
    if counts[Level.PROBLEM]:
        raise MissingError(f"doctor found {plural(counts[Level.PROBLEM], 'problem')} and {warnings}")
    say(f"nothing stands in the way of a run; {warnings}")
    return ExitCode.OK


def _examine(project: Project, spec: str, scratch: Path) -> Iterator[Finding]:
    yield tools.build(project)
    yield from tools.compiler(project, scratch)
    yield from tools.build_tools(project)
    ledger, finding = machine.ledger()
    yield finding
    devices: Sequence[Device] = ()
    wants_a_gpu = has_kernels(project)
    if ledger:
        devices, findings = machine.devices(project, spec, ledger, wants_a_gpu=wants_a_gpu)
        yield from findings
    wants_nvcc = wants_a_gpu or any(device.arch for device in devices)
    yield from (each for each in tools.nvcc(devices, scratch) if wants_nvcc or each.level is not Level.WARNING)
    yield from machine.cpus(devices)
    yield from machine.fork_safety(project)
