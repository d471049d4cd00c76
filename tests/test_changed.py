"""``--changed`` for C++, data and programs, and its doubts. ``test_changed_functions.py`` has Python's definitions."""

import json
import shutil
from pathlib import Path

import pytest

from harness import Project, needs
from kernlane._config.settings import load_project
from kernlane._impact.changes import impact_of
from kernlane._model.results import file_of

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


def mapped_project(root, **env):
    project = Project(root)
    project.env |= env
    project.write(FILES)
    project.commit()
    project.run("--coverage", "--workers", "1").expect(0)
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
        (path := project.root / name).parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write({".py": "\nWIDTH = 5\n", ".txt": "\n"}.get(path.suffix, "\n#define EDITED\n"))


def chosen(run):
    return " ".join(sorted(test["id"].removeprefix("tests/test_").partition(".")[0] for test in run.results["tests"]))


DEPENDENTS = {
    "csrc/one.cpp": "cache1 cache2",
    "csrc/factor.h": "cache1 cache2",
    "data/values.txt": "cache1 cache2",
    "csrc/two.cpp": "fixture1 fixture2",
    "csrc/table.cpp": "fixture1 fixture2 table",
    "src/demo/constants.py": "constant1 constant2",
    "src/demo/child.py": "child",
    "jit/inner.cuh": "jit",
    "jit/for_generated.h": "jit",
    "data/read_by_a_test.md": "table",
}


def selected_by(project, name):
    """In-process: the test files that an edit of the file selects. The edit is undone."""
    [setting] = json.loads((project.root / ".kernlane/dependencies.json").read_text())["maps"]
    edit(project, name)
    tests = impact_of("HEAD", load_project(project.root), [setting], ()).tests
    project.git("stash", "-q", "--include-untracked")
    return " ".join(sorted({Path(file_of(test)).stem.removeprefix("test_") for test in tests if tests[test]}))


@pytest.mark.parametrize(("changed", "tests"), DEPENDENTS.items())
def test_a_change_selects_what_depends_on_it(mapped, changed, tests):
    assert selected_by(mapped, changed) == tests


def test_a_run_says_why(mapped):
    edit(mapped, "csrc/factor.h", "README.md")
    run = mapped.run("--changed", "main").expect(0, ": it depends on csrc/factor.h")
    whys = {test["why"] for test in run.results["tests"]}
    assert (chosen(run), whys) == ("cache1 cache2", {"it depends on csrc/factor.h"})


def test_comments_in_c_select_nothing(mapped):
    mapped.write({"csrc/factor.h": "// The factor.\n#define FACTOR 1\n"})
    mapped.write({"csrc/unused.cpp": 'extern "C" int unused() {\n  return /* nothing */ 0;\n}'})
    assert chosen(mapped.run("--changed", "main").expect(0)) == ""


@pytest.mark.parametrize("flags", [("--collect", "each"), ("--runner", "xdist"), ("--workers", "0")], ids=" ".join)
def test_every_way_to_run_makes_the_same_map(mapped, flags):
    (mapped.root / ".kernlane/dependencies.json").unlink()
    mapped.run("--coverage", "--workers", "1", *flags).expect(0)
    assert {name: selected_by(mapped, name) for name in DEPENDENTS} == DEPENDENTS


def test_coverage_runs_the_tests_as_they_run_without_it(project):
    fixture = "import pytest\n@pytest.fixture(scope='session')\ndef seen(): return []"
    project.write(conftest=fixture, lib="", test_a="def test_a(seen): seen.append(1)")
    project.write(test_b="import lib\ndef test_b(seen): assert seen == [1]", lib="x = 1")
    project.commit()
    project.run("--coverage", "--workers", "1").expect(0, "2 passed")
    assert (project.root / ".kernlane/dependencies.json").exists()


def test_a_map_of_a_small_sample_serves_a_whole_run(project):
    tests = """
        import kernlane, lib, pytest
        @pytest.mark.parametrize("n", kernlane.sample([1, 2, 3, 4], small=1))
        def test_sampled(n):
            lib.other() if n == 5 else lib.sampled()
        def test_sized():
            if kernlane.size() == "full":
                lib.sized()
        def test_same():
            if not lib:
                lib.sized()
    """
    functions = "def sampled():\n    return {}\ndef sized():\n    return {}\ndef other():\n    return 0"
    project.write(test_a=tests, lib=functions.format(0, 0))
    project.commit()
    project.run("--coverage", "--size", "small").expect(0)
    assert not project.run("--changed", "HEAD").expect(0).tests
    project.write(lib=functions.format(1, 0))
    assert list(project.run("--changed", "HEAD").tests) == [f"test_sampled[{n}]" for n in (1, 2, 3, 4)]
    project.write(lib=functions.format(0, 1))
    assert list(project.run("--changed", "HEAD").tests) == ["test_sized"]


