"""Each build system gives the same guarantees."""

import shutil
import subprocess

import pytest

from build_samples import BUILDS, SETUP_PY, SOURCES, SUFFIX
from harness import needs


def edit(project, name, old, new):
    (project.root / name).write_text((project.root / name).read_text().replace(old, new))


def times_of(project, name):
    objects = (project.root / ".kernlane/build/coverage").rglob("*.gcno")
    return [path.stat().st_mtime_ns for path in objects if name in str(path) and "stages" not in path.parts]


@pytest.mark.parametrize("system", BUILDS)
def test_it_is_measured_incremental_clean_and_mapped(project, system):
    project.write({**SOURCES, **BUILDS[system]})
    project.commit()
    run = project.run("--coverage", "--fail-under", "50").expect(0, "2 passed")
    assert project.marked_lines("hit") <= run.covered
    assert [run.lines[name][line] for name, line in project.marked_lines("missed")] == [0, 0]
    assert (run.results["coverage"]["gaps"], project.git("status", "--porcelain")) == ([], "")
    project.kernlane("build", "--coverage").expect(0, "the coverage build is up to date")
    untouched = times_of(project, "other.c")
    edit(project, "csrc/value.h", "return 7", "return 8")
    assert project.run("--changed", "HEAD", "--coverage").expect(1).outcomes == {"test_native": "failed"}
    assert times_of(project, "other.c") == untouched != []


@pytest.mark.parametrize("system", ["setup.py", "make"])
def test_the_plain_flavour_and_no_build(project, system):
    project.write({**SOURCES, **BUILDS[system], f"src/ext/_core{SUFFIX}": "stale", "src/ext/gone.py": ""})
    project.run().expect(0, "2 passed")
    assert not list((project.root / ".kernlane").rglob("*.gcno"))
    edit(project, "csrc/value.h", "return 7", "return 8")
    edit(project, "src/ext/__init__.py", "_core.get()", "_core.get() + 100")
    (project.root / "src/ext/gone.py").rename(project.root / "src/ext/new.py")
    project.write(
        test_files="from importlib.util import *\ndef test(): assert find_spec('ext.new') and not find_spec('ext.gone')"
    )
    project.run("--no-build").expect(
        1, "assert 107 == 7", "2 passed", "the last plain build, with today's Python files"
    )
    project.run().expect(1, "assert 108 == 7")


def test_a_build_that_lacks_a_requirement_points_to_the_lanes_environment(project):
    project.write({**SOURCES, "setup.py": f"import absent\n{SETUP_PY}"})
    project.configure("build-system = {requires = ['absent'], build-backend = 'setuptools.build_meta'}")
    assert "activate" not in project.kernlane("build").expect(10, "this Python lacks: absent").output
    project.write({".nox/kernlane/bin/activate": ""})
    project.kernlane("build").expect(10, "run: source .nox/kernlane/bin/activate")


def test_a_change_to_the_makefile_alone(project):
    project.write({**SOURCES, **BUILDS["make"]})
    edit(project, "csrc/value.h", "return 7", "return VALUE")
    edit(project, "Makefile", "-O3", "-DVALUE=7")
    project.run().expect(0)
    edit(project, "Makefile", "VALUE=7", "VALUE=8")
    project.run().expect(1, "assert 8 == 7")
    edit(project, "Makefile", "CFLAGS =", "help:\nCFLAGS =")
    project.run().expect(10, "`make` has built nothing")


def test_a_project_in_a_subfolder_with_sources_beside_it(project):
    makefile = BUILDS["make"]["Makefile"].replace("csrc/", "../csrc/")
    inside = {**SOURCES, "Makefile": makefile, "pyproject.toml": ""}
    project.write({name if name.startswith("csrc") else f"python/{name}": text for name, text in inside.items()})
    project.commit()
    project.root /= "python"
    project.run("--coverage", "--fail-under", "1").expect(12, "../csrc/other.c: it is outside the project's root")
    assert project.git("status", "--porcelain") == ""
    edit(project, "../csrc/core.c", "value(1)", "8")
    project.run("--coverage").expect(1, "assert 8 == 7")


