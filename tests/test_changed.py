"""``--changed``: a change selects every test that it can affect, and a doubt selects them all."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from harness import Project, needs

FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(demo CXX)
        add_library(demo SHARED csrc/one.cpp csrc/two.cpp csrc/table.cpp csrc/unused.cpp)
        install(TARGETS demo DESTINATION demo)
    """,
    "csrc/one.cpp": """
        #include <vector>
        #include "factor.h"
        extern "C" int one() { return std::vector<int>(FACTOR).size(); }
    """,
    "csrc/two.cpp": """
        #include <vector>
        extern int table[];
        extern "C" int two() { return std::vector<int>(table[0]).size(); }
    """,
    "csrc/table.cpp": 'int table[] = {2};\nextern "C" int first() { return table[0]; }',
    "csrc/unused.cpp": 'extern "C" int unused() { return 0; }',
    "csrc/factor.h": "#define FACTOR 1",
    "jit/kernel.cu": '#include "../jit/outer.cuh"',
    "jit/outer.cuh": "#include <inner.cuh>",
    "jit/inner.cuh": "",
    "jit/for_generated.h": "",
    "data/values.txt": "1",
    "data/read_by_a_test.md": "",
    "README.md": "",
    "src/demo/__init__.py": """
        import ctypes, functools
        from pathlib import Path
        native = ctypes.CDLL(str(Path(__file__).resolve().with_name("libdemo.so")))
        cached_one = functools.cache(native.one)
        cached_values = functools.cache(Path("data/values.txt").read_text)
    """,
    "src/demo/constants.py": "WIDTH = 4",
    "src/demo/child.py": "",
    "tests/conftest.py": "import pytest, demo\n@pytest.fixture(scope='session')\ndef two(): return demo.native.two()",
    **{
        f"tests/test_{name}{number}.py": f"import demo\n{text}"
        for number in (1, 2)
        for name, text in {
            "cache": "def test_it(): demo.cached_one(); demo.cached_values()",
            "fixture": "def test_it(two): pass",
            "constant": "from demo.constants import WIDTH\ndef test_it(): assert WIDTH",
        }.items()
    },
    "tests/test_table.py": "import demo\ndef test_it(): demo.native.first(); open('data/read_by_a_test.md').close()",
    "tests/test_child.py": """
        import subprocess, sys
        def test_it(): subprocess.run([sys.executable, "-c", "import demo.child"])
    """,
    "tests/test_jit.py": """
        import subprocess
        def test_it(tmp_path):
            (generated := tmp_path / "generated.c").write_text("#include <for_generated.h>")
            for source in ("jit/kernel.cu", generated):
                subprocess.run(["c++", "-E", "-x", "c++", "-Ijit", source], check=True)
    """,
}
EVERY = "cache1 cache2 child constant1 constant2 fixture1 fixture2 jit table"
every_way_to_collect = pytest.mark.parametrize("collect", ["once", "each"])


def mapped_project(root, collect="once", **env):
    project = Project(root)
    project.env |= env
    project.write(FILES)
    project.commit()
    project.run("--coverage", "--workers", "1", "--collect", collect).expect(0)
    return project


@pytest.fixture(scope="module")
def _mapped(tmp_path_factory):
    return mapped_project(tmp_path_factory.mktemp("changed") / "my project")


@pytest.fixture
def mapped(_mapped, tmp_path):
    """One project serves all tests, and is put back after each."""
    first = _mapped.git("rev-parse", "HEAD")
    saved = [shutil.copy(path, tmp_path) for path in _mapped.root.glob(".kernlane/*.json")]
    yield _mapped
    _mapped.git("checkout", "-qf", "main")
    _mapped.git("reset", "-q", "--hard", first)
    _mapped.git("clean", "-qfd")
    for path in saved:
        shutil.copy(path, _mapped.root / ".kernlane")


def edit(project, *names):
    for name in names:
        with (project.root / name).open("a") as file:
            file.write("\n")


def chosen(run):
    return " ".join(sorted(test["id"].removeprefix("tests/test_").partition(".")[0] for test in run.results["tests"]))


