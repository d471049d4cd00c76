"""``--max-cases`` on grids too large to build. A selection is held against the one made with every case built."""

import itertools
import math
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import every_runner
from kernlane import _compat
from kernlane._config.settings import Project, Settings, SizeSettings
from kernlane._model.errors import MissingError
from kernlane._model.request import RunRequest
from kernlane._plan import Plan, Role
from kernlane._plugin.selection import large_grids
from kernlane._plugin.selection.deselect import Deselection
from kernlane._plugin.selection.kinds import is_sure_to_skip
from kernlane._selection.grid_sampling import GridSampler, scatter
from kernlane._selection.regions import Partition
from kernlane._selection.sampling import Covered, Numbering, choose
from kernlane._state.history import HistoryEntry
from kernlane._state.journal import Journal, JournalState, read_journal


@dataclass
class Selection:
    built: dict
    """Each case's parameters and marks, by id."""
    running: dict
    skipped: set
    journal: JournalState
    code: int

    @property
    def values(self):
        return {(name, repr(value)) for parameters in self.running.values() for name, value in parameters.items()}


@pytest.fixture
def select(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]\nmarkers =\n  big\n  gpu")

    def select(count, *arguments, whole=False, slow=(), role=None, scratch=None, plugins=(), **flags):
        project = Project(pytester.path, Settings(sizes=SizeSettings(slow_seconds=1)))
        past = {f"test_a.py::{test}": HistoryEntry(2.0, 0) for test in slow}
        scratch = scratch or Path(tempfile.mkdtemp(dir=pytester.path))
        plan = Plan(project, RunRequest(max_cases=count, **flags), scratch, (), (), (), past)
        plugins = [Deselection(plan, role or Role(), Journal(plan.journal)), *plugins]
        with monkeypatch.context() as patch:
            if whole:
                patch.setattr(large_grids.LargeGrids, "_applies_to", lambda *_: False)
            run = pytester.inline_run("--collect-only", "-qqq", "-p", "kernlane._plugin", *arguments, plugins=plugins)
        built = [call.item for call in run.getcalls("pytest_itemcollected")]
        items = run.getcall("pytest_collection_finish").session.items
        skipped = {item.name for item in items if is_sure_to_skip(item.iter_markers())}
        return Selection(
            {item.name: (repr(item.callspec.params), [mark.name for mark in item.callspec.marks]) for item in built},
            {item.name: item.callspec.params for item in items if item.name not in skipped},
            skipped,
            read_journal(plan.journal),
            run.ret,
        )

    return select


def assert_as_if_all_were_built(select, count, *arguments, counts_too=True, **options):
    ours, whole = (select(count, *arguments, whole=whole, **options) for whole in (False, True))
    eligible = select(None, *arguments, **options).running
    assert ours.code == whole.code
    assert ours.running.keys() <= eligible.keys()
    assert len(ours.running) == len(whole.running)
    assert len(ours.values) >= len(whole.values)
    assert all(whole.built[test] == case for test, case in ours.built.items())
    if counts_too:
        assert (ours.journal.left_out, ours.skipped) == (whole.journal.left_out, whole.skipped)
    return ours, whole


GRID = """
    import pytest
    from pytest import mark, param

    @mark.parametrize("m", [1, 16, 161, -1, param(4096, marks=mark.big), param(7, marks=mark.skip)])
    @mark.parametrize("dtype", ["f16", "BF16", param("f8", marks=mark.gpu(arch=90)), param(4, marks=mark.gpu(arch=9))])
    @mark.parametrize("layout", ["row-major", "row", param(None, id="odd one"), param("x", marks=mark.manual)])
    @mark.parametrize("n", range(6))
    def test_grid(m, dtype, layout, n): pass
"""


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("-k", "not bf16"),
        ("-k", "(f16 or 161) and not major"),
        ("-k", "row-f16-1] or grid[3-row-m or f8--1"),
        ("-k", "not big and not 2-row-"),
        ("-k", "nothing"),
        ("-m", "not big"),
        ("-m", "gpu and not big", "-k", "not 5"),
        pytest.param(("-m", "not gpu(arch=9)"), marks=pytest.mark.skipif(pytest.version_tuple < (8, 3), reason="new")),
        ("--deselect", "test_a.py::test_grid[0-", "--deselect", "test_a.py::test_grid[5-row-f16-1]"),
        ("test_a.py::test_grid",),
        ("test_a.py::test_grid[3-row-major-BF16--1]", "./test_a.py::test_grid[2-odd one-f8-161]"),
        ("test_a.py::test_grid[3-row-f16-2]",),
    ],
    ids=" ".join,
)
def test_the_sample_is_of_what_the_options_leave(pytester, select, arguments):
    pytester.makepyfile(test_a=GRID)
    ours, whole = assert_as_if_all_were_built(select, 6, *arguments)
    assert len(ours.built) < len(whole.built) or "::" in "".join(arguments)