def test_a_map_of_uncommitted_work_knows_its_functions(project):
    functions = "def a():\n    return {}\ndef b():\n    return {}"
    project.write(lib=functions.format(0, 0), test_a="import lib\ndef test_a(): lib.a()\ndef test_b(): lib.b()")
    project.commit()
    project.write(lib=functions.format(1, 0))
    project.run("--coverage").expect(0)
    project.commit()
    assert not project.run("--changed", "HEAD").expect(0).tests
    project.write(lib=functions.format(1, 1))
    project.commit()
    assert list(project.run("--changed", "HEAD").tests) == ["test_b"]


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


def test_only_the_workflow_that_started_the_run_selects_every_test(mapped):
    mapped.write({".github/workflows/gpu.yml": "on: push"})
    mapped.env["GITHUB_WORKFLOW_REF"] = "owner/repo/.github/workflows/gpu.yml@refs/pull/1/merge"
    assert chosen(mapped.run("--changed", "main").expect(0, "what depends on .github/workflows/gpu.yml")) == EVERY
    mapped.env["GITHUB_WORKFLOW_REF"] = "owner/repo/.github/workflows/cpu.yml@refs/pull/1/merge"
    mapped.write({".github/workflows/cpu.yml": "on: push", ".git/info/exclude": "cpu.yml"})
    assert chosen(mapped.run("--changed", "main").expect(0)) == ""


def test_a_branch_has_its_commits_new_tests_and_last_failures_run(mapped):
    mapped.git("checkout", "-qB", "topic")
    mapped.write({"tests/test_new.py": "def test_it(): pass", "src/demo/constants.py": "WIDTH = 0"})
    mapped.commit()
    assert chosen(mapped.run("--changed", "main").expect(1, "it is new to the map")) == "constant1 constant2 new"
    mapped.git("checkout", "-q", "main")
    assert chosen(mapped.run("--changed", "main").expect(0, "it failed last time")) == "constant1 constant2"
    assert chosen(mapped.run("--changed", "main").expect(0)) == ""


def stale(project):
    edit(project, "CMakeLists.txt")
    project.commit()


