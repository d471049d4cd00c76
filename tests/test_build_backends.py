"""Which backend builds a project, and what it knows of the objects that it built."""

import os
import subprocess
from pathlib import Path

import pytest

from build_samples import BUILDS
from harness import needs
from kernlane._build.backends import backend_for
from kernlane._build.backends.backend import PREFIX, Flavour
from kernlane._build.backends.cmake import CMakeBackend
from kernlane._build.backends.command import CommandBackend
from kernlane._build.backends.databases import inputs_in_ninja_log
from kernlane._build.backends.pep517 import Pep517Backend
from kernlane._build.backends.scikit_build import ScikitBuildBackend
from kernlane._build.backends.setuptools import SetuptoolsBackend
from kernlane._build.log import BuildLog
from kernlane._build.mirror import Mirror
from kernlane._config.settings import project_at
from kernlane._model.errors import BuildError
from samples import NATIVE, SCIKIT_BUILD

# The first library has the header only through a precompiled one, and the second includes it as usual.
PRECOMPILED = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(demo CXX)
        add_library(first SHARED first.cpp)
        target_precompile_headers(first PRIVATE outer.h)
        add_library(second SHARED second.cpp)
        add_library(third SHARED third.cpp)
        install(TARGETS first second third DESTINATION demo)
    """,
    "outer.h": '#include "factor.h"',
    "factor.h": "#define FACTOR 1",
    "first.cpp": 'extern "C" int value() { return FACTOR; }',
    "second.cpp": '#include "factor.h"\nextern "C" int value() { return FACTOR; }',
    "third.cpp": 'extern "C" int value() { return 1; }',
    "demo/__init__.py": """
        import ctypes, pathlib
        def value(name): return ctypes.CDLL(str(pathlib.Path(__file__).with_name(f"lib{name}.so"))).value()
    """,
    **{
        f"test_{name}.py": f"import demo\ndef test_{name}(): assert demo.value({name!r}) == 1"
        for name in ("first", "second", "third")
    },
}


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({}, type(None)),
        (NATIVE, CMakeBackend),
        ({"pyproject.toml": "[tool.kernlane.build]\nsource = 'native'"}, CMakeBackend),
        (SCIKIT_BUILD, ScikitBuildBackend),
        ({"setup.py": "setup(name='pure')  # no ext_modules", "Makefile": "lint:\n\truff check"}, type(None)),
        ({**NATIVE, "setup.py": "setup(name='pure')"}, CMakeBackend),
        (BUILDS["setup.py with cmake"], SetuptoolsBackend),
        ({**BUILDS["setup.py with cmake"], "pyproject.toml": "tool.kernlane.build.defines.A = 1"}, CMakeBackend),
        ({**BUILDS["setup.py with cmake"], "pyproject.toml": "tool.kernlane.build.backend = 'cmake'"}, CMakeBackend),
        ({**NATIVE, "pyproject.toml": "tool.kernlane.build.backend = 'none'"}, type(None)),
        ({**NATIVE, "pyproject.toml": "tool.kernlane.build.backend = 'pip'"}, SetuptoolsBackend),
        ({**NATIVE, "pyproject.toml": "tool.kernlane.build.command = ['make']"}, CommandBackend),
        ({"pyproject.toml": "build-system.build-backend = 'maturin'"}, Pep517Backend),
        ({"pyproject.toml": "build-system.backend-path = ['.']", "pkg/a.pyx": ""}, Pep517Backend),
        ({"pyproject.toml": "build-system.backend-path = ['.']", "csrc/for_a_jit.cu": ""}, type(None)),
        ({"pyproject.toml": "tool.poetry.build.script = 'build.py'", "pkg/a.c": ""}, Pep517Backend),
        ({"pyproject.toml": "[tool.hatch.build.hooks.custom]"}, type(None)),
    ],
)
def test_which_backend_applies(inline, files, kind):
    inline.write(files)
    assert type(backend_for(project_at(inline.root))) is kind


@pytest.mark.parametrize(
    ("setting", "code", "words"),
    [("backend = 'command'", 4, "Name that too"), ("command = ['./nowhere.sh']", 11, "needs ./nowhere.sh")],
)
def test_a_command_that_is_not_there(inline, setting, code, words):
    inline.configure(f"tool.kernlane.build.{setting}")
    inline.kernlane("build").expect(code, words)


def test_the_copy_that_a_build_runs_in_follows_the_project(inline, tmp_path):
    inline.write(dict.fromkeys(["a.c", "gone.c", "tracked.so", "../beside.c"], "old"))
    inline.commit()
    inline.write(dict.fromkeys(["new.c", "stale.o", "out/ignored.c", "outer/needed.a", "env/pyvenv.cfg"], "new"))
    inline.configure("tool.kernlane.build.required_paths = ['outer']")
    (inline.root / "link.c").symlink_to(inline.root / "a.c")
    project = project_at(inline.root)
    Mirror(project, tmp_path / "build").refresh()
    (inline.root / "gone.c").unlink()
    (inline.root / "a.c").write_text("edited")
    os.utime(inline.root / "a.c", (1, 1))
    (mirror := Mirror(project, tmp_path / "build")).refresh()
    names = {str(path.relative_to(mirror.root)) for path in mirror.root.rglob("*.[acos]*")} - {"signal_box.py"}
    assert names == {"a.c", "link.c", "new.c", "outer/needed.a", "tracked.so"}
    assert (mirror.root / "link.c").resolve() == mirror.root / "a.c"
    assert ((mirror.root / "a.c").read_text(), (mirror.root / "a.c").stat().st_mtime > 1) == ("edited", True)


def test_a_long_build_shows_how_far_it_is_and_a_failed_one_all_that_it_said(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr("kernlane._build.log._SIGN_OF_LIFE_SECONDS", 0)
    log = BuildLog(tmp_path / "build.log")
    log.run("building", ["printf", "[1/2] first\\nchatter\\n"], os.environ)
    assert capfd.readouterr().out.splitlines()[-1].endswith(" s: [1/2] first")
    with pytest.raises(BuildError, match="installing failed: sh exited with code 3"):
        log.run("installing", ["sh", "-c", "echo last; exit 3"], os.environ)
    assert capfd.readouterr().out.endswith("[1/2] first\nchatter\nlast\n")


def test_a_flavours_flags_reach_the_tools_and_a_change_to_them_rebuilds(project, tmp_path):
    project.write({**NATIVE, "csrc/demo.cpp": 'extern "C" int NAME() { return 0; }'})
    backend, folder = backend_for(project_at(project.root)), tmp_path / "build"
    for name in ("early", "late"):
        flavour = Flavour(compile_flags=(f"-DNAME={name}",), link_flags=(f"-Wl,--defsym,alias_of_{name}={name}",))
        backend.build(flavour, folder, tmp_path / name, BuildLog(tmp_path / "log"))
        symbols = subprocess.check_output(["nm", "-D", tmp_path / name / PREFIX / "demo/libdemo.so"], text=True)
        assert f"alias_of_{name}" in symbols
    assert backend.objects(folder) == {folder / "CMakeFiles/demo.dir/csrc/demo.cpp.o": project.root / "csrc/demo.cpp"}
    assert Path(backend.compiler(folder)).is_file()


@needs("ninja")
def test_what_the_linker_read_is_not_taken_for_an_object(project):
    """CMake writes such a link rule wherever the linker can write a depfile, as GNU ld does from 2.41."""
    rules = """
        rule compile
          command = cc -MD -MF $out.d -c $in -o $out
          depfile = $out.d
          deps = gcc
        rule link
          command = cc -shared $in -o $out && echo "$out: $in" > $out.d
          depfile = $out.d
          deps = gcc
        build a.o: compile a.c
        build liba.so: link a.o
    """
    project.write({"build.ninja": rules, "a.c": '#include "a.h"', "a.h": "int a;"})
    subprocess.run(["ninja"], cwd=project.root, check=True)
    assert "liba.so: #deps" in subprocess.check_output(["ninja", "-t", "deps"], cwd=project.root, text=True)
    inputs = inputs_in_ninja_log(project.root)
    assert list(inputs) == [Path("a.o")]
    assert [path.name for path in inputs[Path("a.o")] if path.parent == project.root] == ["a.c", "a.h"]


def test_a_change_to_a_precompiled_header_selects_the_tests_that_depend_on_it(project):
    project.write(PRECOMPILED)
    project.commit()
    assert "dependency map" not in project.run("--coverage", "--workers", "1").expect(0).notes
    project.write({"factor.h": "#define FACTOR 2"})
    assert project.run("--changed", "HEAD").expect(1).outcomes == {"test_first": "failed", "test_second": "failed"}