@pytest.mark.parametrize(
    ("changed", "tests"),
    [
        ("csrc/one.cpp", "cache1 cache2"),
        ("csrc/factor.h", "cache1 cache2"),
        ("data/values.txt", "cache1 cache2"),
        ("csrc/two.cpp", "fixture1 fixture2"),
        ("csrc/table.cpp", "fixture1 fixture2 table"),
        ("src/demo/constants.py", "constant1 constant2"),
        ("src/demo/child.py", "child"),
        ("jit/inner.cuh", "jit"),
        ("jit/for_generated.h", "jit"),
        ("data/read_by_a_test.md", "table"),
        ("tests/test_cache2.py", "cache2"),
        ("tests/conftest.py", EVERY),
    ],
)
def test_a_change_selects_what_depends_on_it(mapped, changed, tests):
    edit(mapped, changed, "README.md")
    run = mapped.run("--changed", "main").expect(0, f": it depends on {changed}")
    assert (chosen(run), {test["why"] for test in run.results["tests"]}) == (tests, {f"it depends on {changed}"})


def dependents(project):
    """From the stored map: the test files that depend on each name, in the form that `chosen` gives."""
    (stored,) = json.loads((project.root / ".kernlane/dependencies.json").read_text())["maps"].values()
    tests = defaultdict(list)
    for test, names in stored["files"].items():
        for name in names:
            tests[name].append(Path(test).stem.removeprefix("test_"))
    return {name: " ".join(sorted(files)) for name, files in tests.items()}


def test_workers_that_collect_for_themselves_make_the_same_map(mapped, tmp_path):
    assert dependents(mapped_project(tmp_path / "project", "each")) == dependents(mapped)


@needs("clang++")
@needs("llvm-cov")
def test_with_clang(tmp_path):
    project = mapped_project(tmp_path / "project", CC="clang", CXX="clang++")
    edit(project, "csrc/one.cpp")
    assert chosen(project.run("--changed", "main")) == "cache1 cache2"


def test_a_change_to_documents_runs_nothing_and_succeeds(mapped):
    mapped.write({"docs/new.md": "", "README.md": "more"})
    run = mapped.run("--changed", "main", "--coverage", "--fail-under", "50").expect(0, "--changed leaves no test")
    assert run.results["tests"] == []


def test_a_branch_has_its_commits_new_tests_and_last_failures_run(mapped):
    mapped.git("checkout", "-qB", "topic")
    mapped.write({"tests/test_new.py": "def test_it(): pass", "src/demo/constants.py": "WIDTH = 0"})
    mapped.commit()
    assert chosen(mapped.run("--changed", "main").expect(1, "it is new to the map")) == "constant1 constant2 new"
    mapped.git("checkout", "-q", "main")
    assert chosen(mapped.run("--changed", "main").expect(0, "it failed last time")) == "constant1 constant2"
    assert chosen(mapped.run("--changed", "main").expect(0)) == ""


def stale(project):
    edit(project, "src/demo/child.py")
    project.commit()


@pytest.mark.parametrize(
    ("cause", "flags", "phrase"),
    [
        (lambda project: edit(project, "CMakeLists.txt"), (), "the build or the settings changed: CMakeLists.txt"),
        (lambda project: edit(project, "csrc/unused.cpp"), (), "does not know what depends on csrc/unused.cpp"),
        (lambda project: edit(project, "data/new.bin"), (), "does not know what depends on data/new.bin"),
        (stale, (), "the dependency map is stale: it is from before a change to src/demo/child.py"),
        (lambda project: edit(project), ("--size", "small"), "there is no dependency map for CPU at small size"),
        (lambda project: project.write({".kernlane/dependencies.json": "{"}), (), "is damaged"),
        (lambda project: edit(project), ("--changed=--output=x",), "git can't compare with '--output=x'"),
    ],
    ids=["build", "never run", "unknown", "stale", "no map", "damaged", "bad ref"],
)
def test_a_doubt_runs_everything_and_says_so(mapped, cause, flags, phrase):
    cause(mapped)
    assert chosen(mapped.run("--changed", "main", *flags).expect(0, "--changed runs everything", phrase)) == EVERY


