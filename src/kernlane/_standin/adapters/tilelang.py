"""TileLang: it takes its target from torch, so what is left is launches, the autotuner, and TVM's view of the GPU."""

import hashlib
import importlib
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import tilelang.profiler
import tilelang.testing
import torch
from tilelang import tvm
from tilelang.autotuner.tuner import AutoTuneImpl, AutoTuner
from tilelang.cache.kernel_cache import KernelCache
from tilelang.carver.arch.driver import cuda_driver
from tilelang.contrib import nvcc
from tilelang.jit import JITImpl
from tilelang.jit.adapter import CythonKernelAdapter, TVMFFIKernelAdapter, libgen
from tilelang.jit.adapter.libgen import LibraryGenerator
from tilelang.jit.kernel import JITKernel

from kernlane._jits.tilelang import shared_memory_of
from kernlane._os.log import log_once
from kernlane._standin.adapters.tilelang_launch import check_arguments, largest_extents
from kernlane._standin.standin import StandIn

__tracebackhide__ = True

_Original = Callable[..., Any]

_DLPACK_CUDA = 2
_ONE_LAUNCH = 6
_BACKENDS = ("tvm_ffi", "cython")


def attach(standin: StandIn) -> None:
    standin.compiler(_nvcc)
    _answer_for_the_device(standin)
    _count_kernels(standin)
    _skip_ffi_launches(standin)
    _skip_cython_launches(standin)
    _tame_the_autotuner(standin)
    for owner, cache in ((KernelCache, "_memory_cache"), (JITImpl, "_kernel_cache"), (JITImpl, "_call_form_cache")):
        standin.keep_apart(owner, cache)
    for module in (tilelang.testing, tilelang.profiler, tilelang.utils.tensor):
        standin.value_check(module, "torch_assert_close")


def _nvcc() -> str | None:
    try:
        return shutil.which(str(nvcc.get_nvcc_compiler()))
    except RuntimeError as error:
        log_once(f"TileLang finds no CUDA toolkit: {error}")
        return None


def _answer_for_the_device(standin: StandIn) -> None:
    """The ``requires_*`` markers ask TVM, and the schedule search asks the CUDA runtime."""

    @standin.wrap(tvm.runtime.Device, "_GetDeviceAttr")
    def ask_tvm(original: _Original, device: Any, kind: int, index: int, attribute: int) -> object:
        if kind != _DLPACK_CUDA:
            return original(device, kind, index, attribute)
        if attribute == 0:  # Whether it exists.
            return int(index == 0)
        gpu = torch.cuda.get_device_properties(0)
        return {
            1: 1024,
            2: gpu.warp_size,
            3: gpu.shared_memory_per_block,
            4: f"{gpu.major}.{gpu.minor}",
            5: gpu.name,
            7: gpu.multi_processor_count,
            8: "[1024, 1024, 64]",
            13: gpu.L2_cache_size,
            14: gpu.total_memory,
        }.get(attribute)

    @standin.wrap(cuda_driver, "get_device_attribute")
    def ask_cuda(_original: _Original, attribute: int, device_id: int = 0) -> int | None:
        gpu = torch.cuda.get_device_properties(0)
        return {1: 1024, 12: 65536, 81: gpu.shared_memory_per_multiprocessor, 108: gpu.L2_cache_size}.get(attribute)


def _is_cuda(holder: Any) -> bool:
    """Kernels for the CPU really run."""
    return bool(holder.target.kind.name == "cuda")


def _identify(adapter: Any) -> tuple[str, int]:
    """The kernel's key, and its shared memory."""
    if "_kernlane_identity" not in vars(adapter):
        device = adapter.get_kernel_source(kernel_only=True)
        name = f"{adapter.prim_func.attrs['global_symbol']} ({hashlib.sha256(device.encode()).hexdigest()[:8]})"
        adapter._kernlane_identity = name, shared_memory_of(adapter)
    identity: tuple[str, int] = adapter._kernlane_identity
    return identity


