"""``--changed`` by functions. One coverage run in one worker makes the map, and each edit is judged in-process."""

import json
from pathlib import Path

import pytest

from harness import Project
from kernlane._config.settings import load_project
from kernlane._impact.changes import impact_of

PACKAGE = {
    "__init__": """
        from pkg.basic import double, halve
        from pkg.stars import *
        from pkg import branches, caches, classes, fallback, kernels, plugins, registry, startup
    """,
    "basic": '''
        import functools
        from pkg.constants import FACTOR, LIMIT
        from pkg.sources import first as source

        OFFSET = 0
        UNUSED = 1

        def logged(function):
            @functools.wraps(function)
            def wrapper(*args):
                return function(*args)
            return wrapper

        def double(x):
            """Twice."""
            return FACTOR * x  # The usual way.

        @logged
        def halve(x, by=2, limit=LIMIT):
            return x / by

        def either(flag):
            if flag:
                return double(OFFSET)
            return max(source(), 0)

        def never_called():
            return 0
    ''',
    "constants": "BASE = 1\nFACTOR = BASE + 1\nLIMIT = 9\nWIDTH = 4\nHEIGHT = 5\nDEPTH = 6\ndef update():\n    pass",
    "sources": "def first():\n    return 1\ndef second():\n    return 2",
    "stars": "STARRED = 3",
    "mocked": "IS_SLOW = False\ndef fetch(url):\n    pass\nclass Client:\n    def send(self, data):\n        pass",
    "classes": """
        import functools

        class Base:
            "The base."
            scale = 1
            def run(self):
                return self.scale
            def other(self):
                return 2

        class Child(Base):
            label = "child"

        class Engine:
            def __init__(self):
                self.table = None
            def ensure(self):
                if self.table is None:
                    self._load()
                return self.table
            def _load(self):
                self.table = engine_table()
            def plain(self):
                return 3
            def launch(self):
                if "slow" not in _WARNED:
                    _WARNED.add("slow")
                return behind_a_warning()

        _WARNED = set()
        def behind_a_warning():
            return "warned"

        def engine_table():
            return [1]

        ENGINE = Engine()

        class Lazy:
            @functools.cached_property
            def value(self):
                return lazy_value()

        def tagged(tag):
            def add(function):
                function.tag = tag
                return function
            return add
        TAG = "fast"
        class Tagged:
            @tagged([TAG])
            def unrun(self):
                return 5
        def tags_of(kind):
            return [each.tag for each in vars(kind).values() if hasattr(each, "tag")]

        def lazy_value():
            return 4
    """,
    "caches": """
        import functools
        import operator
        from pathlib import Path
        from pkg import constants

        _BUILT, _STATE = {}, None

        def _read(name, texts):
            if name not in texts:
                texts[name] = Path(f"data/{name}.txt").read_text()
        def read_anew(name):
            texts = {}
            _read(name, texts)
            return texts
        _TEXTS = {}
        def _read_once(name, texts):
            if name not in texts:
                texts[name] = Path(f"data/{name}.txt").read_text()
        def read_once():
            _read_once("kept", _TEXTS)

        def afresh(flag):
            constants.update()
            if flag:
                return behind_a_branch()
            return operator.add(1, operator.neg(1))
        def behind_a_branch():
            return 8

        @functools.lru_cache
        def cached():
            return behind_the_decorator() + len(Path("data/cached.txt").read_text())
        def behind_the_decorator():
            return 1

        def by_hand(key):
            if key not in _BUILT:
                _BUILT[key] = behind_the_dict()
            return _BUILT[key]
        def behind_the_dict():
            return 2

        def _prepare():
            global _STATE
            _STATE = behind_the_global()
        def state():
            if _STATE is None:
                _prepare()
            return _STATE
        def behind_the_global():
            return 3

        def remembered(function):
            seen = {}
            def wrapper():
                if not seen:
                    seen[0] = function()
                return seen[0]
            return wrapper
        def behind_the_wrapper():
            return 4
        wrapped = remembered(behind_the_wrapper)

        class Shape(tuple):
            def tile(self):
                return 6
        @functools.cache
        def plan(shape):
            return shape.tile()

        def at_the_end():
            return 7
        def behind_the_fixture():
            return 5
    """,
    "branches": """
        import functools, types, typing

        def _dropped():
            return "dropped"
        def _annotated():
            return "annotated"
        def _passed():
            return "passed"
        def _saved():
            return "saved"
        def _overloaded():
            return "overloaded"
        def _compiled():
            return "compiled"
        def _uncompiled():
            return "uncompiled"

        def with_options(flag, **options):
            options.pop("old", None)
            if options.get("flag", flag):
                _dropped()
        def with_a_cache(**options):
            if not options["seen"]:
                options["seen"][0] = _passed()
        PASSED = {}

        def forward(ctx, flag):
            ctx.flag = flag
            if ctx.flag:
                _saved()

        class Label:
            def __init__(self):
                _annotated()
        @functools.cache
        def labelled(label: Label) -> Label:
            return label

        @typing.overload
        def overloaded(flag: bool) -> str: ...
        def overloaded(flag):
            if flag:
                return _overloaded()

        def evaluates(globals):
            return eval("1", {}), globals.copy()

        torch = types.SimpleNamespace(compile=lambda function: lambda: None)
        def partly_traced(flag):
            if flag:
                _compiled()
        class Compiler:
            def compile(self, flag):
                if flag:
                    _uncompiled()
            def run(self, flag):
                self.compile(flag)
    """,
    "kernels": """
        import os
        BLOCK = 64
        CONFIGS = [1, 2]

        class Launcher:
            def __getitem__(self, grid):
                return lambda *args: None
        def device(*configs):
            return lambda function: Launcher()

        @device()
        def helper(x):
            return x + BLOCK
        @device(CONFIGS)
        def forward_kernel(x):
            return helper(x)
        @device()
        def backward_kernel(x):
            return -x

        def factory():
            @device()
            def made(x):
                os.store(x)
            return made
        made_kernel = factory()

        def launch(backward):
            if backward:
                return backward_kernel[1](0)
            return forward_kernel[1](0)
    """,
    "registry": """
        OPS = {}
        def register(name):
            def add(function):
                OPS[name] = function
                return function
            return add
    """,
    "plugins": """
        from pkg.registry import register

        @register("gelu")
        def gelu():
            return 1
        @register("relu")
        def relu():
            return 2
        __all__ = []
        def export(function):
            if function.__name__ not in __all__:
                __all__.append(function.__name__)
        def handed():
            return 4
        export(handed)
        def spare():
            return 3
    """,
    "startup": """
        import os
        from pathlib import Path

        def make_table():
            return [1, 2]
        def configure():
            os.environ["PKG_MODE"] = globals()["MODE"] = mode()
        def mode():
            return "fast"

        PATCHED = 0
        TABLE = make_table()
        TEXT = Path("data/text.txt").read_text()
        configure()
    """,
    "fallback": """
        try:
            from pkg.optional import fast
            HAS_FAST = True
        except ImportError:
            HAS_FAST = False
        for level in range(9):
            if level > 1:
                break
        def lazily():
            from pkg.lazy import used, unused
            return used
    """,
    "optional": "from pkg.parts import part\nfast = 1",
    "parts": "part = 1",
    "lazy": "used = 1\nunused = 2",
    "late": "LATE = 1\nOTHER = 2",
    "patches": "import pkg.constants\npkg.constants.WIDTH = 5",
    "quiet": "def nothing():\n    pass",
    "elsewhere/backend": "def run():\n    return 1",
}
BODIES = {
    "double": "pkg.double(1)",
    "exports": "pkg.plugins.handed()",
    "update": "pkg.constants.update()",
    "halve": "pkg.halve(1)",
    "true": "pkg.basic.either(True)",
    "false": "pkg.basic.either(False)",
    "width": "pkg.constants.WIDTH",
    "getattr": "getattr(pkg.constants, 'HEI' + 'GHT')",
    "starred": "pkg.STARRED",
    "base": "pkg.classes.Base().run()",
    "child": "pkg.classes.Child().run()",
    "other": "pkg.classes.Base().other()",
    "tags": "pkg.classes.tags_of(pkg.classes.Tagged)",
    "engine1": "pkg.classes.ENGINE.ensure()",
    "engine2": "pkg.classes.ENGINE.ensure()",
    "plain": "pkg.classes.Engine().plain()",
    "warns": "pkg.classes.ENGINE.launch()",
    **{f"{name}{number}": f"pkg.caches.{call}" for number in (1, 2) for name, call in {
        "cached": "cached()", "dict": "by_hand(0)", "global": "state()", "wrapped": "wrapped()",
        "plan": "plan(pkg.caches.Shape())"}.items()},
    **{name: f"pkg.caches.read_anew('{name}')" for name in ("left", "right")},
    **dict.fromkeys(("kept1", "kept2"), "pkg.caches.read_once()"),
    "uncached1": "pkg.caches.afresh(True)",
    "uncached2": "pkg.caches.afresh(False)",
    **{f"{name}_{flag}".lower(): f"pkg.branches.{call}{flag})" for flag in (True, False) for name, call in {
        "options": "with_options(", "ctx": "forward(mock.Mock(), ", "overloaded": "overloaded(",
        "own_compile": "Compiler().run("}.items()},
    **dict.fromkeys(("passed1", "passed2"), "pkg.branches.with_a_cache(seen=pkg.branches.PASSED)"),
    "label": "pkg.branches.Label()",
    "labelled": "pkg.branches.labelled(0)",
    "evaluates": "pkg.branches.evaluates({})",
    "dynamo": "pkg.branches.torch.compile(pkg.branches.partly_traced(False))",
    "made": "pkg.kernels.made_kernel[1](0)",
    "has_fast": "pkg.fallback.HAS_FAST",
    "level": "pkg.fallback.level",
    "lazily1": "pkg.fallback.lazily()",
    "lazily2": "pkg.fallback.lazily()",
    "patched": "pytest.MonkeyPatch().setattr('pkg.startup.PATCHED', 1)",
    "spec": "mock.create_autospec(pkg.mocked.Client, instance=True).send(1)",
    "spec_by_name": "with mock.patch('pkg.mocked.Client', autospec=True) as kind: kind().send(1)",
    "forward": "pkg.kernels.launch(False)",
    "backward": "pkg.kernels.launch(True)",
    "gelu": "pkg.registry.OPS['gelu']()",
    "relu": "pkg.registry.OPS['relu']()",
    "table": "pkg.startup.TABLE",
    "text": "pkg.startup.TEXT",
    "late1": "importlib.import_module('pkg.late').LATE",
    "late2": "importlib.import_module('pkg.late').LATE",
    "optional": "importlib.util.find_spec('os') and pytest.raises(ImportError, importlib.import_module, 'pkg.fast')",
    "lint": "open('src/pkg/sources.py').close()",
}  # fmt: skip
FILES = {
    "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['src']\naddopts = '--doctest-glob=*.md'\n"
    "[tool.kernlane.coverage]\nsources = ['src']",
    ".gitignore": "generated.py\n__pycache__\n.kernlane\n.pytest_cache",
    **{f"src/pkg/{name}.py": text for name, text in PACKAGE.items()},
    "src/generated.py": "VERSION = 1\nDATE = 2",
    **dict.fromkeys(("data/cached.txt", "data/text.txt", "cases/a/one.json", "README.md"), ""),
    **dict.fromkeys(("data/left.txt", "data/right.txt", "data/kept.txt"), ""),
    "scripts/tool.py": "print(1)",
    "tests/conftest.py": """
        import pytest, pkg

        @pytest.fixture(scope="session")
        def shared():
            yield pkg.caches.behind_the_fixture()
            pkg.caches.at_the_end()
        @pytest.fixture(scope="session")
        def lazy():
            return pkg.classes.Lazy()
        @pytest.fixture
        def own():
            return 1
        def pytest_report_header():
            return "header"
    """,
    "tests/test_uses.py": "import importlib.util, pytest, pkg.mocked\nfrom unittest import mock\n"
    + "".join(f"def test_{name}():\n    {body}\n" for name, body in BODIES.items()),
    "tests/test_fixtures.py": """
        def test_shared1(shared):
            pass
        def test_shared2(request):
            request.getfixturevalue("shared")
        def test_lazy1(lazy):
            lazy.value
        def test_lazy2(lazy):
            lazy.value
        def test_own(own):
            pass
    """,
    "tests/test_misc.py": """
        import pathlib, pytest, generated, pkg.quiet, pkg.patches
        from unittest import mock
        from pkg.constants import DEPTH
        from pkg.mocked import IS_SLOW

        @pytest.mark.xfail("IS_SLOW", strict=True)
        def test_quoted():
            pass
        @mock.patch("pkg.mocked.fetch", autospec=True)
        def test_decorated(fetch):
            fetch(1)
        @pytest.mark.parametrize("case", sorted(pathlib.Path("cases").rglob("*.json")), ids=lambda path: path.stem)
        def test_cases(case):
            pass
        @pytest.mark.parametrize("depth", [DEPTH])
        def test_depth(depth):
            pass
        def test_generated():
            generated.VERSION
        @pytest.mark.skip
        def test_skipped():
            pkg.sources.second()
        class Suite:
            def test_inherited(self):
                assert self.size
        class TestSmall(Suite):
            size = 1
    """,
    "tests/gpu/conftest.py": "import pytest, pkg\n",
    "tests/gpu/test_gpu.py": "def test_gpu():\n    pass",
    "tests/doc.md": ">>> from pkg.stars import STARRED",
}
EVERY = "every test"
KERNELS, CACHES, BASIC, CLASSES = (f"src/pkg/{name}.py" for name in ("kernels", "caches", "basic", "classes"))
CONSTANTS, STARTUP, PLUGINS = (f"src/pkg/{name}.py" for name in ("constants", "startup", "plugins"))
BRANCHES = "src/pkg/branches.py"
GELU, RELU = (f'@register("{name}")\ndef {name}():\n    return {n}\n' for n, name in enumerate(("gelu", "relu"), 1))
APPEND = ""
EDITS = {
    # What selects nothing.
    "a comment": (BASIC, "# The usual way.", "# Another.\n\n", ""),
    "a move": (BASIC, "OFFSET = 0\nUNUSED = 1", "UNUSED = 1\n\n\nOFFSET = (0)", ""),
    "an unused constant": (BASIC, "UNUSED = 1", "UNUSED = 2", ""),
    "an unused function": (BASIC, "return 0", "return 1", ""),
    "a new function": (BASIC, APPEND, "import json\ndef new():\n    return json", ""),
    "a module that no test loads": ("src/pkg/elsewhere/backend.py", "1", "2", ""),
    "a module's main part": (CONSTANTS, APPEND, "if WIDTH and __name__ == '__main__':\n    print(1)", ""),
    "a script": ("scripts/tool.py", "1", "2", ""),
    "a document": ("README.md", APPEND, "More.", ""),
    # Functions, and what their definitions are made of.
    "a body": (BASIC, "FACTOR * x", "x * FACTOR", "double true"),
    "a default": (BASIC, "by=2", "by=3", "halve"),
    "a constant in a default": (CONSTANTS, "LIMIT = 9", "LIMIT = 8", "getattr halve"),
    "a decorator's wrapper": (BASIC, "function(*args)", "function(*args) or 0", "halve"),
    "a new decorator": (BASIC, "def double", "@logged\ndef double", "double true"),
    "a constant of one branch": (BASIC, "OFFSET = 0", "OFFSET = 1", "true"),
    "a constant of a constant": (CONSTANTS, "BASE = 1", "BASE = 2", "double getattr true"),
    "a constant of a parameter": (CONSTANTS, "DEPTH = 6", "DEPTH = 7", "depth getattr"),
    "a starred constant": ("src/pkg/stars.py", "3", "4", "doc.md starred"),
    "another import": (BASIC, "first as", "second as", "false"),
    "a builtin's name": (BASIC, APPEND, "max = min", "false"),
    "a source that is read": ("src/pkg/sources.py", APPEND, "# A comment.", "lint"),
    "a syntax error": (BASIC, APPEND, "def (", EVERY),
    # Classes.
    "a method": (CLASSES, "return 2", "return 3", "other"),
    "a class's attribute": (CLASSES, "scale = 1", "scale = 2", "base child other"),
    "a class's docstring": (CLASSES, "The base.", "A base.", ""),
    "a new override": (CLASSES, 'label = "child"', 'label = "child"\n    def run(self):\n        return 0', "child"),
    "a decorator that marks a method": (CLASSES, "function.tag = tag", "pass", "tags"),
    "that decorator's arguments": (CLASSES, "[TAG]", "[]", "tags"),
    "a constant in them": (CLASSES, '"fast"', '"slow"', "tags"),
    "the marked method's body": (CLASSES, "return 5", "return 0", ""),
    "a test class's attribute": ("tests/test_misc.py", "size = 1", "size = 0", "inherited"),
    # What the first test leaves in memory for the second.
    "functools": (CACHES, "return 1", "return 0", "cached1 cached2"),
    "a file read into the caller's new dict": ("data/left.txt", APPEND, "x", "left"),
    "a file read into the caller's lasting dict": ("data/kept.txt", APPEND, "x", "kept1 kept2"),
    "a file behind functools": ("data/cached.txt", APPEND, "x", "cached1 cached2"),
    "a dict": (CACHES, "return 2", "return 0", "dict1 dict2"),
    "a module's function that is named like a container's method": (CACHES, "return 8", "return 0", "uncached1"),
    "a global": (CACHES, "return 3", "return 0", "global1 global2"),
    "a closure": (CACHES, "return 4", "return 0", "wrapped1 wrapped2"),
    "a global object": (CLASSES, "return [1]", "return [2]", "engine1 engine2 warns"),
    "a method that keeps nothing": (CLASSES, "return 3", "return 0", "plain"),
    "a shared fixture": (CACHES, "return 5", "return 0", "shared1 shared2"),
    "a shared fixture's teardown": (CACHES, "return 7", "return 0", "shared1 shared2"),
    "a method of a cached call's argument": (CACHES, "return 6", "return 0", "plan1 plan2"),
    "a shared fixture's object": (CLASSES, "return 4", "return 0", "lazy1 lazy2"),
    "a cache among the keywords": (BRANCHES, '"passed"', "0", "passed1 passed2"),
    # What only looks like that.
    "a global object's method that warns once": (CLASSES, '"warned"', "0", "warns"),
    "a function that changes its keywords": (BRANCHES, '"dropped"', "0", "options_true"),
    "autograd's context": (BRANCHES, '"saved"', "0", "ctx_true"),
    "a class in a cached function's annotations": (BRANCHES, '"annotated"', "0", "label"),
    "a function with overloads": (BRANCHES, '"overloaded"', "0", "overloaded_true"),
    "the project's own compile": (BRANCHES, '"uncompiled"', "0", "own_compile_true"),
    "eval with a namespace, and a variable named globals": (BRANCHES, APPEND, "NEW = 1", ""),
    # Code that Python never runs.
    "a branch that torch.compile may have taken": (BRANCHES, '"compiled"', "0", "dynamo"),
    "a kernel": (KERNELS, "return -x", "return x", "backward"),
    "a kernel's helper": (KERNELS, "x + BLOCK", "x - BLOCK", "forward"),
    "a kernel's constant": (KERNELS, "BLOCK = 64", "BLOCK = 32", "forward"),
    "a kernel's configurations": (KERNELS, "[1, 2]", "[1]", "forward"),
    "a kernel that is made at import": (KERNELS, "os.store(x)", "os.load(x)", "made"),
    "what a skipped test would run": ("src/pkg/sources.py", "return 2", "return 3", "lint skipped"),
    # Import time.
    "a function that makes a constant": (STARTUP, "[1, 2]", "[1]", "table"),
    "a file that makes a constant": ("data/text.txt", APPEND, "x", "text"),
    "a function that sets a variable": (STARTUP, '"fast"', '"slow"', EVERY),
    "a new effect in a function": (STARTUP, "    return [1, 2]", "    os.chdir('/')\n    return [1, 2]", EVERY),
    "a new effect": (CONSTANTS, APPEND, "import os\nos.environ['A'] = '1'", EVERY),
    "a registered function": (PLUGINS, "return 1", "return 0", "gelu"),
    "a function that is handed on": (PLUGINS, "return 4", "return 0", "exports"),
    "a new registration": (PLUGINS, "def spare", '@register("gelu")\ndef spare', "gelu relu"),
    "the order of registrations": (PLUGINS, GELU + RELU, RELU + GELU, "gelu relu"),
    "a registration with a library": (BASIC, APPEND, "@functools.x.register\ndef new(): pass", EVERY),
    "an attribute of a function": (BASIC, APPEND, "double.tag = 1", "double true"),
    "a loop's end": ("src/pkg/fallback.py", "level > 1", "level > 2", "level"),
    "a name that an optional module imports": ("src/pkg/parts.py", "part", "piece", "has_fast"),
    "a name that a function imports": ("src/pkg/lazy.py", "unused", "renamed", "lazily1 lazily2"),
    "a name that is patched by a string": (STARTUP, "PATCHED", "RENAMED", "patched"),
    "a name in a mark's quoted condition": ("src/pkg/mocked.py", "False", "True", "quoted"),
    "the signature of a mocked function": ("src/pkg/mocked.py", "(url)", "(url, tries)", "decorated"),
    "the signature of a mocked method": ("src/pkg/mocked.py", "data)", "data, to)", "spec spec_by_name"),
    "a dropped import with an effect": ("tests/test_misc.py", ", pkg.patches", "", EVERY),
    "a dropped import with none": ("tests/test_misc.py", "pkg.quiet, ", "", ""),
    "a new import with an effect": (BASIC, APPEND, "import tool_with_effects", EVERY),
    "a module that is imported late": ("src/pkg/late.py", "LATE = 1", "LATE = 2", "late1 late2"),
    "a module that was missing": ("src/pkg/fast.py", APPEND, "", "optional"),
    "an ignored module": ("src/generated.py", "VERSION = 1", "VERSION = 2", "generated"),
    "the rest of an ignored module": ("src/generated.py", "DATE = 2", "DATE = 3", ""),
    # pytest's own names.
    "a test": ("tests/test_uses.py", "pkg.double(1)", "pkg.double(2)", "double"),
    "a new test of a class": ("tests/test_misc.py", "size = 1", "size = 1\n    def test_new(self): pass", ""),
    "a test's override": ("tests/test_misc.py", "size = 1", "size = 1\n    def test_inherited(self): 0", "inherited"),
    "a fixture": ("tests/conftest.py", "return 1", "return 2", "own"),
    "a hook": ("tests/conftest.py", '"header"', '"other"', EVERY),
    "a new fixture": ("tests/gpu/conftest.py", APPEND, "@pytest.fixture(autouse=True)\ndef new(): pass", "doc.md gpu"),
    "a new mark": ("tests/gpu/test_gpu.py", APPEND, "pytestmark = []", "gpu"),
    "another folder's conftest": ("tests/gpu/conftest.py", APPEND, "pkg.double = None", EVERY),
    "another test file": ("tests/test_new.py", APPEND, "import pkg\npkg.double = None", EVERY),
    "a new conftest": ("conftest.py", APPEND, "X = 1", EVERY),
    "a new folder of cases": ("cases/b/two.png", APPEND, "", "cases"),
    "a doctest": ("tests/doc.md", APPEND, "More.", "doc.md"),
}