def test_a_shallow_clone_or_none_runs_everything(project):
    project.write(test_a="def test_a(): pass")
    project.run("--changed", "main").expect(0, "1 passed", "not a git repository")
    project.commit()
    project.commit()
    project.clone("shallow", "--depth=1").run("--changed", "main").expect(0, "1 passed", "the clone is shallow")


@every_way_to_collect
def test_what_is_reached_out_of_sight_is_not_missed(project, collect):
    project.write(
        {
            name: FILES[name]
            for name in ("CMakeLists.txt", "csrc/one.cpp", "csrc/two.cpp", "csrc/table.cpp", "csrc/factor.h")
        }
    )
    opens = '#include <cstdio>\nextern "C" int opens() { return !std::fopen("lib.py", "r"); }'
    project.write({"csrc/unused.cpp": opens, "src/demo/__init__.py": FILES["src/demo/__init__.py"], "docs/a.md": ""})
    bodies = {
        "seen": "import lib; demo.native.first()",
        "commit": "subprocess.run(['git', 'rev-parse', 'HEAD'])",
        "shell": "subprocess.run('cat lib.*', shell=True)",
        "unwatched": "subprocess.run([sys.executable, '-c', 'import lib'], env={'PYTHONPATH': '.'})",
        "fopen": "demo.native.opens()",
        "skipped": "pytest.skip()",
        "variable": "ctypes.c_int.in_dll(demo.native, 'table')",
        "listing": "list(pathlib.Path('docs').glob('*.md'))",
    }
    imports = "import ctypes, pathlib, subprocess, sys, pytest, demo"
    project.write(
        {f"tests/test_{name}.py": f"{imports}\ndef test_it(): {body}" for name, body in bodies.items()}, lib=""
    )
    project.commit()
    project.run("--coverage", "--collect", collect).expect(0)
    for name, tests in {
        "lib.py": "fopen seen shell skipped unwatched",
        "csrc/table.cpp": "fopen seen shell skipped unwatched variable",
        "docs/b.md": "listing skipped",
        "README.md": "",
    }.items():
        edit(project, name)
        assert chosen(project.run("--changed", "HEAD")) == tests, name
        project.git("stash", "-q", "--include-untracked")


def test_a_test_that_the_map_never_saw_finish_is_run(project):
    project.write(lib="x = 1", test_a="import lib\ndef test_seen(): pass\ndef test_deselected(): pass")
    project.commit()
    project.run("--coverage", "--", "-k", "seen").expect(0)
    assert list(project.run("--changed", "HEAD").tests) == ["test_deselected"]


def pair(name, text):
    """Two test files, since only the first to be collected finds a module or a cache empty."""
    return {f"tests/test_{name}{number}.py": text for number in (1, 2)}


def at_import(name, statement):
    return pair(name, f"import importlib, pytest\n{statement}\ndef test_it(): pass")


def in_a_test(name, statement):
    return pair(name, f"import importlib, pytest\ndef test_it(): {statement}")


