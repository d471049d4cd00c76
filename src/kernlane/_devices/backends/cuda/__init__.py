"""NVIDIA GPUs. `nvml` is imported only where it is used, since few processes need it and pynvml is slow to import."""

import ctypes
import os
from pathlib import Path

from kernlane._devices.backends.backend import Backend, Choice, Gauge
from kernlane._devices.backends.cuda import probes
from kernlane._devices.backends.cuda.driver import CudaDriver
from kernlane._devices.device import Device, Pin


class CudaBackend(Backend):
    kind = "cuda"
    vendor = "NVIDIA"
    variable = "CUDA_VISIBLE_DEVICES"
    sees_contexts = True
    probe_seconds = probes.CHECK_SECONDS
    fix_when_broken = "See what nvidia-smi and dmesg say. Until it is mended, hide it with CUDA_VISIBLE_DEVICES."

    def discover(self, choice: Choice) -> Pin:
        from kernlane._devices.backends.cuda import nvml

        ids = choice.ids()
        # Inside a lease, GPUs are numbered afresh, as CUDA numbers them there.
        leased = {str(index): gpu for index, gpu in enumerate(choice.leased(self.kind))}
        return choice.pick(ids, leased or {gpu.id: gpu for gpu in nvml.visible_gpus(choice.env)})

    def describe_driver(self) -> str:
        from kernlane._devices.backends.cuda import nvml

        return nvml.describe_driver()

    def gauge(self, device: Device) -> Gauge:
        from kernlane._devices.backends.cuda import nvml

        return nvml.Gauge(device.selector)

    def why_broken(self, device: Device) -> str | None:
        return probes.why_broken(device)

    def driver(self, *, only_if_loaded: bool = False) -> CudaDriver | None:
        return CudaDriver.load(only_if_loaded=only_if_loaded)

    def shares_faults(self) -> bool:
        """Under MPS. A client finds the daemon by this pipe."""
        return os.access(Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY") or "/tmp/nvidia-mps", "control"), os.F_OK)

    def has_context(self, pid: int) -> bool:
        """A context maps this device file. A process that only started CUDA does not, and nor does a fork."""
        return b"/nvidia-uvm" in Path(f"/proc/{pid}/maps").read_bytes()

    def why_unforkable(self) -> str | None:
        if (driver := self.driver(only_if_loaded=True)) and driver.is_started():
            return "starts CUDA"
        # Once NVML has run, a fork's cuInit resets the driver's error log under its listeners.
        return "loads NVML" if _is_loaded("libnvidia-ml.so.1") else None


def _is_loaded(soname: str) -> bool:
    try:
        ctypes.CDLL(soname, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
