"""The flags of ``run`` and ``bench``, in-process."""

import inspect
import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from invoke import Context

from flag_tables import REFERENCE, with_current_tables
from kernlane import tasks
from kernlane._cli.parser import parse_bench, parse_run
from kernlane._cli.repro import repro_args
from kernlane._commands.merge.shard_checks import whole_lanes
from kernlane._commands.run.origin import command_for, describe_origin
from kernlane._config.settings import Project, project_at
from kernlane._model.errors import UsageError
from kernlane._model.flags import flags_of
from kernlane._model.request import BenchRequest, RunRequest
from kernlane._model.results import Outcome, Results, Shard, Verdict
from kernlane._state.results_file import results_to_json

BUSY = (
    "--dirs a,b --devices cpu --workers 3 --isolate none --timeout 0 --time-limit 9 --retries 1 --seed none --coverage "
    "--coverage-sources src --fail-under 0 --compile-only sm_80,sm_90a --size small --max-cases 2 --manual only "
    "--rounds 4 --skip-golden --collect each"
)


def run_request(flags):
    return parse_run(shlex.split(flags))


def results_of(root, flags):
    """As a run with these flags would have stored them, had it found no test."""
    request = run_request(flags)
    shard = request.shard and Shard(*request.shard)
    origin = describe_origin(root, request)
    return Results(
        0, seed=request.seed, origin=replace(origin, flags=json.loads(json.dumps(origin.flags))), shard=shard
    )


def test_the_references_tables_are_current():
    page = REFERENCE.read_text()
    assert page == with_current_tables(page), "Run `python tests/flag_tables.py`."


def test_no_flags_give_the_requests_defaults():
    assert parse_run([]) == RunRequest()
    assert parse_bench(["--base", "main"]) == BenchRequest("main")
    with pytest.raises(UsageError, match="required: --base"):
        parse_bench([])


def test_each_flag_can_spell_its_value():
    request = run_request(f"{BUSY} --shard 2/4 --tests-of r.json --no-build --out o")
    given = [flag for flag in flags_of(request) if getattr(request, flag.name) != flag.default]
    assert parse_run([word for flag in given for word in flag.words(getattr(request, flag.name))]) == request


def test_lists_of_names_add_up_and_other_flags_are_replaced():
    request = run_request("--dirs a --compile-only sm_80 --dirs b,c --compile-only sm_90a")
    assert (request.dirs, [*map(str, request.compile_only)]) == (("a", "b", "c"), ["sm_90a"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--workers 0 --timeout 0", "--timeout needs the pool, which --workers 0 turns off"),
        ("--workers 0 --isolate file", "--isolate needs the pool"),
        ("--runner xdist --compile-only sm_80", "--compile-only needs the pool, which --runner xdist"),
        ("--changed main --tests-of r.json", "--changed and --tests-of each choose the tests"),
        ("--fail-under 0", "--fail-under has no coverage to apply to"),
        ("--compile-only sm_80 --compile-ahead", "Drop --compile-ahead"),
        ("--compile-only sm_80a", "--compile-only: 'sm_80a' is not a target"),
    ],
)
def test_flags_that_are_refused(flags, message):
    with pytest.raises(UsageError, match=message):
        run_request(flags)


def test_a_flag_that_asks_nothing_of_the_pool_runs_without_it():
    assert run_request("--workers 0 --isolate none --retries 0").pool_flags == []


@pytest.mark.parametrize(
    ("flags", "partial"),
    [
        *((flags, True) for flags in ("--shard 1/2", "--changed main", "--rerun-failed r", "--tests-of r")),
        *((flags, False) for flags in (BUSY, "--changed ''")),
    ],
)
def test_which_runs_are_partial(flags, partial):
    assert run_request(flags).is_partial is partial


