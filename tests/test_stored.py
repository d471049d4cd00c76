"""What is stored opens whole, whichever release wrote it, and what is damaged is refused with its place."""

import json
import math

import pytest

from kernlane._impact.dependencies import DependencyMap, Snapshot, UnreadableMap, read_maps, store_maps
from kernlane._impact.graph import Graph
from kernlane._model.errors import UsageError
from kernlane._model.results import Attempt, Outcome, Results, Span, Verdict
from kernlane._state.history import History
from kernlane._state.journal import Journal, read_journal
from kernlane._state.results_file import read_results, results_to_json


@pytest.fixture
def reopened(tmp_path):
    def reopen(**fields):
        (path := tmp_path / "results.json").write_text(
            json.dumps({"version": 1, "exit_code": 0, "tests": [], **fields})
        )
        return read_results(path)

    return reopen


def test_the_journal_keeps_undecodable_bytes_and_nan(tmp_path):
    attempts, spans = (Attempt(Outcome.CRASHED, "\udc81"),), (Span("running", 1.0, math.inf, "w"),)
    verdict = Verdict("a[\udc80]", Outcome.FAILED, "\udcff\0", math.nan, attempts=attempts, spans=spans)
    Journal(tmp_path / "journal").verdict(verdict)
    assert repr(read_journal(tmp_path / "journal").verdicts) == repr({verdict.key: verdict})


def test_fields_of_a_later_release_are_passed_over(reopened):
    results = reopened(tests=[{"id": "a", "outcome": "passed", "later": 1}], later={}, size="huge")
    assert results == Results(0, (Verdict("a", Outcome.PASSED),))


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"tests": [{"id": "a", "outcome": "passed", "seconds": "1"}]}, r"\$.tests\[0\].seconds"),
        ({"tests": [{"id": "a", "outcome": "fine"}]}, "'fine'"),
        ({"left_out": ["--changed"]}, r"\$.left_out"),
        ({"\udc80": 1}, "surrogates"),
    ],
)
def test_damaged_results_are_refused_with_the_place(reopened, fields, place):
    with pytest.raises(UsageError, match=f"not a whole results file .*{place}"):
        reopened(**fields)


def test_results_that_list_no_tests_are_not_taken_for_an_empty_run(tmp_path):
    (path := tmp_path / "results.json").write_text('{"version": 1, "exit_code": 0, "benchmarks": []}')
    with pytest.raises(UsageError, match="no list of tests"):
        read_results(path)


@pytest.mark.parametrize(
    ("fields", "cancelled", "narrowed"),
    [
        ({"exit_code": 2, "reason": "cancelled by SIGTERM while running a"}, True, False),
        ({"exit_code": 2, "reason": "pytest was interrupted"}, False, False),
        ({"left_out": {"--changed": 3}}, False, True),
        ({"left_out": {"--shard": 3, "--max-cases 2": 1}}, False, False),
    ],
)
def test_the_first_releases_wording_gives_the_typed_fields(reopened, fields, cancelled, narrowed):
    results = reopened(**fields)
    assert (results.cancelled, results.narrowed) == (cancelled, narrowed)


@pytest.mark.parametrize("results", [Results(2, reason="cancelled, said a test"), Results(2, cancelled=True)])
def test_the_typed_fields_do_not_depend_on_wording(reopened, results):
    assert reopened(**json.loads(results_to_json(results))) == results


def test_a_dependency_map_opens_whole_or_not_at_all(tmp_path):
    graph = Graph.of({"a": ["\udc80.py"]})
    maps = {"cpu": DependencyMap(Snapshot("abc", {"\udc80.py": "1"}), ["test_a.py::a"], graph=graph)}
    store_maps(tmp_path, maps)
    assert read_maps(tmp_path) == maps
    path = tmp_path / "dependencies.json"
    whole = path.read_text()
    for old, new, cause in (('["test_a.py::a"]', '"test_a.py::a"', "tests"), ("[[1]", "[[2]", "names that it lacks")):
        path.write_text(whole.replace(old, new))
        with pytest.raises(UnreadableMap, match=f"is damaged .*{cause}"):
            read_maps(tmp_path)


def test_a_map_of_version_1_stays_beside_a_new_one(tmp_path):
    old = {"snapshot": {"commit": "abc", "edits": {}}, "files": {"test_a.py": ["lib.py"]}, "tests": ["test_a.py::a"]}
    (tmp_path / "dependencies.json").write_text(json.dumps({"version": 1, "maps": {"gpu": old}}))
    store_maps(tmp_path, {"cpu": DependencyMap(Snapshot("abc", {}), [])})
    assert read_maps(tmp_path)["gpu"] == DependencyMap(Snapshot("abc", {}), old["tests"], old["files"])


def test_the_history_keeps_what_a_later_release_added(tmp_path):
    models = {"cpu": {"full": {"a": {"seconds": 1, "later": 7}}}}
    (path := tmp_path / "history.json").write_text(json.dumps({"version": 1, "models": models}))
    History(tmp_path, "cpu").record([Verdict("a", Outcome.PASSED, seconds=2.0)], sampled=True)
    assert json.loads(path.read_text())["models"]["cpu"]["full"]["a"].items() >= {"seconds": 2, "later": 7}.items()


def test_a_run_records_that_it_was_narrowed(project):
    project.write(test_a="def test_good(): pass\ndef test_bad(): assert False")
    assert not project.run("--out", "first").expect(1).results["narrowed"]
    assert project.run("--rerun-failed", "first/results.json").expect(1).results["narrowed"]


def test_a_run_records_a_signal_but_not_a_tests_own_interrupt(project):
    project.write(test_a="from signal_box import *\ndef test_a(): tell('running'); wait_for('never')")
    started = project.start("run")
    project.wait_for("running")
    started.process.terminate()
    assert started.finish().expect(2).results["cancelled"]
    project.write(test_a="import pytest\ndef test_a(): pytest.exit('cancelled by the test')")
    assert not project.run().expect(2).results["cancelled"]
