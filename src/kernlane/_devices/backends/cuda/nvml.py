"""NVIDIA GPUs, through NVML, which starts no CUDA."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pynvml

from kernlane._devices.backends.backend import AbsentError
from kernlane._devices.backends.cuda import probes
from kernlane._devices.confinement import hides_on_purpose
from kernlane._devices.device import Device, Pin
from kernlane._model.errors import MissingError
from kernlane._model.units import MIB
from kernlane._os import host
from kernlane._os.log import log
from kernlane._util.text import plural

# A context takes up to 610 MiB on Hopper, and grows as kernels and libraries load.
_CONTEXT = 768 * MIB
_FIX = "Use a machine with a GPU, or pass --devices cpu."


class Gauge:
    """Reads one GPU's memory. A GPU that has stopped answering reads as empty: the fault checks deal with it."""

    def __init__(self, uuid: str) -> None:
        self._uuid = uuid
        self._logged: set[str] = set()
        with _driver():
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)

    def used(self) -> int:
        with self._passing_over_errors():
            return int(_memory(self._handle).used)
        return 0

    def by_process(self) -> dict[int, int]:
        with self._passing_over_errors():
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
            return {process.pid: process.usedGpuMemory or 0 for process in processes if process.pid}
        return {}

    @contextmanager
    def _passing_over_errors(self) -> Iterator[None]:
        """A gauge is read many times a second, so each distinct error is logged once."""
        try:
            yield
        except pynvml.NVMLError as error:
            if str(error) not in self._logged:
                self._logged.add(str(error))
                log.info("NVML can't read the memory of %s, which counts as empty: %s", self._uuid, error)


def visible_gpus(env: Mapping[str, str]) -> Pin:
    """The GPUs and MIG instances that CUDA would show a process with `env`, in CUDA's order. Never empty."""
    setting = env.get("CUDA_VISIBLE_DEVICES")
    hidden = AbsentError(f"CUDA_VISIBLE_DEVICES={setting!r} hides every GPU. Unset it, or pass --devices cpu.")
    if setting is not None and hides_on_purpose(setting):
        raise hidden
    with _driver():
        if not (count := pynvml.nvmlDeviceGetCount()):
            raise AbsentError(f"the NVIDIA driver lists no GPU. {_FIX}")
        first = pynvml.nvmlDeviceGetHandleByIndex(0) if count == 1 else None  # Of several, it may be off limits.
        plain = first and not _has_mig(first) and setting in (None, "0", pynvml.nvmlDeviceGetUUID(first))
        # CUDA's order is not NVML's, and its reading of the variable has many corners, so it is asked itself.
        handles = [first] if plain else [_handle_of(uuid) for uuid in probes.visible_uuids(env)]
        if not handles:
            rejected = MissingError(
                f"CUDA rejects CUDA_VISIBLE_DEVICES={setting!r}, and so shows none of the {plural(count, 'GPU')}. "
                "Give it indices or whole UUIDs from `nvidia-smi -L`, or pass --devices cpu."
            )
            raise rejected if setting else AbsentError(f"CUDA can use none of the GPUs that the driver lists. {_FIX}")
        usable = [
            (i, handle) for i, handle in enumerate(handles) if _mode(handle) != pynvml.NVML_COMPUTEMODE_PROHIBITED
        ]
        if not usable:
            raise AbsentError(f"every visible GPU's compute mode is Prohibited. {_FIX}")
        return tuple(_describe(index, handle) for index, handle in usable)


def describe_driver() -> str:
    with _driver():
        major, rest = divmod(pynvml.nvmlSystemGetCudaDriverVersion(), 1000)
        return f"{pynvml.nvmlSystemGetDriverVersion()}, for up to CUDA {major}.{rest // 10}"


@contextmanager
def _driver() -> Iterator[None]:
    try:
        _start()
        yield
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            raise AbsentError(f"no NVIDIA driver is installed (libnvidia-ml.so.1 was not found). {_FIX}") from error
        raise MissingError(probes.BROKEN_DRIVER.format(error)) from error


@functools.cache
def _start() -> None:
    pynvml.nvmlInit()


def _handle_of(uuid: str) -> Any:
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError_NotFound:
        return pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")


def _has_mig(handle: Any) -> bool:
    with suppress(pynvml.NVMLError_NotSupported):
        return bool(pynvml.nvmlDeviceGetMigMode(handle)[0])
    return False


def _mode(handle: Any) -> int:
    with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_InvalidArgument):  # A MIG instance may have none.
        return int(pynvml.nvmlDeviceGetComputeMode(handle))
    return int(pynvml.NVML_COMPUTEMODE_DEFAULT)


def _memory(handle: Any) -> Any:
    """Version 2 keeps what the driver reserves for itself apart from what is used."""
    return pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)


def _usable_memory(handle: Any) -> int:
    try:
        return int((memory := _memory(handle)).total - memory.reserved)
    except pynvml.NVMLError_NotSupported:  # As on DGX Spark and Jetson, whose GPUs use the host's memory.
        return host.total_memory()


def _describe(index: int, handle: Any) -> Device:
    memory, uuid, model = _usable_memory(handle), pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    alone = _mode(handle) == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    device = Device("cuda", str(index), uuid, model, memory, _CONTEXT, selector=uuid, one_process=alone)
    # NVML may not tell these. Without them the device still serves, but is not taken to run any `requires`.
    try:
        mig = uuid.startswith("MIG-")
        gpu = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle) if mig else handle
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(gpu)
        device = replace(device, arch=f"sm_{major}{minor}")
        if mig:
            return replace(device, multiprocessors=pynvml.nvmlDeviceGetAttributes(handle).multiprocessorCount)
        cores_in_each = 64 if (7, 0) <= (major, minor) <= (8, 0) else 128
        return replace(device, multiprocessors=pynvml.nvmlDeviceGetNumGpuCores(handle) // cores_in_each)
    except pynvml.NVMLError as error:
        log.info("NVML does not tell the architecture or the multiprocessors of %s: %s", uuid, error)
    return device
