"""Triton: a driver that loads nothing and launches nothing."""

import importlib
import operator
from collections.abc import Callable
from typing import Any

import torch
import triton
from triton.backends.nvidia import compiler as nvidia_compiler
from triton.backends.nvidia import driver as nvidia_driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from kernlane._os.log import log_once
from kernlane._standin.standin import StandIn

__tracebackhide__ = True

_Original = Callable[..., Any]
_compiler = importlib.import_module("triton.compiler.compiler")


def attach(standin: StandIn) -> None:
    standin.compiler(lambda: _ptxas(standin.capability))
    _replace_the_driver(standin)
    _count_kernels(standin)
    _tame_the_autotuner(standin)


def _ptxas(capability: tuple[int, int]) -> str:
    tool = nvidia_compiler.get_ptxas(capability[0] * 10 + capability[1])
    return str(tool[0] if isinstance(tool, tuple) else tool.path)


def _key(metadata: Any) -> str:
    return f"{metadata.name} ({metadata.hash[:12]})"


def _replace_the_driver(standin: StandIn) -> None:
    drivers = triton.runtime.driver
    standin.patch(drivers, "_active" if hasattr(drivers, "_active") else "active", _Driver(standin))
    if hasattr(_compiler, "max_shared_mem"):  # It remembers its first answer.
        standin.wrap(_compiler, "max_shared_mem")(lambda _original, _device: standin.shared_memory)
    if "device_caches" not in JITFunction.run.__code__.co_names:
        raise AttributeError("JITFunction has no device_caches, which came with Triton 3.3")
    standin.keep_apart(JITFunction, "device_caches")


def _count_kernels(standin: StandIn) -> None:
    def compile_kernel(original: _Original, *args: Any, **kwargs: Any) -> Any:
        with standin.compiling():
            kernel = original(*args, **kwargs)
        files = getattr(kernel, "metadata_group", {}).values()
        ours = kernel.metadata.target == triton.runtime.driver.active.get_current_target()
        cubins = [file for file in files if file.endswith(".cubin")]
        standin.compiled(_key(kernel.metadata), cubins, kernel.metadata.shared if ours else 0)
        return kernel

    for owner in (triton, triton.compiler, _compiler):
        standin.wrap(owner, "compile")(compile_kernel)

    @standin.wrap(_compiler.CompiledKernel, "_init_handles")
    def load(original: _Original, kernel: Any) -> None:
        """Here Triton checks shared and tensor memory against the device."""
        if kernel.module is None:
            with standin.compiling():
                original(kernel)


def _tame_the_autotuner(standin: StandIn) -> None:
    standin.keep_apart(Autotuner, "cache")

    @standin.wrap(Autotuner, "_bench")
    def bench(original: _Original, tuner: Any, /, *args: Any, config: object, **meta: Any) -> Any:
        with standin.candidate(f"{tuner.base_fn.__name__}({config})"):
            return original(tuner, *args, config=config, **meta)

    if hasattr(Autotuner, "check_disk_cache"):

        @standin.wrap(Autotuner, "check_disk_cache")
        def neither_read_nor_store(
            _original: _Original, _tuner: Any, _key: Any, _configs: Any, tune: _Original
        ) -> bool:
            tune()
            return False


class _Driver(nvidia_driver.CudaDriver):  # type: ignore[misc]
    def __init__(self, standin: StandIn) -> None:
        self._standin = standin
        self.utils = _Utilities(standin)
        self.get_device_capability = lambda _device: standin.capability
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda _device=0: 0
        self.set_current_device = lambda _device: None

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        if self._standin.ahead:
            # Some releases build a C stub for each signature. If that fails, the device pass meets it and says so.
            try:
                nvidia_driver.CudaUtils()
                nvidia_driver.CudaLauncher(source, metadata)
            except Exception as error:
                log_once(f"Triton's launcher is not precompiled: {error!r}")

        def launch(*args: Any) -> None:
            """After the grid come the stream, the function, two kinds of metadata, two hooks, and the arguments."""
            grid, block = [operator.index(size) for size in args[:3]], [32 * metadata.num_warps]
            arguments = [getattr(each, "base", each) for each in args[9:]]  # A descriptor has its tensor there.
            self._standin.launched(_key(metadata), grid=() if 0 in grid else grid, block=block, arguments=arguments)

        return launch


class _Utilities:
    def __init__(self, standin: StandIn) -> None:
        self._standin = standin

    def get_device_properties(self, _device: int) -> dict[str, int]:
        return {
            "max_shared_mem": self._standin.shared_memory,
            "max_num_regs": 65536,
            "multiprocessor_count": torch.cuda.get_device_properties(0).multi_processor_count,
            "warpSize": 32,
            "sm_clock_rate": 1_980_000,
            "mem_clock_rate": 2_619_000,
            "mem_bus_width": 5120,
        }

    def set_printf_fifo_size(self, _size: int) -> None:
        pass

    def cuOccupancyMaxActiveClusters(self, _function: object, _shared_memory: int, cluster_size: int) -> int:
        return int(torch.cuda.get_device_properties(0).multi_processor_count // cluster_size)

    def load_binary(self, *_args: object) -> tuple[object, ...]:
        """No module, so that there is none to unload. Then the function, registers, spills, and most threads."""
        counts_threads = "n_max_threads" in _INIT_HANDLES.__code__.co_names
        return (None, 0, 32, 0, 1024) if counts_threads else (None, 0, 32, 0)


_INIT_HANDLES = _compiler.CompiledKernel._init_handles