def test_a_namespace_package_keeps_its_installed_parts_and_a_probe_may_fail(project):
    probing = """
    import subprocess
    open("probe.c", "w").write("#error")
    subprocess.run(["cc", "-c", "probe.c"])
    """
    setup = SETUP_PY.replace('"ext._core"', '"space.fast._core"').replace('packages=["ext"]', "packages=[]")
    project.write({**SOURCES, "setup.py": setup + probing.lstrip(" "), "../site-packages/space/other.py": ""})
    project.write(test_space="def test_it(): import space.other, space.fast._core")
    project.env["PYTHONPATH"] = str(project.root.parent / "site-packages")
    project.run("test_space.py").expect(0)


def test_bench_builds_both_revisions(project):
    speed = "import ext, time\ndef test_speed(time_kernel): time_kernel(time.sleep, ext.get() / 7000)"
    project.write({**SOURCES, **BUILDS["setup.py"], "tests/test_speed.py": speed})
    project.commit()
    edit(project, "csrc/value.h", "return 7", "return 70")
    assert "slower" in project.kernlane("bench", "tests/test_speed.py", "--base", "HEAD").expect(12).output


def test_metadata_and_scripts_are_there_and_no_wheel_is_made(project):
    more = "entry_points={'console_scripts': ['ext-get=ext:get']}, cmdclass={'bdist_wheel': None}, ext_modules"
    project.write({**SOURCES, "setup.py": SETUP_PY.replace("ext_modules", more)})
    project.write(
        test_installed="""
        import importlib.metadata, subprocess
        def test_it(): assert (importlib.metadata.version("ext"), subprocess.call("ext-get")) == ("1.2.3", 7)
        """
    )
    project.run("test_installed.py").expect(0)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("value(1)", "valeu[1]", "my project/csrc/core.c:5"), ("flags)", "flags, libraries=['nowhere'])", "-lnowhere")],
)
def test_a_failure_that_setup_py_swallows_fails_the_build(project, old, new, words):
    project.write({**SOURCES, "setup.py": SETUP_PY})
    for name in ("csrc/core.c", "setup.py"):
        edit(project, name, old, new)
    edit(project, "setup.py", "extra_compile_args", "optional=True, extra_compile_args")
    run = project.run("--coverage").expect(10, "although the build went on without it", "running build_ext")
    assert words in run.results["reason"]


def test_cython_leaves_no_c_behind_and_is_named_as_a_gap(project):
    project.write(
        {
            "setup.py": """
                import setuptools, Cython.Build
                setuptools.setup(ext_modules=Cython.Build.cythonize("pkg/fast.pyx"), packages=["pkg"])
            """,
            "pkg/__init__.py": "from pkg.fast import one",
            "pkg/fast.pyx": "def one(int a=-1, int b=2):\n    return a // b",
            "test_a.py": "import pkg\ndef test_a(): assert pkg.one() == -1",
        }
    )
    project.run("--coverage", "--fail-under", "1").expect(12, "1 passed", "pkg/fast.pyx: lines of Cython can't be")
    edit(project, "setup.py", 'fast.pyx")', 'fast.pyx", compiler_directives={"cdivision": True})')
    project.run("--coverage").expect(1, "assert 0 == -1")
    assert sorted(path.name for path in (project.root / "pkg").iterdir()) == ["__init__.py", "fast.pyx"]


def test_a_torch_extension(project):
    setup = SETUP_PY.replace("Extension(", "CppExtension(").replace("ext_modules", "cmdclass=commands, ext_modules")
    prelude = "from torch.utils.cpp_extension import *\n    commands = {'build_ext': BuildExtension}\n    flags ="
    project.write({name.replace(".c", ".cpp"): text for name, text in SOURCES.items()})
    project.write(
        {"setup.py": setup.replace("flags =", prelude).replace('.c"', '.cpp"'), "conftest.py": "import torch"}
    )
    run = project.run("--coverage").expect(0, "2 passed")
    assert (project.marked_lines("hit") <= run.covered, run.results["coverage"]["gaps"]) == (True, [])


