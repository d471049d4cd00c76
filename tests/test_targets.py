"""Spelling targets, which GPU runs which, and what the compilers know."""

import shutil
import subprocess

import pytest

from harness import needs
from kernlane._model.targets import parse_target
from kernlane._standin.gpu import Gpu
from kernlane._standin.toolchain import why_unable


@pytest.mark.parametrize("text", ["sm_90a", "SM90A", " 9.0a "])
def test_spellings(text):
    assert str(parse_target(text)) == "sm_90a"


@pytest.mark.parametrize("text", ["", "sm_", "sm_9", "90", "sm_90b", "compute_90", "sm_090", "sm_80a", "sm_90f", 90])
def test_what_is_not_a_target(text):
    with pytest.raises(ValueError, match=r"is not a target.*Write"):
        parse_target(text)


@pytest.mark.parametrize(
    ("code", "gpus"),
    [
        ("sm_86", "sm_86 sm_90 sm_100 sm_103 sm_120"),
        ("sm_90a", "sm_90"),
        ("sm_100", "sm_100 sm_103 sm_120"),
        ("sm_100f", "sm_100 sm_103"),
        ("sm_103f", "sm_103"),
        ("sm_100a", "sm_100"),
    ],
)
def test_which_gpus_run_a_target(code, gpus):
    every = ["sm_80", "sm_86", "sm_90", "sm_100", "sm_103", "sm_120"]
    assert [gpu for gpu in every if parse_target(code).runs_on(parse_target(gpu))] == gpus.split()


# Prints the most KiB of shared memory that the toolkit's occupancy calculator allows one multiprocessor.
CALCULATOR = """
#include <cstdio>
#include <cstdlib>
#include <cuda_occupancy.h>
int main(int, char **words) {
    cudaOccDeviceProp gpu;
    gpu.computeMajor = atoi(words[1]);
    gpu.computeMinor = atoi(words[2]);
    size_t most = 0;
    for (size_t bytes = 1; cudaOccAlignUpShmemSizeVoltaPlus(&bytes, &gpu) == CUDA_OCC_SUCCESS; bytes++) most = bytes;
    printf("%zu", most / 1024);
}
"""


@pytest.mark.not_quick
@needs("nvcc")
def test_shared_memory_is_what_the_cuda_toolkit_says(tmp_path):
    (tmp_path / "a.cpp").write_text(CALCULATOR)
    subprocess.run(["nvcc", "--cudart=none", "a.cpp"], cwd=tmp_path, check=True)
    targets = list(map(parse_target, ("sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90a", "sm_100a", "sm_120")))
    for target in (target for target in targets if not why_unable(shutil.which("nvcc"), target)):
        whole = int(subprocess.check_output([tmp_path / "a.out", *map(str, target.compute_capability)]))
        reserved = 1 if target.major >= 8 else 0  # Since Ampere, the driver keeps 1 KiB for each block.
        assert Gpu.typical(target).shared_memory == (whole - reserved) * 1024, target


@pytest.mark.not_quick
@pytest.mark.parametrize("program", [pytest.param(name, marks=needs(name)) for name in ("nvcc", "ptxas")])
def test_a_real_compiler_is_asked(program):
    assert why_unable(shutil.which(program), parse_target("sm_80")) is None
    assert "does not know sm_199. No CUDA release" in why_unable(shutil.which(program), parse_target("sm_199"))


@pytest.mark.parametrize(
    ("release", "target", "advice"),
    [
        ("11.8", "sm_90a", "Use CUDA 12.0 or later"),
        ("12.4", "sm_100a", "Use CUDA 12.8 or later"),
        ("12.8", "sm_100f", "Use CUDA 12.9 or later"),
        ("13.0", "sm_70", "Use CUDA 12.9, the last"),
    ],
)
def test_the_release_that_knows_is_named(tmp_path, release, target, advice):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f'#!/bin/sh\necho "release {release}, V0"\n[ "$1" = --version ]\n')
    nvcc.chmod(0o755)
    assert f"(CUDA {release}) does not know {target}. {advice}" in why_unable(str(nvcc), parse_target(target))
