"""A merge trusts no run's word for being green, and refuses shards that did not test the same thing."""

import copy
import dataclasses
import json
from functools import partial
from types import SimpleNamespace

import pytest

from kernlane._selection.cases import are_shuffled, fingerprint

PASSED, FAILED = {"id": "t.py::a", "outcome": "passed"}, {"id": "t.py::b", "outcome": "failed"}
ORIGIN = {"commit": None, "dirty": "", "versions": {}, "model": "", "flags": {}}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({}, 0),
        ({"tests": [PASSED, FAILED]}, 1),
        ({"tests": [PASSED, {**FAILED, "outcome": "not-run"}]}, 2),
        ({"tests": []}, 5),
        ({"exit_code": 12}, 12),
        ({"exit_code": 12, "origin": {**ORIGIN, "flags": {"fail_under": 90}}}, 12),
        ({"exit_code": 3}, 3),
        ({"seconds": None}, 4),
        ({"exit_code": False}, 4),
        ({"tests": [{**PASSED, "outcome": "fine"}]}, 4),
        ({"tests": [{**PASSED, "seconds": "1"}]}, 4),
        ({"tests": [{**PASSED, "seconds": float("nan")}]}, 4),
        ({"shard": {"index": 3, "count": 0}}, 4),
    ],
    ids=str,
)
def test_the_exit_code_follows_from_the_tests(inline, fields, code):
    results = {"version": 1, "exit_code": 0, "tests": [PASSED], "origin": ORIGIN, **fields}
    inline.write({"one/results.json": json.dumps(results)})
    inline.kernlane("merge", "one", "--out", "all").expect(code)


@dataclasses.dataclass(slots=True)
class Tile:
    rows: int


@pytest.mark.parametrize(
    "values",
    [
        [("a", 1), ("b", 2)],
        [{"x": {1, 2}}, {"x": {3}}],
        [Tile(1), Tile(2)],
        [int, len],
        [partial(int, 1), partial(int, 2)],
        [SimpleNamespace(n=1), SimpleNamespace(n=2)],
    ],
)
def test_shuffled_cases_are_told_from_the_same_and_from_others(values):
    def of(cases):
        return fingerprint({f"t[c{n}]": {"c": value} for n, value in enumerate(cases)})

    assert of(values) == of(copy.deepcopy(values))
    assert are_shuffled(of(values), of(values[::-1]))
    assert not are_shuffled(of(values), of([values[0], ("other",)]))


def test_ids_that_spell_their_parameters_need_no_fingerprint():
    assert fingerprint({"t[1-a]": {"n": 1, "s": "a"}, "t[2-b]": {"n": 2, "s": "b"}}) is None


def shards(project, between=lambda: None):
    project.run("--shard", "1/2", "--out", "1")
    between()
    project.run("--shard", "2/2", "--out", "2")
    return project.kernlane("merge", "1", "2", "--out", "all")


def test_cases_from_a_set_have_one_order_or_are_noticed(project):
    project.env.pop("PYTHONHASHSEED", None)
    test = "import pytest, signal_box\n@pytest.mark.parametrize('c', {})\ndef test_a(c): assert c != ('a',)"
    project.write(test_a=test.format("list({(letter,) for letter in 'abcdefgh'})"))
    shards(project).expect(1, "1 failed, 7 passed")
    project.write(test_a=test.format("sorted([('a',), ('b',)], reverse=bool(signal_box.told('turn')))"))
    shards(project, lambda: project.tell("turn")).expect(4, "the ids of test_a.py::test_a mean different cases")
    project.run("--out", "1").expect(1)
    (project.root / "signals/turn").unlink()
    project.run("--rerun-failed", "1/results.json").expect(1, "1 failed, 1 passed", "have changed ids")


@pytest.mark.parametrize("name", ["helper.py", "tests/vectors.json"])
def test_shards_whose_untracked_files_differ_are_refused(project, name):
    project.write({"tests/test_a.py": "def test_a(): pass\ndef test_b(): pass"})
    project.commit()
    project.write({name: "1"})
    shards(project, lambda: project.write({name: "2"})).expect(4, f"{name}, which git does not track")


def test_what_a_job_or_a_test_writes_is_no_difference(project):
    test = "def test_{0}(): open('tests/dump_{0}.cu', 'w').close(); open('tests/seen.txt', 'a').write('{0}')\n"
    project.write({"tests/test_a.py": test.format("a") + test.format("b")})
    project.commit()
    project.write({"pip.txt": "1", "tests/job.log": "1"})
    shards(project, lambda: project.write({"pip.txt": "2", "tests/job.log": "2", "build/made.h": ""})).expect(0)


def test_a_secret_that_is_a_common_word_changes_no_id_path_or_key(project):
    project.env["POSTGRES_PASSWORD"] = "postgres"
    project.write(test_postgres="import os\ndef test_bad(): assert not os.environ['POSTGRES_PASSWORD']")
    run = project.run("test_postgres.py", "--", "-o", "password=postgres")
    test = run.tests["test_bad"]
    assert (test["id"], test["failed_at"][0]) == ("test_postgres.py::test_bad", "test_postgres.py")
    assert run.results["origin"]["flags"]["paths"] == ["test_postgres.py"]
    assert ("postgres" in test["message"], test["command"].count("postgres")) == (False, 1)
    assert "password=postgres" not in (run.out / "results.json").read_text()
    assert test["id"] in (project.root / ".kernlane/history.json").read_text()
    project.run("--rerun-failed", run.out / "results.json").expect(1, "1 failed")


def test_the_shards_of_each_variant_are_a_lane_of_their_own(project):
    project.write(test_a="def test_a(): pass\ndef test_b(): pass")
    for index, variant in ((1, "old"), (2, "new")):
        project.env["KERNLANE_VARIANT"] = variant
        project.run("--shard", f"{index}/2", "--out", variant).expect(0)
    project.kernlane("merge", "old", "new", "--out", "out").expect(4, "shard 2/2 of the run in old is missing")


def test_one_variants_map_does_not_serve_another(project):
    project.write(lib="x = 1", test_a="import lib\ndef test_a(): pass")
    project.commit()
    project.run("--coverage").expect(0)
    project.env["KERNLANE_VARIANT"] = "other"
    project.run("--changed", "HEAD").expect(0, "there is no dependency map for CPU at full size in the variant other")
