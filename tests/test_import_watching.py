"""Watching imports for the dependency map sees each of them, and changes nothing that the importer can observe."""

import json
import subprocess
import sys
from textwrap import dedent

import pytest

WATCH = """
import importlib, json, sys
from importlib import import_module
from kernlane._impact.watching.imports import watch_imports
heard = []
def watch(): watch_imports(lambda frame, name, members: heard.append([name, *members]))
"""


@pytest.fixture
def python(tmp_path):
    """Runs a script in a process of its own, since imports are watched until the process ends."""
    (tmp_path / "pkg" / "deep").mkdir(parents=True)
    for name, text in {
        "pkg/__init__.py": "",
        "pkg/leaf.py": "",
        "pkg/deep/__init__.py": "def lazily(): from .. import leaf",
        "old.py": "import warnings\nwarnings.warn('old', stacklevel=2)",
        "broken.py": "1 / 0",
    }.items():
        (tmp_path / name).write_text(text)

    def run(script):
        (tmp_path / "script.py").write_text(WATCH + dedent(script))
        return subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)

    return run


def test_each_way_to_import_a_loaded_module_is_heard(python):
    many_names = "; ".join(f"name{number} = {number}.5" for number in range(300))
    ways = {
        "import pkg.leaf as alias": ["pkg.leaf"],
        "from pkg import leaf, deep": ["pkg", "leaf", "deep"],
        "from pkg import *": ["pkg", "*"],
        "pkg.deep.lazily()": ["pkg", "leaf"],
        "import_module('..leaf', 'pkg.deep')": ["pkg.leaf"],
        "__import__('pkg', fromlist=['leaf'])": ["pkg", "leaf"],
        f"{many_names}; from pkg import deep": ["pkg", "deep"],
    }
    done = python(f"""
        import pkg.leaf, pkg.deep
        watch()
        for way in {list(ways)}:
            heard.clear()
            exec(way)
            print(json.dumps(heard))
    """)
    assert list(map(json.loads, done.stdout.splitlines())) == [[each] for each in ways.values()], done.stderr


@pytest.mark.parametrize(
    ("statement", "phrase"),
    [
        ("import old", "script.py:8: UserWarning: old"),
        ("__import__('old')", "script.py:8: UserWarning: old"),
        ("import broken", "ZeroDivisionError"),
        ("import_module('broken')", "ZeroDivisionError"),
        ("from pkg import missing", "cannot import name 'missing'"),
        ("import missing", "No module named 'missing'"),
    ],
)
def test_warnings_and_tracebacks_are_the_same(python, statement, phrase):
    plain, watched = (python(f"{first}\n{statement}").stderr for first in ("pass", "watch()"))
    assert watched == plain
    assert phrase in watched


def test_the_import_function_can_still_be_pickled(python):
    done = python("import pickle; watch(); print(pickle.loads(pickle.dumps(__import__))('pkg').__name__)")
    assert done.stdout == "pkg\n", done.stderr


@pytest.mark.not_quick
def test_torch_compile_traces_no_observer(python):
    pytest.importorskip("torch")
    done = python("""
        import torch
        from torch._dynamo.utils import counters

        def observe(frame, name, members):
            if name in ("pkg", "pkg.leaf"):
                heard.append(name)
                with_a_tensor(ones)
        def with_a_tensor(x): return x - 1
        def whole(x):
            from torch.nn import functional
            return functional.relu(x)
        def broken(x):
            importing()
            return x + 1
        @torch.compiler.disable(recursive=False)
        def importing(): import pkg; import_module("pkg.leaf")

        ones = torch.ones(2)
        watch_imports(observe)
        torch.compile(whole, backend="eager", fullgraph=True)(ones)
        torch.compile(broken, backend="eager")(ones)
        print(heard, counters["stats"]["unique_graphs"])
    """)
    assert done.stdout == "['pkg', 'pkg.leaf'] 2\n", done.stderr