@pytest.fixture(scope="module")
def _mapped(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("functions") / "my project")
    project.write(FILES | {"src/tool_with_effects.py": "print(1)"})
    project.commit()
    project.run("--coverage", "--workers", "1").expect(0)
    return project


@pytest.fixture
def mapped(_mapped):
    first = _mapped.git("rev-parse", "HEAD")
    stored = {path: path.read_bytes() for path in _mapped.root.glob(".kernlane/*.json")}
    yield _mapped
    _mapped.git("reset", "-q", "--hard", first)
    _mapped.git("clean", "-qfd")
    _mapped.write({"src/generated.py": FILES["src/generated.py"]})
    for path, content in stored.items():
        path.write_bytes(content)


def edit(project, name, old, new):
    (path := project.root / name).parent.mkdir(parents=True, exist_ok=True)
    text = path.read_text() if path.exists() else ""
    assert old == APPEND or text.count(old) == 1
    path.write_text(f"{text}\n{new}\n" if old == APPEND else text.replace(old, new))


def reasons(project, ref="HEAD"):
    """Of the tests that the map has, by their short names."""
    [setting] = json.loads((project.root / ".kernlane/dependencies.json").read_text())["maps"]
    impact = impact_of(ref, load_project(project.root), [setting], ())
    return {test.rpartition("::")[2].removeprefix("test_").partition("[")[0]: why for test, why in impact.tests.items()}


