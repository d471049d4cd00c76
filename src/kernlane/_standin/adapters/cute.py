"""CuTe DSL: it compiles in the process, and its host code, which needs a driver, is never called."""

import ctypes
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from kernlane._jits.cute import compiled_function_classes
from kernlane._standin.standin import StandIn

__tracebackhide__ = True

_Original = Callable[..., Any]
_DLPACK_CUDA = 2
_DEVICE_TYPE_AT = {b"dltensor": 8, b"dltensor_versioned": 40}
"""By the name of a DLPack capsule: the offset of the device's type in what the capsule holds."""

_launches: ContextVar[list[Any] | None] = ContextVar("launches", default=None)


def attach(standin: StandIn) -> None:
    if not importlib.util.find_spec("cutlass.cute"):  # CUTLASS's older interface has the same name.
        return
    _answer_for_the_device(standin)
    _put_tensors_on_the_device(standin)
    _count_kernels(standin)
    _skip_launches(standin)


def _answer_for_the_device(standin: StandIn) -> None:
    from cutlass.base_dsl.env_manager import EnvironmentVarManager
    from cutlass.utils import HardwareInfo

    def architecture(settings: Any) -> str:
        major, minor = standin.capability
        return os.environ.get(f"{settings.prefix}_ARCH") or f"sm_{major}{minor}{'a' * (major >= 9)}"

    standin.patch(EnvironmentVarManager, "arch", property(architecture, lambda *_args: None))
    answers = {
        "__init__": lambda *_args, **_kwargs: None,
        "get_device_multiprocessor_count": lambda *_args: standin.multiprocessors,
        "get_l2_cache_size_in_bytes": lambda *_args: 50 * 2**20,
        "get_max_active_clusters": lambda _self, cluster_size, stream=None: standin.multiprocessors // cluster_size,
    }
    for name, answer in answers.items():
        standin.patch(HardwareInfo, name, answer)


def _put_tensors_on_the_device(standin: StandIn) -> None:
    """A tensor's memory space is part of the kernel's type."""
    from cutlass.cute.runtime import _Tensor

    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    content_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def on_the_device(capsule: object) -> object:
        name = name_of(capsule)
        ctypes.c_int32.from_address(content_of(capsule, name) + _DEVICE_TYPE_AT[name]).value = _DLPACK_CUDA
        return capsule

    @standin.wrap(_Tensor, "__init__")
    def wrap_a_tensor(original: _Original, self: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> None:
        original(self, tensor, *args, **kwargs)
        self._kernlane_tensor = tensor
        if getattr(tensor, "is_cuda", False):
            on_the_device(self._dlpack_data)
            if (twin := vars(self).get("_tvm_ffi_tensor")) is not None:
                self._tvm_ffi_tensor = sys.modules["tvm_ffi"].from_dlpack(on_the_device(twin.__dlpack__()))


def _count_kernels(standin: StandIn) -> None:
    from cutlass.base_dsl.dsl import BaseDSL

    @standin.wrap(BaseDSL.LaunchConfig, "__post_init__")
    def configure(original: _Original, config: Any) -> None:
        original(config)
        if (launches := _launches.get()) is not None:
            launches.append(SimpleNamespace(grid=_known(config.grid), block=_known(config.block), smem=config.smem))

    @standin.wrap(BaseDSL, "generate_original_ir")
    def trace(original: _Original, /, *args: Any, **kwargs: Any) -> Any:
        _launches.set([])
        with standin.compiling():
            return original(*args, **kwargs)

    @standin.wrap(BaseDSL, "compile_and_cache")
    def build(original: _Original, dsl: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not dsl.num_kernels:  # Functions for the host really run.
            return original(dsl, module, *args, **kwargs)
        digest = hashlib.sha256(str(module).encode()).hexdigest()[:8]
        with standin.compiling():
            function = original(dsl, module, *args, **kwargs)
        function._kernlane_launches = f"{function.function_name[:60]} ({digest})", _launches.get() or []
        standin.compiled(function._kernlane_launches[0])
        return function


def _known(sizes: Iterable[object]) -> list[int]:
    """One that is known only as the host code runs counts as 1."""
    return [size if type(size) is int else 1 for size in sizes]


def _skip_launches(standin: StandIn) -> None:
    from cutlass.base_dsl.export.external_binary_module import ExternalBinaryModule

    def call(original: _Original, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(function, "_kernlane_launches"):
            return original(function, *args, **kwargs)
        return _launch(standin, *function._kernlane_launches, *args, **kwargs)

    def bind_to_a_device(original: _Original, function: Any, device: object = None) -> Any:
        return function if hasattr(function, "_kernlane_launches") else original(function, device)

    wrappers = {"__call__": call, "run_compiled_program": call, "to": bind_to_a_device}
    for kind in compiled_function_classes():
        for name in wrappers.keys() & vars(kind).keys():
            standin.wrap(kind, name)(wrappers[name])

    @standin.wrap(ExternalBinaryModule, "__init__")
    def load(original: _Original, module: Any, file_path: str, *args: Any, **kwargs: Any) -> None:
        original(module, file_path, *args, **kwargs)
        module._kernlane_file = Path(file_path)

    @standin.wrap(ExternalBinaryModule, "__getattr__")
    def look_up(original: _Original, module: Any, name: str) -> Any:
        """Projects keep their compiled kernels in object files."""
        original(module, name)
        standin.compiled(key := f"{name} ({module._kernlane_file.stem[:12]})", [module._kernlane_file])
        return partial(_launch, standin, key, [])


def _launch(standin: StandIn, key: str, launches: list[Any], /, *args: object, **kwargs: object) -> int:
    arguments = [getattr(each, "_kernlane_tensor", each) for each in (*args, *kwargs.values())]
    for each in launches or [SimpleNamespace(grid=(), block=(), smem=None)]:
        shared_memory = each.smem if type(each.smem) is int else 0
        standin.launched(key, shared_memory, grid=each.grid, block=each.block, arguments=arguments)
    return 0
