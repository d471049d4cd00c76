"""``kernlane doctor``, on this machine and with one thing after another broken."""

import re

import pytest

from harness import needs
from samples import NATIVE


def shadow(project, program, script):
    project.write({f"bin/{program}": f"#!/bin/sh\n{script}\n"})
    (project.root / "bin" / program).chmod(0o755)
    project.env["PATH"] = f"{project.root / 'bin'}:{project.env['PATH']}"


def test_a_healthy_machine(standin_project):
    standin_project.write(NATIVE)
    run = standin_project.kernlane("doctor").expect(0, "CUDA 13.0", "cuda:1 (Stand-in GPU, 16 GiB) sm_90")
    healthy = {line.split()[1] for line in run.output.splitlines() if line.startswith("ok")}
    assert healthy >= {"compiler", "gcov", "cmake", "ninja", "ledger", "driver", "devices", "CPUs"}
    assert not (standin_project.root / ".kernlane").exists()


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({"csrc/a.cu": ""}, 0, "nothing is built, although there is csrc/a.cu"),
        ({"pyproject.toml": "build-system = {build-backend = 'mesonpy', requires = ['absent']}"}, 11, "absent is not"),
        ({"Makefile": "a.so:\n\tcc -shared a.c"}, 0, "the project is built with `make -j"),
    ],
)
def test_it_says_how_the_project_is_built(project, files, code, words):
    project.write(files)
    project.kernlane("doctor").expect(code, words)


def test_each_problem_has_its_fix(project):
    project.write({"CMakeLists.txt": "cmake_minimum_required(VERSION 99.1...99.2)"})
    project.env |= {"CXX": "no-such-compiler", "KERNLANE_LOCK_DIR": str(project.root / "CMakeLists.txt" / "ledger")}
    run = project.kernlane("doctor").expect(11, "found 3 problems", "the project needs 99.1", "name one in CXX")
    lines = run.output.splitlines()
    assert all("Fix: " in lines[i + 1] for i, line in enumerate(lines) if line.startswith(("problem", "warning")))


def test_what_only_limits_a_run_is_a_warning(project):
    project.configure('[tool.kernlane]\npreload = ["json", "threaded", "absent", "dies"]')
    project.write(threaded="import threading, time\nthreading.Thread(target=time.sleep, args=[999]).start()")
    assert not re.search(r"^warning +(driver|nvcc)", project.kernlane("doctor").output, re.MULTILINE)
    project.write(dies="import os; os.abort()", kernels="import triton")
    shadow(project, "old-gcov", "echo \"probe.gcno:version 'B22*', prefer version '408*'\" >&2")
    shadow(project, "nvcc", "echo 'host_config.h:1: error: unsupported GNU version!' >&2; exit 1")
    project.env |= {"GCOV": "old-gcov", "OMP_NUM_THREADS": "4096"}
    project.kernlane("doctor").expect(
        0,
        "prefer version '408*'",
        "unsupported GNU version",
        "hides every GPU",
        "OMP_NUM_THREADS=4096 is more threads",
        "json is safe to preload",
        "threaded can't be preloaded: importing it starts the thread",
        "there is no module absent",
        "dies can't be preloaded: importing it ended the process",
    )


@pytest.mark.parametrize(
    ("env", "flags", "phrase"),
    [
        ({"STANDIN_NVML_ERROR": "18"}, (), "driver is installed but does not work"),
        ({"CUDA_VISIBLE_DEVICES": ""}, ("--devices", "cuda"), "hides every GPU"),
    ],
)
def test_a_gpu_that_a_run_would_miss(standin_project, env, flags, phrase):
    standin_project.env |= env
    standin_project.kernlane("doctor", *flags).expect(11, phrase, "Fix: ")


@needs("nvcc")
def test_a_gpu_that_nvcc_does_not_know(standin_project):
    standin_project.env["STANDIN_CAPABILITY"] = "199"
    standin_project.kernlane("doctor").expect(0, " sm_80 ", "does not know sm_199, which a GPU here is")
