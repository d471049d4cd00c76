"""A ``libcuda.so`` to link against, for a toolkit that comes without its stub, as pip's does."""

import functools
import hashlib
import re
import subprocess
from pathlib import Path

from kernlane._build.compilers.own_code import compile_own
from kernlane._os.files import private_temporary_folder, write_atomically


@functools.cache
def folder_with_libcuda(nvcc: str) -> Path:
    """It has every function of the toolkit's ``cuda.h``, so what is linked against it also works on a real driver."""
    home = toolkit_of(nvcc)
    if stub := next(home.glob("lib*/stubs/libcuda.so"), None):
        return stub.parent
    header = next(path for pattern in ("include/cuda.h", "targets/*/include/cuda.h") for path in home.glob(pattern))
    declared = re.findall(r"\bcu[A-Z]\w+", header.read_text(errors="replace"))
    names = sorted({f"{name}{suffix}" for name in declared for suffix in ("", "_ptds", "_ptsz")})
    text = "".join(f"void {name}(void) {{}}\n" for name in names)
    parent = private_temporary_folder() / "libcuda"
    write_atomically(source := parent / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.c", text)
    return compile_own(parent, "stub", {"libcuda.so": (source, "-O0", "-shared", "-Wl,-soname,libcuda.so.1")})


@functools.cache
def toolkit_of(nvcc: str) -> Path:
    """The nvcc on ``PATH`` may be a link or a script, so it is asked."""
    said = subprocess.run(
        [nvcc, "--dryrun", "-E", "kernel.cu"], capture_output=True, text=True, errors="replace"
    ).stderr
    top = re.search(r"^#\$ TOP=(.+)$", said, re.MULTILINE)
    return Path(top[1]).resolve() if top else Path(nvcc).resolve().parents[1]