WAYS_TO_IMPORT = {
    "plain": "import pkg.plain",
    "member": "from pkg import member",
    "module": "importlib.import_module('pkg.module')",
    "dotted": "importlib.import_module('.dotted', 'pkg')",
    "skip": "pytest.importorskip('pkg.skip')",
    "call": "__import__('pkg', fromlist=['call'])",
}
IMPORTS = {
    "pyproject.toml": """
        [tool.pytest.ini_options]
        pythonpath = ["src", "env/site-packages"]
        testpaths = ["tests"]
        addopts = "-p by_flag --doctest-glob=*.rst"
        [tool.kernlane.coverage]
        sources = ["src"]
    """,
    **{f"src/pkg/{name}.py": "X = 1" for name in (*WAYS_TO_IMPORT, "__init__", "leaf", "for_library", "in_doctest")},
    **{name: text for way, statement in WAYS_TO_IMPORT.items() for name, text in at_import(way, statement).items()},
    **{
        f"tests/test_lazy_{way}1.py": f"import importlib, pytest\ndef test_it(): {statement}"
        for way, statement in WAYS_TO_IMPORT.items()
    },
    "src/pkg/deep/__init__.py": "__all__ = ['inner']",
    "src/pkg/deep/inner.py": "from ..leaf import X",
    **at_import("relative", "import pkg.deep.inner"),
    **at_import("star", "from pkg.deep import *"),
    "env/site-packages/library/__init__.py": "from . import part",
    "env/site-packages/library/part.py": "import pkg.for_library",
    **at_import("library", "import library"),
    **pair("fallback", "try: import pkg.broken\nexcept ImportError: pass\ndef test_it(): pass"),
    "src/pkg/broken.py": "import no_such_module",
    "tests/test_doc.rst": ">>> import pkg.in_doctest",
    **at_import("before_doc", "import pkg.in_doctest"),
    # What is read at import.
    **{f"data/{name}.txt": "" for name in ("table", "cached", "own", "listed/a", "hook", "plugin")},
    "src/pkg/table.py": "TABLE = open('data/table.txt').close()",
    **at_import("table", "import pkg.table"),
    "src/pkg/cache.py": "import functools, pathlib\nload = functools.cache(pathlib.Path('data/cached.txt').read_text)",
    **at_import("cache", "from pkg.cache import load\nload()"),
    **in_a_test("cache_later", "import pkg.cache; pkg.cache.load()"),
    **at_import("own", "import os, pkg\nopen('data/own.txt').close(), os.listdir('data/listed')"),
    "src/shell.py": "import os\nos.system('true')",
    **at_import("shell", "import shell"),
    "src/in_child.py": "",
    "src/parent.py": "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import in_child'], cwd='src')",
    **at_import("parent", "import parent"),
    # Folders with modules of the same name, conftests and plugins.
    **{f"tests/{folder}/helper.py": "" for folder in ("left", "right")},
    **{
        f"tests/{folder}/test_{folder}{number}.py": "import helper\ndef test_it(): import helper"
        for folder in ("left", "right")
        for number in (1, 2)
    },
    "tests/left/conftest.py": "import for_left\ndef pytest_generate_tests(): open('data/hook.txt').close()",
    "tests/conftest.py": """
        import inspect
        pytest_plugins = ["by_conftest"]
        def pytest_collection_modifyitems(items):
            [inspect.getsource(item.function) for item in items if hasattr(item, "function")]
    """,
    **{f"src/{name}.py": "" for name in ("for_left", "by_conftest")},
    "src/by_flag.py": "open('data/plugin.txt').close()",
}
IMPORTERS = {
    **{f"src/pkg/{way}.py": " ".join(sorted([f"{way}1", f"{way}2", f"lazy_{way}1"])) for way in WAYS_TO_IMPORT},
    "src/pkg/leaf.py": "relative1 relative2 star1 star2",
    "src/pkg/deep/__init__.py": "relative1 relative2 star1 star2",
    "src/pkg/for_library.py": "library1 library2",
    "src/pkg/broken.py": "fallback1 fallback2",
    "src/pkg/in_doctest.py": "before_doc1 before_doc2 doc",
    "data/table.txt": "table1 table2",
    "data/cached.txt": "cache1 cache2 cache_later1 cache_later2",
    "data/own.txt": "own1 own2",
    "data/listed/": "own1 own2",
    "data/hook.txt": "left1 left2",
    "*": "shell1 shell2",
    "src/in_child.py": "parent1 parent2",
    "tests/left/helper.py": "left1 left2",
    "tests/right/helper.py": "right1 right2",
    "src/for_left.py": "left1 left2",
    "tests/test_plain1.py": "plain1",
}


@every_way_to_collect
def test_each_importer_of_a_module_depends_on_all_that_the_import_needed(project, collect):
    project.write(IMPORTS)
    project.commit()
    project.run("--coverage", "--collect", collect).expect(0)
    found = dependents(project)
    assert {name: found.get(name) for name in IMPORTERS} == IMPORTERS
    every = found["tests/conftest.py"]
    assert len(every.split()) == sum(Path(name).name.startswith("test_") for name in IMPORTS)
    for name in ("src/by_flag.py", "data/plugin.txt", "src/by_conftest.py"):
        assert found[name] == every, name
    # A worker that collects for itself never loads the conftest of another folder.
    assert found["tests/left/conftest.py"] == (every if collect == "once" else "left1 left2")


