"""Lets Kernlane compile these kernels with no GPU, and measure them. Only `pyproject.toml` names this module."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from kernlane import KernelCoverage, StandIn
from refkernels import _autotune, _device, _native, _nvcc, _sources
from refkernels._kernel import Kernel, Schedule


def attach(standin: StandIn) -> None:
    standin.compiler(lambda: shutil.which("nvcc"))
    standin.keep_apart(Kernel, "_loaded")
    standin.wrap(_device, "target")(lambda _original, _device: standin.target)
    standin.wrap(_device, "load")(lambda _original, _name, cubin, _device: cubin.name)

    @standin.wrap(_device, "launch")
    def launch(_original: object, cubin: str, arguments: Sequence[object], _device: object, **sizes: int) -> None:
        standin.launched(cubin, grid=[sizes["blocks"]], block=[sizes["threads"]], arguments=arguments)

    @standin.wrap(_nvcc, "compile_cubin")
    def compile_cubin(original: Callable[..., Path], source: Path, defines: Schedule, target: str) -> Path:
        with standin.compiling():
            cubin = original(source, defines, target)
        standin.compiled(cubin.name, [cubin, *_sources.files(source)])
        return cubin

    @standin.wrap(_autotune, "fastest_variant")
    def try_each_and_store_nothing(
        _original: object, kernel: Kernel, _model: str, _shape: Sequence[int], measure: Callable[[int], float]
    ) -> int:
        return min(range(len(kernel.schedules)), key=measure)


def measure(kernels: KernelCoverage) -> None:
    on_launch: dict[_native.Function, Callable[[], None]] = {}

    @kernels.wrap(_nvcc, "compile_cubin")
    def compile_with_probes(original: Callable[..., Path], source: Path, defines: Schedule, target: str) -> Path:
        return kernels.compile_cuda(source, lambda file: original(file, defines, target))

    @kernels.wrap(_device, "load")
    def load(original: Callable[..., _native.Function], name: str, cubin: Path, device: torch.device) -> object:
        function = original(name, cubin, device)
        on_launch[function] = kernels.loaded(cubin, function.module, device.index)
        return function

    @kernels.wrap(_device, "launch")
    def launch(original: Callable[..., None], function: _native.Function, *args: object, **kwargs: object) -> None:
        if function in on_launch:
            on_launch[function]()
        original(function, *args, **kwargs)

    @kernels.wrap(_autotune, "fastest_variant")
    def try_out(original: Callable[..., int], *args: object) -> int:
        with kernels.trial():
            return original(*args)