def test_a_bad_expression_is_refused_as_usual(pytester, select):
    pytester.makepyfile(test_a=GRID)
    assert select(2, "-k", "and and").code == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize("manual", ["include", "only"])
def test_manual_cases(pytester, select, manual):
    pytester.makepyfile(test_a=GRID)
    assert_as_if_all_were_built(select, 6, manual=manual)


@pytest.mark.parametrize("marks", ["slow", "not slow"])
def test_cases_that_the_history_marks_as_slow(pytester, select, marks):
    pytester.makepyfile(test_a=GRID)
    slow = [*select(3).running, "test_grid[4-row-4-161]"]
    assert_as_if_all_were_built(select, 3, "-m", marks, slow=slow)


WAYS_TO_WRITE_A_GRID = {
    "module, class and fixtures": """
        pytestmark = mark.parametrize("a", range(5))
        @pytest.fixture(params=[1, 2, param(3, marks=mark.skipif(True, reason="no"))], scope="module", ids="f{}".format)
        def shared(request): return request.param
        @pytest.fixture
        def indirect(request, shared): return request.param
        @mark.parametrize(("b", "c"), [(1, 2), (1, 3), (2, 2), (4, 5)])
        class TestIt:
            @mark.parametrize("indirect", "uvwxyz", indirect=True)
            def test_it(self, a, b, c, indirect): pass
    """,
    "a hook": """
        def pytest_generate_tests(metafunc):
            metafunc.parametrize(argnames="a,", argvalues=[(each,) for each in range(6)], ids=itertools.count(10))
            metafunc.parametrize(["b"], [[each] for each in range(9)], scope="module")
        @mark.parametrize("c", [{"m": m, "n": n} for m in range(3) for n in range(3)])
        def test_it(a, b, c): pass
    """,
    "a hook that edits pytest's calls": """
        def pytest_generate_tests(metafunc):
            metafunc.parametrize("a", range(9))
            metafunc.parametrize("b", range(9))
            metafunc._calls = [call for call in metafunc._calls if call.params["a"] < call.params["b"]]
        @mark.parametrize("c", range(9))
        def test_it(a, b, c): pass
    """,
    "duplicate ids": """
        @mark.parametrize("a", [1, 1, "1", "1_0", 1.0, True, "é"])
        @mark.parametrize("b", range(7), ids=lambda b: "same")
        @mark.parametrize("c", [[each] for each in range(7)])
        def test_it(a, b, c): pass
    """,
    "an empty list": """
        @mark.parametrize("a", range(20))
        @mark.parametrize("b", [])
        @mark.parametrize("c", range(20))
        def test_it(a, b, c): pass
    """,
    "one long list": """
        @mark.parametrize("a, b, c", list(itertools.product(range(7), repeat=3)))
        def test_it(a, b, c): pass
    """,
    "kernlane.sample": """
        @mark.parametrize("a", kernlane.sample([[each] for each in range(9)], small=5))
        @mark.parametrize("b", range(8))
        @mark.parametrize("c", range(8))
        def test_it(a, b, c): pass
    """,
    "a hidden id": """
        @mark.parametrize("a", range(9))
        @mark.parametrize("b", range(9))
        @mark.parametrize("c", [*"wxyz", param(0, id=getattr(pytest, "HIDDEN_PARAM", "shown"))])
        def test_it(a, b, c): pass
    """,
}


@pytest.mark.parametrize("arguments", [(), ("-k", "not [1")], ids=" ".join)
@pytest.mark.parametrize("source", WAYS_TO_WRITE_A_GRID.values(), ids=WAYS_TO_WRITE_A_GRID)
def test_ways_to_write_a_grid(pytester, monkeypatch, select, source, arguments):
    monkeypatch.setenv("KERNLANE_SIZE", "small")
    pytester.makepyfile(test_a=f"\n        import itertools, kernlane, pytest; from pytest import mark, param{source}")
    assert_as_if_all_were_built(select, 9, *arguments)


