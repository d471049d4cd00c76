"""Writes small random suites for the differential test. Most have one fault, so that a run which loses it is green."""

import random
from dataclasses import dataclass, field
from textwrap import indent

HEADER = "import os, unittest, pytest\nfrom pathlib import Path\n\n"
SCOPES = ("function", "class", "module", "package", "session")
FAULTS = (
    "assert 1 == 2",
    "raise RuntimeError('broken')",
    "raise RuntimeError('CUDA out of memory')",
    "print('RuntimeError: CUDA out of memory'); assert False",
    "pytest.fail('no')",
    "raise SystemExit(0)",
    "os.abort()",
    "os._exit(3)",
)
# It fails the first time in each of the test's runs, which start without the file, and skips after that.
FAILS_THEN_SKIPS = "Path('tried').exists() and pytest.skip('busy'); Path('tried').touch(); assert False"
SESSION_FAULTS = {
    "pytest_sessionfinish(session)": (
        "session.exitstatus = 1",
        "session.exitstatus = 12",
        "pytest.exit('leak', returncode=1)",
        "raise RuntimeError('leak')",
    ),
    "pytest_terminal_summary()": ("pytest.exit('leak', returncode=7)",),
    "pytest_runtest_teardown(item)": ("item.session.testsfailed += 1", "item.session.shouldfail = 'leak'"),
    "pytest_unconfigure()": ("raise RuntimeError('leak')", "os._exit(1)"),
}
HARMLESS_ENDS = ("pass", "pass", "pass", "pytest.skip('no')", "pytest.xfail('known')")
HARMLESS_MARKS = ("", "", "", "", "skip", "xfail", "xfail(run=False)", "parametrize('n', [1, 2])", "xdist_group('g')")


@dataclass
class Fixture:
    name: str
    scope: str
    options: str
    uses: list[str]
    before: str = "pass"
    after: str = "pass"
    finalizer: str = ""

    def __str__(self):
        finalizer = (
            f"def finish():\n    {self.finalizer}\nrequest.node.addfinalizer(finish)\n" if self.finalizer else ""
        )
        names = ", ".join(["request", *self.uses])
        head = f"@pytest.fixture(scope={self.scope!r}{self.options})\ndef {self.name}({names}):\n"
        return head + indent(f"{finalizer}{self.before}\nyield\n{self.after}\n", "    ")


@dataclass
class Case:
    name: str
    uses: list[str]
    mark: str
    body: str
    in_a_class: bool

    def __str__(self):
        names = [*["self"] * self.in_a_class, *self.uses, *["n"] * ("'n'" in self.mark)]
        names += ["subtests"] * ("subtests" in self.body)
        mark = f"@pytest.mark.{self.mark}\n" if self.mark else ""
        text = f"{mark}def {self.name}({', '.join(names)}):\n{indent(self.body, '    ')}\n"
        return indent(text, "    " * self.in_a_class)


@dataclass
class File:
    cases: list[Case]
    extra: list[str] = field(default_factory=list)

    def __str__(self):
        methods = [str(case) for case in self.cases if case.in_a_class]
        functions = [str(case) for case in self.cases if not case.in_a_class]
        return "\n".join([HEADER, *self.extra, *["class TestIt:"] * bool(methods), *methods, *functions])