@pytest.mark.parametrize("part", ["", "--shard 1/2", "--changed main"])
def test_repro_repeats_how_the_tests_ran_but_not_where_files_went(tmp_path, monkeypatch, part):
    monkeypatch.chdir(tmp_path)
    results = results_of(tmp_path, f"{BUSY} {part} --no-build --out o")
    (file := tmp_path / "results.json").write_text(results_to_json(results))
    expected = replace(run_request(BUSY), out=Path(".kernlane/out/repro"), tests_of=file if part else None)
    assert parse_run(repro_args(Project(tmp_path), file, [])) == expected


def test_a_failures_command_has_its_own_target_and_what_affects_one_test():
    test = Verdict("test_a.py::test_it", Outcome.FAILED, target="sm_90a")
    assert command_for(test, run_request(f"{BUSY} -- -v"), Path()) == (
        "kernlane run test_a.py::test_it --devices cpu --timeout 0.0 --seed none --compile-only sm_90a --size small "
        "--manual only --rounds 4 --skip-golden --collect each -- -v"
    )
    assert command_for(test, RunRequest(size="full"), Path()) == "kernlane run test_a.py::test_it --seed 0 --size full"


def test_shards_are_of_one_lane_if_they_agree_on_which_tests_run(tmp_path):
    def lanes(flags):
        runs = {"a": results_of(tmp_path, "--shard 1/2"), "b": results_of(tmp_path, f"--shard 2/2 {flags}")}
        del runs["a"].origin.flags["skip_golden"]  # As in the results of a release that lacked a flag.
        return whole_lanes(runs)

    assert len(lanes("--workers 3 --timeout 5 -- --junitxml b.xml")) == 1
    for flags in ("--seed none", "--max-cases 2", "--skip-golden", "tests", "--devices cpu"):
        with pytest.raises(UsageError, match="shard 2/2 of the run in a is missing"):
            lanes(flags)


@pytest.mark.parametrize(
    ("task", "released"),
    [
        (
            tasks.device_test,
            "dirs devices runner workers isolate timeout time_limit retries seed coverage coverage_sources fail_under "
            "compile_only compile_ahead size max_cases manual shard changed rerun_failed tests_of rounds skip_golden "
            "no_build out",
        ),
        (tasks.bench, "base paths dirs threshold max_rounds devices count size timeout time_limit out"),
    ],
    ids=["device_test", "bench"],
)
def test_a_task_keeps_the_positions_of_its_released_parameters(task, released):
    assert " ".join(inspect.signature(task.body).parameters).startswith(f"_context {released}")


def test_a_task_that_another_calls_hands_its_arguments_on(tmp_path, monkeypatch):
    commands = []
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["inv", "mine", "--", "-k", "a and b"])
    monkeypatch.setattr(tasks, "call_kernlane", lambda _python, args, _root: commands.append(shlex.join(args)))
    tasks.device_test(Context(), ["a", "b"], "cpu", coverage=True, shard="2/4")
    tasks.bench(Context(), "main", ["x", "y"], [], "7")
    assert commands == [
        "run examples --dirs a,b --devices cpu --coverage --shard 2/4 --out .kernlane/out/device-test-2of4 "
        "-- -k 'a and b'",
        "bench x y --base main --threshold 7 -- -k 'a and b'",
    ]
    with pytest.raises(TypeError, match="covrage"):
        tasks.device_test(Context(), [], covrage=True)


def test_collect_needs_the_pool_unless_it_is_auto():
    assert parse_run([]).collect is None
    assert parse_run(["--collect", "auto", "--workers", "0"]).collect == "auto"
    with pytest.raises(UsageError, match="--collect needs the pool, which --runner xdist turns off"):
        parse_run(["--collect", "each", "--runner", "xdist"])


def test_the_collect_setting_is_one_of_the_choices(tmp_path):
    assert project_at(tmp_path).settings.collect == "auto"
    (tmp_path / "pyproject.toml").write_text('[tool.kernlane]\ncollect = "each"')
    assert project_at(tmp_path).settings.collect == "each"
    (tmp_path / "pyproject.toml").write_text('[tool.kernlane]\ncollect = "onse"')
    with pytest.raises(
        UsageError, match=r":2: tool.kernlane.collect is 'onse', which is not a choice. Did you mean 'once'"
    ):
        project_at(tmp_path)