def test_a_parameter_that_comes_twice_is_still_refused(pytester, select, capsys):
    pytester.makepyfile(test_a=GRID.replace('"n", range', '"m", range').replace(", n)", ")"))
    assert select(2).code == pytest.ExitCode.INTERRUPTED
    assert "duplicate parametrization of 'm'" in capsys.readouterr().out


def stacked(axes, length):
    marks = "".join(f"@pytest.mark.parametrize('p{axis}', range({length}))\n" for axis in range(axes))
    return f"import pytest\n{marks}def test_it({', '.join(f'p{axis}' for axis in range(axes))}): "


def hook(action, condition):
    return f"""
        import pytest
        def pytest_collection_modifyitems(config, items):
            hit = {{item for item in items if eval({condition!r}, dict(item.callspec.params))}}
            if {action!r} == "deselect":
                config.hook.pytest_deselected(items=list(hit))
                items[:] = [item for item in items if item not in hit]
            else:
                for item in hit:
                    item.add_marker({action!r})
    """


@pytest.mark.parametrize(("action", "arguments"), [("deselect", ()), ("skip", ()), ("big", ("-m", "big"))])
@pytest.mark.parametrize("condition", ["p0 == 5", "p0 > p1 or (p2 + p3) % 2", "True"])
@pytest.mark.parametrize("length", [5, 6])
def test_the_sample_is_of_what_a_conftest_leaves(pytester, select, action, arguments, condition, length):
    pytester.makepyfile(test_a=stacked(4, length) + "pass", conftest=hook(action, condition))
    assert_as_if_all_were_built(select, 6, *arguments, counts_too=length**4 <= 1000)


def test_the_few_cases_that_a_conftest_leaves_are_searched_for(pytester, select):
    pytester.makepyfile(test_a=stacked(4, 7) + "pass", conftest=hook("deselect", "(p0, p1, p2, p3) != (3, 1, 4, 1)"))
    ours, _ = assert_as_if_all_were_built(select, 2)
    assert (list(ours.running), ours.journal.notes) == (["test_it[1-4-1-3]"], [])


def test_a_search_that_finds_too_few_says_so(pytester, select, monkeypatch):
    monkeypatch.setattr("kernlane._plugin.selection.survey.WIDEST_LOOK", 1500)
    pytester.makepyfile(test_a=stacked(9, 9) + "pass", conftest=hook("deselect", "True"))
    [note] = select(2).journal.notes
    assert f"of the {9**9} cases of test_a.py::test_it, and pytest_collection_modifyitems left 0 to run" in note


def test_a_conftest_that_needs_every_case_gets_them(pytester, select):
    conftest = "def pytest_collection_modifyitems(items): assert len(items) == 400, 'some are missing'"
    pytester.makepyfile(test_a=stacked(2, 20) + "pass", conftest=conftest)
    ours, _ = assert_as_if_all_were_built(select, 2)
    assert "built all cases of test_a.py::test_it" in ours.journal.notes[0]
    assert "some are missing" in ours.journal.notes[0]


def test_the_sample_is_made_up_if_an_installed_plugin_takes_from_it(pytester, select, monkeypatch):
    monkeypatch.setattr("kernlane._plugin.hook_owners.is_installed", lambda _: True)
    pytester.makepyfile(test_a=stacked(4, 6) + "pass", conftest=hook("deselect", "p0 == 0"))
    assert_as_if_all_were_built(select, 2, counts_too=False)


AS_FOR_LAZY_FIXTURES = """
    import copy, pytest
    @pytest.hookimpl(wrapper=True, {order}=True)
    def pytest_generate_tests(metafunc):
        yield
        twin = copy.copy(metafunc)
        twin.fixturenames = [*metafunc.fixturenames, "lazy"]
        twin.parametrize("lazy", "xy")
        metafunc._calls = twin._calls
"""


@pytest.mark.parametrize("order", ["tryfirst", "trylast"])
def test_a_plugin_that_adds_a_parameter_through_a_copy(pytester, select, order):
    pytester.makepyfile(test_a=stacked(2, 20) + "pass", conftest=AS_FOR_LAZY_FIXTURES.format(order=order))
    assert_as_if_all_were_built(select, 2, counts_too=False)
    ours, _ = assert_as_if_all_were_built(select, 2, "test_a.py::test_it[13-17-y]")
    assert list(ours.running) == ["test_it[13-17-y]"]