KERNEL = {
    "csrc/factor.cuh": "#define FACTOR 2",
    "csrc/kernel.cu": """
        #include "factor.cuh"
        __global__ void kernel() {}
        static int scaled(int x) {
            return FACTOR * x;  // hit
        }
        extern "C" int twice(int x) {
            if (x < 0) {
                kernel<<<1, 1>>>();  // missed
            }
            return scaled(x);
        }
    """,
    "pkg/__init__.py": "import ctypes, pathlib\nlib = ctypes.CDLL(pathlib.Path(__file__).parents[1] / 'lib/libk.so')",
    "test_a.py": "import pkg\ndef test_a(): assert pkg.lib.twice(2) == 4",
}
CUDA_BUILDS = {
    "make": {
        "Makefile": "TARGETS = -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a\n"
        "lib/libk.so: csrc/kernel.cu\n\tmkdir -p lib; nvcc $(TARGETS) -O3 -shared -Xcompiler -fPIC $< -o $@\n"
    },
    "cmake": {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.18)
            project(k CXX)
            enable_language(CUDA)
            add_library(k SHARED csrc/kernel.cu)
            install(TARGETS k DESTINATION "${CMAKE_SOURCE_DIR}/lib")
            install(FILES pkg/__init__.py DESTINATION pkg)
        """
    },
}


@needs("nvcc")
@pytest.mark.parametrize("system", CUDA_BUILDS)
def test_host_lines_of_cuda_and_a_library_outside_the_package(project, system):
    project.write({**KERNEL, **CUDA_BUILDS[system]})
    run = project.run("--coverage").expect(0)
    assert (project.marked_lines("hit") <= run.covered, run.results["coverage"]["gaps"]) == (True, [])
    assert [run.lines[name][line] for name, line in project.marked_lines("missed")] == [0]
    project.write({"csrc/factor.cuh": "#define FACTOR 3"})
    project.run("--coverage").expect(1, "assert 6 == 4")


def test_a_library_finds_an_installed_packages_through_its_rpath(project, tmp_path):
    (site := tmp_path / "site-packages/runtime/lib").mkdir(parents=True)
    project.env["PYTHONPATH"] = str(site.parents[1])
    project.write(
        {**SOURCES, "one.c": "int one(void) { return 1; }", "csrc/other.c": "int one(); int f() { return one(); }"}
    )
    subprocess.run(["cc", "-shared", project.root / "one.c", "-o", site / "libone.so"], check=True)
    linking = (
        f"libraries=['one'], library_dirs=[{str(site)!r}], runtime_library_dirs=['$ORIGIN/../runtime/lib'], extra_c"
    )
    project.write({"setup.py": SETUP_PY.replace("extra_c", linking)})
    project.run().expect(0, "2 passed")


def test_a_header_outside_the_project_and_a_variable_are_changes_too(project, tmp_path):
    project.write({**SOURCES, **BUILDS["make"]})
    shutil.move(project.root / "csrc/value.h", header := tmp_path / "value.h")
    project.env["CPPFLAGS"] = f"-I{tmp_path}"
    project.run().expect(0)
    header.write_text(
        header.read_text()
        .replace("return 7", "return VALUE")
        .replace("static", "#ifndef VALUE\n#define VALUE 8\n#endif\nstatic")
    )
    project.run().expect(1, "assert 8 == 7")
    project.env["CPPFLAGS"] += " -DVALUE=9"
    project.run().expect(1, "assert 9 == 7")


@needs("clang")
def test_a_compiler_that_is_named_by_its_path(project):
    project.write({**SOURCES, "setup.py": SETUP_PY.replace('"-flto", ', "")})
    project.env["CC"] = shutil.which("clang")
    assert project.marked_lines("hit") <= project.run("--coverage").expect(0).covered