@pytest.mark.parametrize(
    ("cause", "flags", "phrase"),
    [
        (lambda project: edit(project, "CMakeLists.txt"), (), "the build or the settings changed: CMakeLists.txt"),
        (lambda project: edit(project, "csrc/unused.cpp"), (), "does not know what depends on csrc/unused.cpp"),
        (lambda project: edit(project, "data/new.bin"), (), "does not know what depends on data/new.bin"),
        (stale, (), "the build or the settings changed since the map was made: CMakeLists.txt"),
        (lambda project: edit(project, "generate.py"), (), "does not know what depends on generate.py"),
        (lambda project: (project.root / ".kernlane/dependencies.json").unlink(), (), "no dependency map for CPU at"),
        (lambda project: project.write({".kernlane/dependencies.json": "{"}), (), "is damaged"),
        (lambda project: edit(project), ("--changed=--output=x",), "git can't compare with '--output=x'"),
    ],
    ids=["build", "never run", "unknown", "stale", "a step of the build", "no map", "damaged", "bad ref"],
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


def test_what_is_reached_out_of_sight_is_not_missed(project):
    project.write(
        {
            name: FILES[name]
            for name in ("CMakeLists.txt", "csrc/one.cpp", "csrc/two.cpp", "csrc/table.cpp", "csrc/factor.h")
        }
    )
    opens = '#include <cstdio>\nextern "C" int opens() { return !std::fopen("lib.py", "r"); }'
    project.write({"csrc/unused.cpp": opens, "docs/a.md": ""})
    project.write({"src/demo/__init__.py": FILES["src/demo/__init__.py"] + "    import os; ENV = {**os.environ}"})
    bodies = {
        "seen": "import lib; lib.WIDTH; demo.native.first()",
        "commit": "subprocess.run(['git', 'rev-parse', 'HEAD'])",
        "shell": "subprocess.run('cat lib.*', shell=True)",
        "unwatched": "subprocess.run([sys.executable, '-c', 'import lib'], env={'PYTHONPATH': '.'})",
        "fopen": "demo.native.opens()",
        "killed": "subprocess.run([sys.executable, '-c', 'import os; os.kill(os.getpid(), 9)'])",
        "old_environment": "subprocess.run([sys.executable, '-c', 'pass'], env=demo.ENV)",
        "variable": "ctypes.c_int.in_dll(demo.native, 'table')",
        "listing": "list(pathlib.Path('docs').glob('*.md'))",
    }
    imports = "import ctypes, pathlib, subprocess, sys, pytest, demo"
    project.write(
        {f"tests/test_{name}.py": f"{imports}\ndef test_it(): {body}" for name, body in bodies.items()}, lib="WIDTH = 1"
    )
    project.commit()
    project.run("--coverage").expect(0)
    unwatched = ["fopen", "killed", "old_environment", "shell", "unwatched"]
    others = {"lib.py": ["seen"], "csrc/table.cpp": ["seen", "variable"], "docs/b.md": ["listing"], "README.md": []}
    for name, tests in others.items():
        assert selected_by(project, name).split() == sorted(unwatched + tests), name


def test_a_test_that_the_map_never_saw_finish_is_run(project):
    project.write(lib="x = 1", test_a="import lib\ndef test_seen(): pass\ndef test_deselected(): pass")
    project.commit()
    project.run("--coverage", "--", "-k", "seen").expect(0)
    assert list(project.run("--changed", "HEAD").tests) == ["test_deselected"]


def pair(name, text):
    """Two test files, since only the first to be collected finds a module or a cache empty."""
    return {f"tests/test_{name}{number}.py": text for number in (1, 2)}


def using(name, statement):
    return pair(name, f"import importlib, runpy, pytest\n{statement}\ndef test_it():\n    it.WIDTH")


WAYS_TO_IMPORT = {
    "plain": "import pkg.plain as it",
    "member": "from pkg import member as it",
    "module": "it = importlib.import_module('pkg.module')",
    "dotted": "it = importlib.import_module('.dotted', 'pkg')",
    "skip": "it = pytest.importorskip('pkg.skip')",
    "call": "it = __import__('pkg', fromlist=['call']).call",
    "path": "it = type('It', (), runpy.run_path('src/pkg/path.py'))",
}
IMPORTS = {
    "pyproject.toml": """
        [tool.pytest.ini_options]
        pythonpath = ["src", "env/site-packages"]
        testpaths = ["tests"]
        addopts = "-p by_flag -p installed --doctest-glob=*.rst"
        [tool.kernlane.coverage]
        sources = ["src"]
    """,
    **{f"src/pkg/{name}.py": "WIDTH = 1" for name in (*WAYS_TO_IMPORT, "leaf", "for_library", "in_doctest")},
    **{name: text for way, statement in WAYS_TO_IMPORT.items() for name, text in using(way, statement).items()},
    **{
        f"tests/test_lazy_{way}1.py": f"import importlib, runpy, pytest\ndef test_it():\n    {statement}\n    it.WIDTH"
        for way, statement in WAYS_TO_IMPORT.items()
    },
    "src/pkg/__init__.py": "",
    "src/pkg/deep/__init__.py": "",
    "src/pkg/deep/inner.py": "from ..leaf import WIDTH",
    **using("relative", "import pkg.deep.inner as it"),
    "env/site-packages/library/__init__.py": "def load():\n    import pkg.for_library as it\n    return it",
    **using("library", "import library\nit = library.load()"),
    "tests/test_doc.rst": ">>> import pkg.in_doctest",
    # What is read at import.
    **{f"data/{name}.txt": "" for name in ("cached", "hook", "plugin")},
    "src/pkg/cache.py": "import functools, pathlib\nload = functools.cache(pathlib.Path('data/cached.txt').read_text)",
    "tests/test_cache.py": "from pkg.cache import load\nTEXT = load()\ndef test_it(): TEXT",
    **pair("cache_later", "import pkg.cache\ndef test_it(): pkg.cache.load()"),
    "src/in_child.py": "",
    "src/parent.py": "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import in_child'], cwd='src')",
    "tests/test_parent.py": "import parent\ndef test_it(): pass",
    # Conftests and plugins.
    "tests/left/conftest.py": "def pytest_generate_tests():\n    open('data/hook.txt').close()",
    "tests/left/test_left.py": "def test_it(): pass",
    "tests/conftest.py": """
        import inspect
        def pytest_collection_modifyitems(items):
            [inspect.getsource(item.function) for item in items if hasattr(item, "function")]
    """,
    "src/by_flag.py": "open('data/plugin.txt').close()",
    "env/site-packages/installed.py": "import os\ndef pytest_configure(): os.system('true')",
}
IMPORTERS = {
    **{f"src/pkg/{way}.py": " ".join(sorted([f"{way}1", f"{way}2", f"lazy_{way}1"])) for way in WAYS_TO_IMPORT},
    "src/pkg/leaf.py": "relative1 relative2",
    "src/pkg/for_library.py": "library1 library2",
    "src/pkg/in_doctest.py": "doc",
    "data/cached.txt": "cache cache_later1 cache_later2",
    "data/hook.txt": "left",
    "tests/test_plain1.py": "",
}


@pytest.mark.parametrize("collect", ["once", "each"])
def test_each_way_to_import_and_what_is_read_meanwhile(project, collect):
    project.write(IMPORTS)
    project.commit()
    project.run("--coverage", "--collect", collect, "--workers", "1").expect(0)
    assert {name: selected_by(project, name) for name in IMPORTERS} == IMPORTERS
    for name in ("data/plugin.txt", "src/in_child.py"):
        assert len(selected_by(project, name).split()) == sum("/test_" in name for name in IMPORTS), name


def test_a_module_that_loads_itself_when_looked_at_is_left_alone(project):
    """The package `py`, which pytest imports if it is installed, is such a module."""
    lazy = """
        import sys, types
        class Lazy(types.ModuleType):
            @property
            def __dict__(self): raise SystemExit("loaded")
        sys.modules[__name__].__class__ = Lazy
    """
    project.write({"tests/test_a.py": "import lazy\ndef test_a(): import lazy", "lazy.py": lazy, "conftest.py": ""})
    project.commit()
    project.run("--coverage").expect(0, "1 passed")
    assert selected_by(project, "lazy.py") == "a"


def test_the_programs_of_torch_compile_tie_no_test_to_every_file(project):
    starts = "import subprocess\ndef start(): subprocess.run(['true'])\n"
    project.write(
        {"site-packages/pool.py": f"__name__ = 'torch._inductor.pool'\n{starts}", "site-packages/tool.py": starts}
    )
    project.write(
        {f"tests/test_{name}.py": f"import {name}\ndef test_it(): {name}.start()" for name in ("pool", "tool")}
    )
    project.write(
        {".gitignore": "site-packages"}, conftest="import sys, lib\nsys.path.append('site-packages')", lib="A = 1"
    )
    project.write(other="def unused(): pass")
    project.commit()
    project.run("--coverage").expect(0, "2 passed")
    assert selected_by(project, "other.py") == "tool"


def test_native_code_that_runs_at_import_counts_for_each_test_that_can_have_its_result(project):
    project.write({name: text for name, text in FILES.items() if name.startswith(("CMake", "csrc", "src"))})
    project.write(
        {
            "csrc/unused.cpp": '#include <cstdlib>\nint at_load = std::atoi("1");',
            "tests/test_call.py": "import demo\nONE = demo.cached_one()\ndef test_it(): ONE",
            "tests/test_later.py": "import demo\ndef test_it(): demo.cached_one()",
            "tests/test_python.py": "import demo\ndef test_it(): pass",
        }
    )
    project.commit()
    project.run("--coverage").expect(0)
    assert selected_by(project, "csrc/one.cpp") == selected_by(project, "csrc/unused.cpp") == "call later"


SIDE_EFFECTS = {
    "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['src']\n[tool.kernlane.coverage]\nsources = ['src']",
    "src/kern/__init__.py": "OPS = []\nSIZES = {}\ndef register(key, size):\n    SIZES[key] = size",
    "src/kern/double.py": "import kern, kern.factor\nkern.OPS.append(lambda x: kern.factor.WIDTH * x)",
    "src/kern/registered.py": "import kern, kern.size\nkern.register('registered', kern.size.WIDTH)",
    **{f"src/kern/{name}.py": "WIDTH = 2" for name in ("factor", "width", "size")},
    "tests/test_a_first.py": "import kern.double, kern.width, kern.registered\ndef test_it(): pass",
    "tests/test_calls.py": "import kern\ndef test_it(): kern.OPS[0](1)",
    "tests/test_attribute.py": "import kern as k\ndef test_it(): assert k.width.WIDTH",
    "tests/test_keys.py": "import kern\ndef test_it(): assert kern.SIZES['registered']",
}


def test_a_test_depends_on_what_it_uses_of_another_test_files_imports(project):
    project.write(SIDE_EFFECTS)
    project.commit()
    project.run("--coverage", "--", "--import-mode=importlib").expect(0)
    assert selected_by(project, "src/kern/width.py") == "attribute"
    assert "calls" in selected_by(project, "src/kern/factor.py")
    assert "keys" in selected_by(project, "src/kern/size.py")