def test_last_failed_finds_a_case_outside_the_sample(pytester, select):
    pytester.makepyfile(test_a=stacked(4, 6) + "pass")
    pytester.makefile("", **{".pytest_cache/v/cache/lastfailed": '{"test_a.py::test_it[1-4-1-3]": true}'})
    ours, _ = assert_as_if_all_were_built(select, 2, "--lf")
    assert list(ours.running) == ["test_it[1-4-1-3]"]


def test_what_is_built_does_not_follow_the_product(pytester, select):
    pytester.makepyfile(test_a=stacked(30, 5) + "pass")
    ours = select(5, "-k", "not 4-4")
    ending_in_4, others = 1, 4
    for _ in range(29):
        ending_in_4, others = others, 4 * (ending_in_4 + others)
    assert ours.journal.left_out == {"--max-cases 5": ending_in_4 + others - 5}
    assert (len(ours.running), len(ours.values), len(ours.built) < 100) == (5, 150, True)


def test_a_process_with_other_parameters_has_the_cases_that_were_listed(pytester, select, tmp_path):
    pytester.makepyfile(test_a=stacked(4, 6) + "pass")
    listed = select(6, role=Role(pooled=True), scratch=tmp_path)
    pytester.makepyfile(test_a=stacked(4, 11) + "pass")
    assert listed.running.keys() <= select(6, role=Role(pooled=True, lists=False), scratch=tmp_path).running.keys()


def test_a_pytest_whose_calls_have_another_field_is_refused(request, monkeypatch):
    _compat.check(request.session)
    monkeypatch.setattr(_compat.cases, "_CALL_FIELDS", _compat.cases._CALL_FIELDS[1:])
    with pytest.raises(MissingError, match="lacks a CallSpec of just"):
        _compat.check(request.session)


@pytest.mark.parametrize("seed", range(20))
def test_a_region_and_its_sample(seed):
    chance = random.Random(seed)
    lengths = [chance.randint(2, 6) for _ in range(5)]
    banned = {(axis, chance.randrange(lengths[axis])) for axis in chance.sample(range(5), 3)}
    kinds = Partition(lengths, 0, lambda hits, axis, position: hits + ((axis, position) in banned))

    def sieve(cases):
        return [case for case in cases if len(banned.intersection(enumerate(case))) < 2]

    region, cases = kinds.like(sieve(kinds.examples)), sieve(itertools.product(*map(range, lengths)))
    assert (list(region), region.positions()) == (cases, [sorted(set(axis)) for axis in zip(*cases, strict=True)])
    number, count = Numbering(), max(lengths) + seed % 3
    axes = [[number({axis: position}) for position in range(length)] for axis, length in enumerate(lengths)]
    sample = GridSampler(axes, region, sieve).choose(count, region.positions(), scatter(region, 40))
    ours, searched = (Covered(map(number, each)).worth for each in (sample, [cases[i] for i in choose(cases, count)]))
    assert (len(set(sieve(sample))), ours[0]) == (count, searched[0])
    assert ours[1] >= math.floor(0.95 * searched[1])


def test_a_long_list_keeps_its_extremes_and_a_value_that_comes_once():
    assert choose(range(10_001), 3) == [0, 5_000, 10_000]
    cases = [(each % 7, each % 5, each == 4_321) for each in range(10_000)]
    assert Covered(map(Numbering(), (cases[each] for each in choose(cases, 7)))).worth[0] == 14


HUGE = stacked(12, 4)


@every_runner
def test_a_run_of_millions_of_cases(project, runner):
    project.write(test_a=HUGE + "pass")
    run = project.run("--max-cases", "4", *runner).expect(0, "4 passed")
    assert run.results["left_out"] == {"--max-cases 4": 4**12 - 4}


def test_shards_and_reruns_of_such_a_run_have_its_cases(project):
    project.write(test_a=HUGE + "assert p0")
    shards = [set(project.run("--max-cases", "4", "--shard", each, "--out", "out").tests) for each in ("1/2", "2/2")]
    outcomes = project.run("--max-cases", "4", "--collect", "each", "--workers", "2").expect(1).outcomes
    assert (shards[0] | shards[1], shards[0] & shards[1]) == (outcomes.keys(), set())
    [failed] = (test for test, outcome in outcomes.items() if outcome == "failed")
    for _ in range(2):
        rerun = project.run("--rerun-failed", ".kernlane/out/default/results.json").expect(1)
        assert (list(rerun.tests), rerun.results["left_out"]) == ([failed], {"--rerun-failed": 4**12 - 1})
