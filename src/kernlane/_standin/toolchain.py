"""Asks a compiler whether it knows a target."""

import functools
import re
import subprocess
from pathlib import Path

from kernlane._model.targets import Target

_Release = tuple[int, int]

_FIRST_RELEASE: dict[tuple[int, int], _Release] = {
    (7, 0): (9, 0),
    (7, 5): (10, 0),
    (8, 0): (11, 0),
    (8, 6): (11, 1),
    (8, 7): (11, 4),
    (8, 8): (13, 0),
    (8, 9): (11, 8),
    (9, 0): (11, 8),
    (10, 0): (12, 8),
    (10, 1): (12, 8),
    (10, 3): (12, 9),
    (11, 0): (13, 0),
    (12, 0): (12, 8),
    (12, 1): (12, 9),
}
_FIRST_WITH_SUFFIX: dict[str, _Release] = {"": (0, 0), "a": (12, 0), "f": (12, 9)}
_DROPPED_IN_13 = ((5, 0), (5, 2), (5, 3), (6, 0), (6, 1), (6, 2), (7, 0), (7, 2), (10, 1))


def first_release(target: Target) -> _Release | None:
    """The CUDA release that introduced `target`, if Kernlane knows of one."""
    release = _FIRST_RELEASE.get(target.compute_capability)
    return max(release, _FIRST_WITH_SUFFIX[target.suffix]) if release else None


@functools.cache
def why_unable(compiler: str, target: Target) -> str | None:
    """`compiler` is an nvcc or a ptxas. It is asked without compiling anything."""
    question = ["--version"] if Path(compiler).name.startswith("ptxas") else ["--dryrun", "-cubin", "kernel.cu"]
    try:
        version, answer = _run(compiler, "--version"), _run(compiler, f"-arch={target}", *question)
    except OSError as error:
        return f"{compiler} can't be run ({error.strerror}). Install the CUDA toolkit."
    match = re.search(r"release (\d+)\.(\d+)", version.stdout)
    release, first = (int(match[1]), int(match[2])) if match else None, first_release(target)
    if not answer.returncode and not (release and first and release < first):
        return None
    which = f"{compiler} (CUDA {_dotted(release)})" if release else compiler
    said = "".join(f"\nIt says: {line}" for line in answer.stdout.splitlines()[-1:] if answer.returncode)
    return f"{which} does not know {target}. {who_knows(target, release)}{said}"


def who_knows(target: Target, installed: _Release | None = None) -> str:
    if target.compute_capability in _DROPPED_IN_13 and installed and installed >= (13, 0):
        return "Use CUDA 12.9, the last release that does."
    if first := first_release(target):
        return f"Use CUDA {_dotted(first)} or later."
    return "No CUDA release up to 13.0 has that target. Check its spelling, or use a later release."


def _dotted(release: _Release) -> str:
    return f"{release[0]}.{release[1]}"


def _run(*command: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
