"""The device code of a built extension, with the real nvcc."""

import shutil

import pytest

from harness import STANDINS, needs

pytestmark = needs("nvcc")

SOURCES = {
    "csrc/math.cuh": """
        #pragma once
        template <typename T> __device__ T magnitude(T x) {
            if (x < 0) {  // ran
                return -x;  // untaken
            }
            return x;  // ran
        }
        template <typename T> __device__ T unused(T x) {
            return x;  // unreached
        }
    """,
    "csrc/first.cu": """
        #include <math.cuh>
        __global__ void first(long n) {
            if (magnitude(n) == 1) {  // ran
                __trap();  // untaken
            }
        }
        extern "C" int run(long n) {
            void *arguments[] = {&n};  // hit
            return cudaLaunchKernel((const void *)first, 1, 1, arguments, 0, 0) || cudaDeviceSynchronize();  // hit
        }
    """,
    "csrc/second.cu": """
        __global__ void second(int *out) {
            *out = 1;  // unlaunched
        }
    """,
    "src/ext/__init__.py": """
        import ctypes, pathlib
        native = ctypes.CDLL(str(pathlib.Path(__file__).resolve().with_name("libext.so")))
    """,
    "tests/test_ext.py": "import ext\ndef test_it(): assert ext.native.run(5000) == 0",
}
CMAKE = """
    cmake_minimum_required(VERSION 3.18)
    set(CMAKE_CUDA_ARCHITECTURES 80)
    project(ext CUDA)
    add_library(ext SHARED csrc/first.cu csrc/second.cu)
    target_include_directories(ext PRIVATE csrc)
    target_compile_options(ext PRIVATE -Xfatbin=-compress-all)
    install(TARGETS ext DESTINATION ext)
"""
IMPORT_ONLY = {"tests/test_ext.py": "import ext\ndef test_it(): assert ext.native.run"}


def build_by_a_script(project, flags=""):
    """It runs in a copy of the project."""
    command = f"nvcc -arch=sm_80 -Icsrc -shared -Xcompiler -fPIC csrc/*.cu {flags} -o src/ext/libext.so"
    project.write({**SOURCES, "build.sh": command})
    project.configure('[tool.kernlane.build]\ncommand = ["sh", "build.sh"]')


def test_with_no_device_it_is_compiled(project):
    project.write({**SOURCES, **IMPORT_ONLY, "CMakeLists.txt": CMAKE})
    run = project.run("--coverage").expect(0, "Kernels 0.0% (0 of 7 lines)", "Kernels compiled 85.7% (6 of 7 lines)")
    assert run.kernel_lines("compiled") == project.marked_lines("ran", "untaken", "unlaunched")
    assert run.kernel_lines("unreached") == project.marked_lines("unreached")
    assert run.results["coverage"]["gaps"] == []
    assert set(run.lines["csrc/second.cu"]) == {3}, "nvcc's stub for the host is no line of C++"

    project.write({"csrc/math.cuh": "\n" + (project.root / "csrc/math.cuh").read_text()})
    assert project.run("--coverage").expect(0).kernel_lines("unreached") == project.marked_lines("unreached")
    project.run().expect(0)
    plain = list((project.root / ".kernlane/build/plain").rglob("*.o"))
    assert plain
    assert not any(b"kernlane_probe" in path.read_bytes() for path in plain)


def test_fatbinary_is_never_told_to_compress_all(project):
    """CUDA 13's would heed a later option, and 12.4's does not."""
    build_by_a_script(project)
    shutil.copy(shutil.which("echo"), project.root / "fatbinary")
    script = f"./fatbinary -64 --compress-all >'{project.root}/told'; {(project.root / 'build.sh').read_text()}"
    project.write({**IMPORT_ONLY, "build.sh": script})
    project.run("--coverage").expect(0)
    assert (project.root / "told").read_text() == "-64 -compress=false\n"


def test_the_probes_of_each_module_are_read(standin_project, standin_libraries):
    """The stand-in sets all probes of a module at its launch."""
    project = standin_project
    (project.root / "tests").mkdir()
    shutil.copy(STANDINS / "cuda_runtime.c", project.root / "tests")
    build_by_a_script(project, f"tests/cuda_runtime.c -cudart none -L'{standin_libraries}' -l:libcuda.so.1")
    project.write({"tests/test_then.py": "import ext, os\ndef test_crash(): ext.native.run(5000); os.abort()"})
    run = project.run("--coverage").expect(1, "1 passed")
    assert run.kernel_lines("ran") == project.marked_lines("ran", "untaken")
    assert run.kernel_lines("compiled") == project.marked_lines("unlaunched")
    assert project.marked_lines("ran", "hit") <= run.covered

    project.env["STANDIN_VARIABLES"] = "1"  # As when the others are for another architecture.
    run = project.run("tests/test_ext.py", "--coverage").expect(0)
    assert len(run.kernel_lines("ran")) == 1
    assert run.results["coverage"]["gaps"] == []


@pytest.mark.parametrize("build", ["cmake", "script"])
def test_on_a_real_gpu(real_gpu_project, build):
    project = real_gpu_project
    project.write({**SOURCES, "CMakeLists.txt": CMAKE}) if build == "cmake" else build_by_a_script(project)
    run = project.run("--coverage").expect(0, "1 passed")
    assert run.results["coverage"]["gaps"] == []
    assert run.kernel_lines("ran") == project.marked_lines("ran")
    assert run.kernel_lines("compiled") == project.marked_lines("untaken", "unlaunched")


def test_a_file_that_refuses_probes_is_built_without(project):
    build_by_a_script(project)
    constant = """
        __global__ void second(int *out) {
            auto size = [] { return 4; };
            int numbers[size()] = {};
            *out = numbers[0];
        }
    """
    project.write({**IMPORT_ONLY, "csrc/second.cu": constant})
    gap = "csrc/second.cu: its device code does not compile with probes"
    first = project.run("--coverage").expect(0, "building again, with no probes in csrc/second.cu", gap)
    again = project.run("--coverage").expect(0, "up to date", gap)
    assert first.kernel_lines("compiled") == again.kernel_lines("compiled") == project.marked_lines("ran", "untaken")

    project.write({"csrc/second.cu": "__global__ void second() {\n  no_such_function();\n}"})
    project.run("--coverage").expect(10, 'second.cu(2): error: identifier "no_such_function" is undefined')


def test_probes_can_be_switched_off(project):
    build_by_a_script(project)
    project.write(IMPORT_ONLY)
    project.configure("[tool.kernlane.coverage]\nprobes = false")
    run = project.run("--coverage").expect(0)
    assert run.kernels == {}
    assert not any(b"kernlane_probe" in path.read_bytes() for path in project.root.rglob("libext.so"))