def _count_kernels(standin: StandIn) -> None:
    def create_adapter(original: _Original, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_cuda(kernel):
            return original(kernel, *args, **kwargs)
        if kernel.execution_backend not in _BACKENDS:
            standin.unsupported(f"TileLang's {kernel.execution_backend} backend can't compile without a GPU")
        with standin.compiling():
            adapter = original(kernel, *args, **kwargs)
        key, shared_memory = _identify(adapter)
        ours = nvcc.get_target_compute_version(kernel.target) == "{}.{}".format(*standin.capability)
        standin.compiled(key, shared_memory=shared_memory if ours else 0)
        return adapter

    standin.wrap(JITKernel, "_compile_and_create_adapter")(create_adapter)
    standin.wrap(JITKernel, "_create_adapter_from_database")(create_adapter)

    @standin.wrap(importlib.import_module("tilelang.engine.lower"), "device_codegen_without_compile")
    def generate_source(original: _Original, *args: Any, **kwargs: Any) -> Any:
        standin.generated_source()
        return original(*args, **kwargs)

    @standin.wrap(KernelCache, "cached")
    def cached(original: _Original, *args: Any, **kwargs: Any) -> Any:
        kernel = original(*args, **kwargs)
        if _is_cuda(kernel) and (library := getattr(kernel.adapter, "libpath", None)):
            standin.compiled(_identify(kernel.adapter)[0], [library])
        return kernel


def _launch(standin: StandIn, adapter: Any, *arguments: object) -> int:
    """The cython backend checks its tensors itself, and passes pointers."""
    sizes = check_arguments(adapter, arguments)
    grid, block = (largest_extents(adapter, sizes, tag) for tag in ("blockIdx", "threadIdx"))
    if len(adapter._kernlane_extents) > _ONE_LAUNCH:  # The largest of each axis may be of another launch.
        block = block[:1]
    standin.launched(*_identify(adapter), grid=grid, block=block, arguments=arguments)
    return 0


def _skip_ffi_launches(standin: StandIn) -> None:
    real_executable = TVMFFIKernelAdapter._get_executable
    standin.wrap(TVMFFIKernelAdapter, "get_exportable_executable")(lambda _original, adapter: real_executable(adapter))
    standin.wrap(TVMFFIKernelAdapter, "_get_executable")(
        lambda original, adapter: partial(_launch, standin, adapter) if _is_cuda(adapter) else original(adapter)
    )
    if hasattr(TVMFFIKernelAdapter, "_uses_ffi_callee_allocated_output_abi"):  # Python must allocate the outputs.
        standin.wrap(TVMFFIKernelAdapter, "_uses_ffi_callee_allocated_output_abi")(
            lambda original, adapter: not _is_cuda(adapter) and original(adapter)
        )


def _skip_cython_launches(standin: StandIn) -> None:
    @standin.wrap(LibraryGenerator, "compile_lib")
    def link_library(original: _Original, *args: Any, **kwargs: Any) -> Any:
        standin.supply_libcuda()
        return original(*args, **kwargs)

    def run_nvcc(command: list[str], **options: Any) -> Any:
        """TileLang's own error has the source, and not what nvcc has said of it."""
        options.update(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        done = subprocess.run(command, **options)
        said = done.stdout.decode(errors="replace")
        if done.returncode:
            raise RuntimeError(said)
        print(said, end="")
        return done

    standin.patch(libgen, "subprocess", SimpleNamespace(**vars(subprocess) | {"run": run_nvcc}))

    @standin.wrap(LibraryGenerator, "load_lib")
    def load_library(original: _Original, generator: Any, lib_path: str | None = None) -> Any:
        if not _is_cuda(generator):
            return original(generator, lib_path)
        generator.libpath = lib_path or generator.libpath
        return SimpleNamespace(init=lambda: 0, get_last_error=SimpleNamespace())

    @standin.wrap(CythonKernelAdapter, "_convert_torch_func")
    def bind_library(original: _Original, adapter: Any) -> Any:
        if _is_cuda(adapter):
            adapter.lib.call = partial(_launch, standin, adapter)
        return original(adapter)


def _tame_the_autotuner(standin: StandIn) -> None:
    standin.keep_apart(AutoTuner, "_memory_cache")
    standin.keep_apart(AutoTuneImpl, "_tuner_cache")
    for method in ("_load_result_from_disk", "_save_result_to_disk"):
        standin.wrap(AutoTuner, method)(lambda *_args, **_kwargs: None)

    @standin.wrap(AutoTuner, "_prepare_compile_execution")
    def compile_each(original: _Original, tuner: Any, *, compile_func: _Original, **options: Any) -> Any:
        def compile_config(**config: object) -> Any:
            settings = ", ".join(f"{key}={value}" for key, value in config.items() if not key.startswith("_"))
            with standin.candidate(f"{getattr(tuner.fn, '__name__', 'kernel')}({settings})"), standin.compiling():
                kernel = compile_func(**config)
                if _is_cuda(kernel):
                    standin.launched(*_identify(kernel.adapter), arguments=())
            return kernel

        return original(tuner, compile_func=compile_config, **options | {"grouped_compile_active": False})

    @standin.wrap(AutoTuner, "_benchmark_target")
    def benchmark(original: _Original, tuner: Any, jit_kernel: Any, **options: Any) -> Any:
        if not _is_cuda(jit_kernel):
            return original(tuner, jit_kernel=jit_kernel, **options)
        return 1.0, 1.0 if tuner.profile_args.ref_prog else None
