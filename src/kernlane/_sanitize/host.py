"""AddressSanitizer and UndefinedBehaviorSanitizer: the flags of a build, and the environment in which it runs."""

import importlib.util
import os
import platform
import shlex
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from kernlane._build.backends.backend import Flavour
from kernlane._model.errors import MissingError
from kernlane._sanitize import preload

OPTIONS = {"address": "ASAN_OPTIONS", "undefined": "UBSAN_OPTIONS"}
# Each reports a place only once in a process, so a second guilty test would pass if the process went on.
_STOP = "halt_on_error=1:abort_on_error=1"
_DEFAULTS = {
    # Python never frees all it has. CUDA maps memory into the shadow gap. Libraries bring their own `operator new`.
    "address": f"{_STOP}:detect_leaks=0:protect_shadow_gap=0:alloc_dealloc_mismatch=0:detect_odr_violation=0"
    ":allocator_may_return_null=1:verify_asan_link_order=0",
    "undefined": f"{_STOP}:print_stacktrace=1",
}
_RUNTIMES = {"address": ("asan", "asan"), "undefined": ("ubsan", "ubsan_standalone")}
"""In GCC's and in Clang's names for the library."""


def sanitized(flavour: Flavour, sanitizers: Collection[str]) -> Flavour:
    if not (names := sorted(set(sanitizers))):
        return flavour
    checks = [f"-fsanitize={name}" for name in names]
    if "undefined" in names:
        checks.append("-fno-sanitize=vptr")  # It needs the type information of libraries that may hide theirs.
    linking = checks
    if _is_clang(compiler := _default_compiler()):  # It would leave its runtime out of a shared library.
        linking = [*checks, "-shared-libsan", f"-Wl,-rpath,{_runtime(compiler, names).parent}"]
    return replace(
        flavour,
        name="-".join([flavour.name] * (flavour.name != "plain") + names),
        compile_flags=(*flavour.compile_flags, *checks, "-g", "-fno-omit-frame-pointer", "-U_FORTIFY_SOURCE"),
        link_flags=(*flavour.link_flags, *linking),
        variables={**flavour.variables, **_options(names, os.environ)},  # A build may run what it has made.
        keeps_symbols=True,
    )


def environment(sanitizers: Collection[str], compiler: str, inherited: Mapping[str, str]) -> dict[str, str]:
    """What the processes of a run need in addition."""
    env = _options(sanitizers, inherited)
    if "address" in sanitizers:
        # It looks for the C++ library, to follow exceptions, only as it starts.
        env[preload.VARIABLE] = f"{_runtime(compiler, sanitizers)} libstdc++.so.6"
        env["PYTHONMALLOC"] = inherited.get("PYTHONMALLOC", "malloc")  # Or small objects would have no red zones.
        if (torch := importlib.util.find_spec("torch")) and torch.origin:
            # Its `dlopen` stands in for the caller's, and so loses the search path by which torch finds its parts.
            folders = [inherited.get("LD_LIBRARY_PATH"), str(Path(torch.origin).with_name("lib"))]
            env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return env


def _options(sanitizers: Collection[str], inherited: Mapping[str, str]) -> dict[str, str]:
    """The user's come last, and win."""
    return {OPTIONS[name]: f"{_DEFAULTS[name]}:{inherited.get(OPTIONS[name], '')}".rstrip(":") for name in sanitizers}


def _runtime(compiler: str, sanitizers: Collection[str]) -> Path:
    """Clang's for addresses has the other in it."""
    name = min(sanitizers)
    gccs, clangs = _RUNTIMES[name]
    files = [f"libclang_rt.{clangs}{ending}.so" for ending in (f"-{platform.machine()}", "")]
    for file in files if _is_clang(compiler) else [f"lib{gccs}.so"]:
        if (path := Path(_ask(compiler, f"-print-file-name={file}").strip())).is_absolute() and path.exists():
            return path.resolve()
    package = "libclang-rt-dev" if _is_clang(compiler) else f"lib{gccs}"
    raise MissingError(f"--sanitize {name}: {compiler} has no runtime for it. Install the package {package}.")


def _default_compiler() -> str:
    return shlex.split(os.environ.get("CXX") or os.environ.get("CC") or "c++")[-1]


def _is_clang(compiler: str) -> bool:
    return "clang" in _ask(compiler, "--version")


def _ask(compiler: str, flag: str) -> str:
    try:
        return subprocess.run([compiler, flag], capture_output=True, text=True, errors="replace").stdout
    except FileNotFoundError as error:
        raise MissingError(f"--sanitize needs a compiler, and {compiler} was not found. Set CXX.") from error