class Suite:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.fixtures, self.hooks = [], []
        for number in range(chance.randint(1, 4)):
            scope = chance.choice(SCOPES)
            wider = [each.name for each in self.fixtures if SCOPES.index(each.scope) >= SCOPES.index(scope)]
            options = chance.choice(["", "", "", ", autouse=True", ", params=[1, 2]"])
            self.fixtures.append(Fixture(f"f{number}", scope, options, self._some(wider)))
        names = chance.sample(["test_a.py", "test_b.py", "pack/test_c.py", "pack/test_d.py"], chance.randint(1, 3))
        self.files = {name: File([self._case(n) for n in range(chance.randint(1, 4))]) for name in names}
        self.files[names[0]].cases.insert(0, Case("test_runs", [], "", "pass", False))
        planters = [self._in_a_teardown] * 4 + [self._in_a_set_up, self._in_a_test, self._in_a_test]
        planters += [self._in_a_subtest, self._in_a_file, self._in_a_hook, self._in_a_finalizer]
        for _ in range(chance.choice([0, 1, 1, 1, 1, 1, 1, 2])):
            chance.choice(planters)()

    @property
    def sources(self):
        conftest = "\n".join([HEADER, "SEEN = []", *map(str, self.fixtures), *self.hooks])
        return {"conftest.py": conftest, "pack/__init__.py": "", **{name: str(f) for name, f in self.files.items()}}

    @property
    def hides_a_fault_from_pytest(self):
        """Whether it may: pytest excuses a shared teardown's error if the test that comes last is marked xfail."""
        has_xfails = any("xfail" in case.mark for file in self.files.values() for case in file.cases)
        in_fixtures = any(
            each.scope != "function" and (each.after != "pass" or each.finalizer) for each in self.fixtures
        )
        return has_xfails and (
            in_fixtures or any("tear" in text for file in self.files.values() for text in file.extra)
        )

    def _some(self, names):
        return [name for name in names if self.chance.random() < 0.4]

    def _case(self, number):
        uses, choose = self._some([each.name for each in self.fixtures]), self.chance.choice
        return Case(f"test_{number}", uses, choose(HARMLESS_MARKS), choose(HARMLESS_ENDS), self.chance.random() < 0.4)

    def _new_case(self, body, uses=(), mark=""):
        cases = self.chance.choice(list(self.files.values())).cases
        case = Case(f"test_{len(cases)}", list(uses), mark, body, self.chance.random() < 0.4)
        cases.insert(self.chance.randint(0, len(cases)), case)

    def _used_fixture(self):
        self._new_case("pass", [(fixture := self.chance.choice(self.fixtures)).name])
        return fixture

    def _fault(self):
        return self.chance.choice(FAULTS)

    def _in_a_teardown(self):
        fixture = self._used_fixture()
        only_once = "params" in fixture.options and self.chance.random() < 0.5
        fixture.after = "if request.param == 1: " * only_once + self._fault()

    def _in_a_set_up(self):
        self._used_fixture().before = self.chance.choice([*FAULTS, "pytest.skip('absent')"])

    def _in_a_finalizer(self):
        self._used_fixture().finalizer = self._fault()

    def _in_a_test(self):
        body, mark = self.chance.choice(
            [
                *((fault, "") for fault in FAULTS),
                (FAILS_THEN_SKIPS, ""),
                (FAILS_THEN_SKIPS, ""),
                ("pass", "xfail(strict=True)"),
                (self._fault(), "xfail(raises=KeyError)"),
                (self._fault(), "xfail"),
                ("pytest.exit('enough', returncode=12)", ""),
            ]
        )
        self._new_case(body, mark=mark)

    def _in_a_subtest(self):
        end = self.chance.choice(HARMLESS_ENDS[:4])
        self._new_case(f"for k in range(2):\n    with subtests.test(k=k):\n        if not k: {self._fault()}\n{end}")

    def _in_a_file(self):
        unit = "class TestUnit(unittest.TestCase):\n    def test_unit(self): pass\n    @classmethod\n    def "
        heads = [
            "def setup_module():",
            "def teardown_module():",
            f"{unit}setUpClass(cls):",
            f"{unit}tearDownClass(cls):",
        ]
        text = self.chance.choice([*(f"{head} {self._fault()}" for head in heads), "import no_such_module"])
        self.chance.choice(list(self.files.values())).extra.append(text)

    def _in_a_hook(self):
        """It knows of the leak only in the process that ran the fixture."""
        self._used_fixture().before = "SEEN.append(1)"
        hook = self.chance.choice(list(SESSION_FAULTS))
        self.hooks.append(f"def {hook}:\n    if SEEN: {self.chance.choice(SESSION_FAULTS[hook])}\n")
