"""``torch.utils.cpp_extension.load`` and ``load_inline``: CUDA sources are compiled, and are not linked or loaded."""

import hashlib
import inspect
import shutil
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils import cpp_extension

from kernlane._os.files import locked
from kernlane._standin.libcuda import toolkit_of
from kernlane._standin.standin import StandIn

__tracebackhide__ = True

_Original = Callable[..., Any]
_extension: Any = cpp_extension
_OF_A_CUDA_BUILD = Path(torch.__file__).with_name("include") / "c10/cuda/impl/cuda_cmake_macros.h"


def attach(standin: StandIn) -> None:
    """Many libraries import the module and build nothing, so a missing nvcc matters only to a test that does."""
    if not _extension.CUDA_HOME and (nvcc := shutil.which("nvcc")):
        standin.patch(_extension, "CUDA_HOME", str(toolkit_of(nvcc)))
    signature = inspect.signature(_extension._jit_compile)

    @standin.wrap(_extension, "_jit_compile")
    def build_and_load(original: _Original, /, *args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        if not (given["with_cuda"] or any(str(source).endswith((".cu", ".cuh")) for source in given["sources"])):
            return original(*args, **kwargs)  # An extension for the CPU really runs.
        if not _extension.CUDA_HOME:
            standin.unsupported("torch's extensions need nvcc. Install the CUDA toolkit, and put nvcc on PATH.")
        key = _compile(standin, given)
        if not given["is_python_module"]:
            standin.guessed()  # The operators that it would have registered are missing.
        return _Extension(standin, given["name"], key)


def _compile(standin: StandIn, given: dict[str, Any]) -> str:
    """Each target has a folder of its own, beside what a real run builds."""
    (folder := Path(given["build_directory"], f"kernlane-{standin.target}")).mkdir(parents=True, exist_ok=True)
    defines = [] if _OF_A_CUDA_BUILD.exists() else ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]
    for_nvcc = [*(given["extra_cuda_cflags"] or ()), *defines]
    if not any("arch" in flag and "TORCH_EXTENSION_NAME" not in flag for flag in for_nvcc):
        for_nvcc.append(f"-arch={standin.target}")
    write = _extension._write_ninja_file_to_build_library
    options = {name: given.get(name) or [] for name in inspect.signature(write).parameters}
    options |= {"path": str(recipe := folder / "build.ninja"), "with_cuda": True, "extra_cuda_cflags": for_nvcc}
    options["extra_cflags"] = [*options["extra_cflags"], *defines]
    with standin.compiling(), locked(folder):
        write(**options)
        rules = (
            line
            for line in recipe.read_text().splitlines()
            if not line.startswith("default ") and ": link " not in line
        )
        recipe.write_text("\n".join([*rules, ""]))
        _extension._run_ninja_build(str(folder), False, f"Error building extension {given['name']!r}")
    digest = hashlib.sha256(b"".join(Path(source).read_bytes() for source in given["sources"])).hexdigest()[:8]
    standin.compiled(key := f"{given['name']} ({digest})", [*folder.glob("*.o"), *given["sources"]])
    return key


class _Extension(ModuleType):
    """It has a function of every name, which is taken to give a tensor like the first that it gets."""

    def __init__(self, standin: StandIn, name: str, key: str) -> None:
        super().__init__(name)
        self._standin, self._key = standin, key

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._call

    def _call(self, *args: object, **kwargs: object) -> object:
        self._standin.launched(self._key)
        self._standin.guessed()
        tensors = (each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor))
        return next(map(torch.zeros_like, tensors), None)