def chosen(project, ref="HEAD"):
    found = reasons(project, ref)
    return EVERY if all(found.values()) else " ".join(sorted(filter(found.get, found)))


@pytest.mark.parametrize(("name", "old", "new", "tests"), EDITS.values(), ids=EDITS)
def test_an_edit_selects_what_it_can_affect(mapped, name, old, new, tests):
    edit(mapped, name, old, new)
    assert chosen(mapped) == tests


@pytest.mark.parametrize(
    ("kind", "test", "why"),
    [
        ("a body", "double", f"{BASIC}::double"),
        ("a method", "other", f"{CLASSES}::Base.other"),
        ("a kernel", "backward", f"{KERNELS}::backward_kernel"),
        ("a kernel's constant", "forward", f"{KERNELS}::BLOCK, through helper"),
        ("a new effect", "own", f"what {CONSTANTS} does at import"),
        ("a file that makes a constant", "text", "data/text.txt"),
    ],
)
def test_the_reason_names_the_function_or_kernel(mapped, kind, test, why):
    edit(mapped, *EDITS[kind][:3])
    assert reasons(mapped)[test] == f"it depends on {why}"


def test_when_main_has_moved_on_its_commits_count_too(mapped):
    edit(mapped, *EDITS["a default"][:3])
    mapped.commit()
    edit(mapped, *EDITS["a kernel"][:3])
    assert chosen(mapped) == "backward halve"


def test_a_deleted_module(mapped):
    (mapped.root / "src/pkg/late.py").unlink()
    assert chosen(mapped) == "late1 late2"


def test_a_run_has_the_chosen_and_the_new_tests_and_says_what_it_saved(mapped):
    edit(mapped, *EDITS["a kernel"][:3])
    mapped.write({"docs/new.md": ">>> 1 + 1\n3"})
    run = mapped.run("--changed", "HEAD").expect(1, f"1 test of tests/test_uses.py: it depends on {KERNELS}::backward_")
    assert {Path(test["id"]).name: test["outcome"] for test in run.results["tests"]} == {
        "test_uses.py::test_backward": "passed",
        "new.md::new.md": "failed",
    }
    history = json.loads((mapped.root / ".kernlane/history.json").read_text())["models"]["CPU"]["full"]
    others = [facts["seconds"] for test, facts in history.items() if "backward" not in test and "new.md" not in test]
    assert run.results["seconds_left_out"] == pytest.approx(sum(others), abs=0.01)
    assert f"{run.results['left_out']['--changed']} tests left out by --changed, which saves " in run.output
