"""Building real CMake projects, and importing what was built."""

import shutil
import sysconfig

import pytest

from harness import every_runner, needs
from samples import EXTENSION, NATIVE, SCIKIT_BUILD

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


def edit(project, name, old, new):
    path = project.root / name
    path.write_text(path.read_text().replace(old, new))


def build_log(project):
    return (project.root / ".kernlane/build/plain/build.log").read_text()


def test_builds_are_incremental_and_each_flavour_has_its_own(project):
    project.write(NATIVE)
    run = project.run().expect(0, "building with CMake")
    assert ("Building CXX" in run.output, "Building CXX" in build_log(project)) == (False, True)
    assert ".kernlane/build/plain/" in run.results["native_modules"]["demo/libdemo.so"]
    project.kernlane("build", "--coverage").expect(0, "building with CMake", "build/coverage")
    project.run().expect(0, "the plain build is up to date")
    edit(project, "csrc/demo.cpp", "42", "43")
    project.run("--no-build").expect(0)
    (project.root / ".kernlane/build/plain/receipt.json").unlink()  # As release 0.1.0 leaves a build.
    project.run("--no-build").expect(0)
    project.run().expect(1, "assert 43 == 42")
    assert len(list((project.root / ".kernlane/build/plain/stages").iterdir())) == 1


@every_runner
def test_the_build_wins_over_the_working_directory_and_a_stale_extension(project, runner):
    project.write({**EXTENSION, f"ext/_core{SUFFIX}": "stale", "pytest.ini": "[pytest]\npythonpath = ."})
    project.write(
        {
            "ext/test_inside_the_package.py": """
            import subprocess, sys
            def test_subprocess(): subprocess.run([sys.executable, "-c", "import ext"], check=True)
            """
        }
    )
    project.run(*runner).expect(0, "2 passed")


def test_tracebacks_point_to_the_source_and_neighbours_are_found(project):
    project.write(NATIVE)
    project.write(
        {
            "src/demo/more.py": """
            from pathlib import Path
            def fail():
                raise OSError((Path(__file__).resolve().parents[2] / "csrc/demo.cpp").exists())
            """,
            "tests/test_demo.py": "from demo.more import fail\ndef test_it(): fail()",
        }
    )
    run = project.run().expect(1, "OSError: True", "\nsrc/demo/more.py:4: OSError")
    assert "stages" not in run.tests["test_it"]["message"]


def test_loading_another_copy_of_the_library_fails_the_run(project):
    project.write(NATIVE)
    project.kernlane("build").expect(0, "demo/libdemo.so")
    (project.root / "old/demo").mkdir(parents=True)
    shutil.copy(project.root / ".kernlane/build/plain/cmake/libdemo.so", project.root / "old/demo")
    project.write({"tests/test_demo.py": "import ctypes\ndef test_it(): ctypes.CDLL('old/demo/libdemo.so')"})
    project.run().expect(10, "old/demo/libdemo.so instead of this build's")


@pytest.mark.parametrize(
    "rule",
    [
        "",
        'install(TARGETS _core DESTINATION "${Python_SITEARCH}/ext")',
        'install(TARGETS _core DESTINATION "${CMAKE_SOURCE_DIR}/ext")',
    ],
    ids=["none", "site-packages", "in-place"],
)
def test_other_install_rules(project, rule):
    project.write(EXTENSION)
    edit(project, "CMakeLists.txt", "install(TARGETS _core DESTINATION ext)", rule)
    edit(project, "CMakeLists.txt", "python_add_library", "set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ext)\npython_add_library")
    project.run().expect(0, "1 passed")
    assert not list((project.root / "ext").glob("*.so"))


def test_scikit_build_core(project):
    project.write(SCIKIT_BUILD)
    project.write(
        test_version="from importlib.metadata import version\ndef test_it(): assert version('ext') == '1.2.3'"
    )
    run = project.run("--coverage").expect(0, "2 passed")
    assert project.marked_lines("hit") <= run.covered


