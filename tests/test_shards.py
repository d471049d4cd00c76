"""``--shard``, and the merge that makes shards one run again."""

import json
import shutil
import xml.etree.ElementTree as ET
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import RUNNERS
from kernlane._impact.dependencies import read_maps
from kernlane._selection.shards import cut
from samples import NATIVE


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.floats(0, 100), min_size=1, max_size=60), st.integers(1, 6), st.randoms(use_true_random=False))
def test_a_cut_is_whole_balanced_and_the_same_in_any_order(times, count, chance):
    seconds = {f"t{index}": time for index, time in enumerate(times)}
    shards = cut({test: test for test in seconds}, seconds, count)
    shuffled = chance.sample(list(seconds), len(seconds))
    assert shards == cut({test: test for test in shuffled}, seconds, count)
    assert (shards.keys(), set(shards.values()) - set(range(1, count + 1))) == (seconds.keys(), set())
    loads = [sum(seconds[test] for test in seconds if shards[test] == shard) for shard in range(1, count + 1)]
    longest = [seconds[test] for test in seconds if shards[test] == loads.index(max(loads)) + 1]
    assert max(loads) - min(longest, default=0) <= min(loads) + 0.1, "moving a test would have helped"


def test_groups_stay_together_and_a_new_test_counts_as_an_average_one():
    shards = cut({"a": "g", "b": "g", "c": "c", "new": "new"}, {"a": 5, "b": 5, "c": 5}, 2)
    assert shards["a"] == shards["b"] != shards["c"] == shards["new"]


BRANCHES = {
    **NATIVE,
    "csrc/demo.cpp": 'extern "C" int answer() { return 42; }\nextern "C" int pick(int i) {\n'
    + "".join(f"  if (i == {i})\n    return {i};\n" for i in range(9))
    + "  return -1;\n}\n",
    "src/demo/pick.py": "def pick(i):\n" + "".join(f"    if i == {i}:\n        return {i}\n" for i in range(9)),
    "tests/test_pick.py": """
        import pytest, demo, demo.pick
        @pytest.mark.parametrize("i", range(8))
        def test_pick(i): assert demo.native.pick(i) == demo.pick.pick(i) != 5
        @pytest.mark.skip
        def test_skipped(): pass
    """,
    "tests/test_broken.py": "import no_such_module",
}


def test_shards_from_other_checkouts_merge_into_the_whole_run(project):
    project.write(BRANCHES)
    project.commit()
    whole = project.run("--coverage").expect(1)
    folders = []
    for index, checkout in enumerate([project.clone("machine 1"), project.clone("machine 2")] * 2, 1):
        shard = checkout.run("--coverage", "--shard", f"{index}/4", "--out", f"out{index}")
        folders.append(shutil.copytree(shard.out, project.root.parent / f"shard {index}"))
    for index in (1, 2):
        shutil.rmtree(project.root.parent / f"machine {index}")
    merger = project.clone("merger")
    merged = merger.kernlane("merge", *folders, "--out", "out").expect(1)
    assert (merged.outcomes, merged.covered) == (whole.outcomes, whole.covered)
    assert len(list(ET.parse(merged.out / "junit.xml").iter("testcase"))) == len(whole.tests)
    ran = Counter(
        test["id"] for folder in folders for test in json.loads((folder / "results.json").read_text())["tests"]
    )
    assert {test for test, times in ran.items() if times > 1} == {"tests/test_broken.py"}
    for name in ("history.json", "dependencies.json"):
        assert (merged.out / name).read_text() == (merger.root / ".kernlane" / name).read_text()
    learned = json.loads((merged.out / "history.json").read_text())["models"]["CPU"]["full"]
    assert learned.keys() == {test["id"] for test in whole.results["tests"]}
    [joined], [single] = read_maps(merged.out).values(), read_maps(whole.out).values()
    assert (joined.tests, joined.graph.names) == (single.tests, single.graph.names)


@pytest.fixture
def suite(project):
    project.write(lib="def f(i):\n    if i:\n        return 1\n    return 0\n")
    project.write(test_a="import pytest, lib\n@pytest.mark.parametrize('i', range(6))\ndef test_a(i): lib.f(i)")
    project.commit()
    return project


def run_shard(project, index, count=2, *flags):
    return project.run("--shard", f"{index}/{count}", "--out", f"out{index}", *flags)


def write_history(project, seconds):
    tests = {f"test_a.py::test_a[{i}]": {"seconds": time, "memory": 0} for i, time in enumerate(seconds)}
    project.write({".kernlane/history.json": json.dumps({"version": 1, "models": {"CPU": {"full": tests}}})})


@pytest.mark.parametrize("runner", ["pool", "xdist"])
def test_the_history_balances_them(suite, runner):
    write_history(suite, [1, 1, 5, 1, 1, 1])
    assert [len(run_shard(suite, index, 2, *RUNNERS[runner]).expect(0).tests) for index in (1, 2)] == [1, 5]


def test_what_merge_refuses(suite):
    def merge(*folders):
        return suite.kernlane("merge", *folders, "--out", "out-merged")

    run_shard(suite, 1)
    merge("out1").expect(4, "shard 2/2 of the run in out1 is missing")
    write_history(suite, [1, 1, 5, 1, 1, 1])
    run_shard(suite, 2)
    merge("out1", "out2").expect(4, "were cut from different histories")
    run_shard(suite, 1, 2, "--devices", "none")
    merge("out1", "out2").expect(4, "is missing")
    suite.write(lib="def f(i): pass")
    run_shard(suite, 1)
    merge("out1", "out2").expect(4, "different uncommitted changes")
    suite.commit()
    run_shard(suite, 1)
    merge("out1", "out2").expect(4, "the runs are from different commits")
    assert not (suite.root / "out-merged").exists()


def test_an_empty_shard_succeeds_but_an_empty_lane_does_not(suite):
    run_shard(suite, 7, 7).expect(0, "--shard leaves no test")
    run_shard(suite, 1, 2, "--", "-k", "nothing").expect(5)
    suite.write(conftest="import pytest\ndef pytest_runtest_setup(): pytest.skip()")
    for index in (1, 2):
        run_shard(suite, index).expect(0, "only tests that skip")
    suite.kernlane("merge", "out1", "out2", "--out", "out-merged").expect(5, "every test was skipped")


@pytest.mark.parametrize(("gate", "code"), [("100", 0), ("100 --coverage-sources signal_box.py", 12)])
def test_the_gate_is_for_the_shards_together(suite, gate, code):
    for index in (1, 2):
        run_shard(suite, index, 2, "--coverage", "--coverage-sources", "lib.py", "--fail-under", *gate.split()).expect(
            0
        )
    suite.kernlane("merge", "out1", "out2", "--out", "out-merged").expect(code)


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2", "a/b"])
def test_a_bad_shard(inline, shard):
    inline.run("--shard", shard).expect(4, "Write 2/4")
