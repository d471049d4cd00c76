"""Questions that only CUDA can answer, asked in a fresh process so that this one stays free of it."""

import os
import subprocess
import sys
from collections.abc import Mapping

from kernlane._devices.backends.cuda.driver import CudaDriver
from kernlane._devices.device import Device, pinned_environment
from kernlane._model.errors import MissingError
from kernlane._os.processes import describe_exit, python_command

CHECK_SECONDS = 60
BROKEN_DRIVER = (
    "the NVIDIA driver is installed but does not work: {}. "
    "See what nvidia-smi says, or pass --devices cpu to do without the GPU."
)

_CHECKS = 3
# Out of memory, held in exclusive-process mode, or MPS is recovering. None says anything of the device's health.
_BUSY = (2, 46, 807)
# What cuInit says when CUDA_VISIBLE_DEVICES leaves no device, or names one twice.
_NONE_VISIBLE = (100, 101)


class _ProbeError(Exception):
    pass


def visible_uuids(env: Mapping[str, str]) -> list[str]:
    try:
        return _ask("list", env, CHECK_SECONDS).split()
    except _ProbeError as error:
        raise MissingError(BROKEN_DRIVER.format(error)) from error


def why_broken(device: Device) -> str | None:
    """The error with which `device` fails several fresh processes in a row, or ``None`` if one succeeds."""
    problem = None
    for _ in range(_CHECKS):
        try:
            _ask("try", os.environ | pinned_environment([device]), CHECK_SECONDS / _CHECKS)
        except _ProbeError as error:
            problem = str(error)
        else:
            return None
    return problem


def _ask(question: str, env: Mapping[str, str], seconds: float) -> str:
    try:
        probe = subprocess.run(
            python_command(__name__, question), env=env, capture_output=True, text=True, timeout=seconds
        )
    except subprocess.TimeoutExpired as error:
        raise _ProbeError(f"starting CUDA took over {seconds:g} s") from error
    if probe.returncode:
        raise _ProbeError(probe.stderr.strip() or f"starting CUDA, a process {describe_exit(probe.returncode)}")
    return probe.stdout


def main(question: str) -> None:
    if not (driver := CudaDriver.load()):
        sys.exit("libcuda.so.1 was not found")
    code = driver.start()
    if question == "list" and not code:
        print(*driver.uuids())
    elif question == "try":
        code = code or driver.synchronise_primary(0)
    if code and code not in (_NONE_VISIBLE if question == "list" else _BUSY):
        sys.exit(driver.describe(code))