def test_a_failed_build_shows_the_compilers_error(project):
    project.write(NATIVE)
    project.run().expect(0)
    edit(project, "csrc/demo.cpp", "42", "forty_two")
    run = project.run().expect(10, "demo.cpp:3", "forty_two")
    assert "forty_two" in run.results["reason"]
    assert run.results["tests"] == []
    assert b"forty_two" in (run.out / "junit.xml").read_bytes()


def test_all_missing_required_paths_are_listed_before_configuring(project):
    project.write(
        {**NATIVE, "pyproject.toml": "[tool.kernlane.build]\nrequired_paths = ['csrc', 'third/tvm', 'cutlass']"}
    )
    (project.root / "cutlass").mkdir()
    run = project.run().expect(10, "  third/tvm\n  cutlass\n", "git submodule update")
    assert "  csrc" not in run.output
    assert not (project.root / ".kernlane/build/plain/cmake").exists()


def test_defines_reach_cmake_and_do_not_linger(project):
    project.write({**NATIVE, "pyproject.toml": "[tool.kernlane.build]\ndefines = {FAST = true, NAME = 'a b'}"})
    edit(project, "CMakeLists.txt", "add_library", 'message(STATUS "got <${FAST}> <${NAME}>")\nadd_library')
    project.kernlane("build").expect(0)
    assert "got <ON> <a b>" in build_log(project)
    project.write({"pyproject.toml": ""})
    project.kernlane("build").expect(0)
    assert "got <> <>" in build_log(project)


@needs("ccache")
def test_ccache_is_used(project):
    project.write(NATIVE)
    project.env["CCACHE_DIR"] = str(cache := project.root.parent / "ccache")
    project.kernlane("build").expect(0)
    assert any(cache.rglob("stats"))


def test_runs_that_start_at_once_build_once(project):
    project.write(NATIVE)
    runs = [started.finish().expect(0) for started in [project.start("run", "--out", name) for name in "ab"]]
    assert sum("building with" in run.output for run in runs) == 1


def test_a_rebuild_does_not_disturb_a_run_under_way(project):
    project.write(NATIVE)
    project.write(
        test_slow="""
        from signal_box import *
        def test_it():
            tell("started")
            wait_for("rebuilt")
            import demo
            assert demo.native.answer() == 42
        """
    )
    first = project.start("run", "test_slow.py")
    project.wait_for("started")
    edit(project, "csrc/demo.cpp", "42", "43")
    project.kernlane("build").expect(0, "building with")
    project.kernlane("clean").expect(4, "a run is using")
    project.tell("rebuilt")
    first.finish().expect(0)


def test_a_module_in_a_folder_that_the_build_makes(project):
    project.env["PYTHONPATH"] = str(project.root / "made")
    generating = 'file(WRITE "${CMAKE_SOURCE_DIR}/made/generated.py" "")'
    project.write({**NATIVE, "CMakeLists.txt": NATIVE["CMakeLists.txt"] + generating}, conftest="import generated")
    project.run().expect(0, "1 passed")


def test_a_library_in_a_folder_that_the_build_makes(project):
    project.env["LD_LIBRARY_PATH"] = str(project.root / "made")
    placing = 'set_target_properties(demo PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_SOURCE_DIR}/made")'
    project.write({**NATIVE, "CMakeLists.txt": NATIVE["CMakeLists.txt"] + placing})
    project.write(conftest="import ctypes\nassert ctypes.CDLL('libdemo.so').answer() == 42")
    project.run().expect(0, "1 passed")


def test_a_package_of_the_build_wins_even_if_kernlane_itself_imports_its_namesake(project):
    project.write(
        {**NATIVE, "src/iniconfig/__init__.py": "OURS = True\nIniConfig = ParseError = SectionWrapper = object"}
    )
    project.write(test_own="import iniconfig\ndef test_it(): assert iniconfig.OURS")
    project.run("test_own.py").expect(0, "1 passed")