def test_the_importlib_mode_has_the_same_parents_and_imports(project):
    test = "from . import helper\ndef test_it(): pass"
    project.write({"suite/__init__.py": "import base", "suite/helper.py": "", "suite/test_c.py": "def test_it(): pass"})
    project.write({"suite/test_a.py": test, "suite/test_b.py": test}, base="", test_other="def test_it(): pass")
    project.commit()
    project.run("--coverage", "--collect", "once", "--", "--import-mode=importlib").expect(0)
    found = dependents(project)
    assert [found[name] for name in ("suite/__init__.py", "base.py", "suite/helper.py")] == ["a b c", "a b c", "a b"]


@every_way_to_collect
def test_native_code_that_runs_at_import_counts_for_each_file_that_can_have_its_result(project, collect):
    project.write({name: text for name, text in FILES.items() if name.startswith(("CMake", "csrc", "src"))})
    project.write(
        {
            "csrc/unused.cpp": '#include <cstdlib>\nint at_load = std::atoi("1");',
            **at_import("call", "import demo\ndemo.cached_one()"),
            **in_a_test("later", "import demo; demo.cached_one()"),
            **at_import("python", ""),
        }
    )
    project.commit()
    project.run("--coverage", "--collect", collect).expect(0)
    found = dependents(project)
    assert found["csrc/one.cpp"] == found["csrc/unused.cpp"] == "call1 call2 later1 later2"
    assert "csrc/two.cpp" not in found


SIDE_EFFECTS = {
    "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['src']\n[tool.kernlane.coverage]\nsources = ['src']",
    "src/kern/__init__.py": "OPS = []\nSIZES = {}\ndef register(key, size): SIZES[key] = size",
    "src/kern/double.py": "import kern, kern.factor\nkern.OPS.append(lambda x: kern.factor.FACTOR * x)",
    "src/kern/factor.py": "FACTOR = 2",
    "src/kern/width.py": "WIDTH = 4",
    "src/kern/stored.py": "from kern import SIZES\nSIZES['stored'] = 1",
    "src/kern/registered.py": "import kern\nkern.register('registered', 1)",
    "src/plugin.py": "import pytest\n@pytest.fixture\ndef given(): pass",
    "tests/test_a_first.py": """
        import kern.double, kern.width, kern.stored, kern.registered
        pytest_plugins = ["plugin"]
        def test_it(): pass
    """,
    "tests/test_a_second.py": "import kern\nkern.OPS.append(lambda: 0)\nkern.HEIGHT = 1\ndef test_it(): pass",
    "tests/test_calls.py": "import kern\ndef test_it(): kern.OPS[0](1)",
    "tests/test_calls_at_import.py": "import kern\nkern.OPS[0](1)\ndef test_it(): pass",
    "tests/test_calls_a_test.py": "import kern\ndef test_it(): kern.OPS[1]()",
    "tests/test_attribute.py": "import kern as k\ndef test_it(): assert k.width.WIDTH",
    "tests/test_assigned.py": "import kern\ndef test_it(): assert kern.HEIGHT",
    "tests/test_keys.py": "import kern\ndef test_it(): assert kern.SIZES['stored'] == kern.SIZES['registered']",
    "tests/test_unrelated.py": "import kern\ndef test_it(): pass",
}


def test_a_test_depends_on_what_it_uses_of_another_test_files_imports(project):
    project.write(SIDE_EFFECTS)
    project.commit()
    project.run("--coverage", "--collect", "once").expect(0)
    found = dependents(project)
    expected = {
        "src/kern/double.py": "a_first calls calls_at_import",
        "src/kern/factor.py": "a_first calls calls_at_import",
        "src/kern/width.py": "a_first attribute",
        "src/kern/stored.py": "a_first keys",
        "src/kern/registered.py": "a_first keys",
        "tests/test_a_second.py": "a_second assigned calls_a_test",
        "src/plugin.py": found["src/kern/__init__.py"],
    }
    assert {name: found[name] for name in expected} == expected
