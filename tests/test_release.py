"""What was written for the release, or by it, still works: its files, its leases and its public names."""

import json
import shutil
import sys
from textwrap import dedent

import pytest

from harness import REPOSITORY, STANDINS, Project, Started, eventually, needs
from kernlane._model.errors import ExitCode
from released import Release

pytestmark = pytest.mark.xdist_group("release")  # They share one install, and one project.

CURRENT = Release(sys.executable)
TEN = ("--devices", "cpu:1x10GiB")
SAMPLE = {
    "src/lib/__init__.py": "",
    "src/lib/double.py": "def double(x):\n    return 2 * x\n",
    "src/lib/square.py": "def square(x):\n    return x * x\n",
    "conftest.py": """
        import signal_box
        def pytest_runtest_call(item): signal_box.HOME.exists() and signal_box.log(item.name)
    """,
    "test_double.py": "from lib.double import double\ndef test_double(): assert double(2) == 4",
    "test_large.py": """
        import json, os, pathlib, signal_box, time
        def test_large():
            leases = [file.read_text() for file in pathlib.Path(os.environ["KERNLANE_LOCK_DIR"]).iterdir()]
            signal_box.tell("claimed", sum(c["extra"] for text in leases if text for c in json.loads(text)["claims"]))
            block = b"x" * 200 * 2**20
            time.sleep(0.3)
    """,
    "test_square.py": """
        import pytest, lib.square
        @pytest.mark.kernlane(memory="100MiB")
        def test_square(): assert lib.square.square(3) == 9
    """,
    "test_wrong.py": "def test_wrong(): assert False",
    "speed/test_speed.py": """
        import pytest, timeit
        @pytest.mark.manual
        def test_speed(time_kernel, monkeypatch):
            clock = [0.0]
            monkeypatch.setattr(timeit, "default_timer", lambda: clock[0])
            time_kernel(lambda: clock.append(clock.pop() + 0.01))
    """,
}
OUTCOMES = {"test_double": "passed", "test_large": "passed", "test_square": "passed", "test_wrong": "failed"}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return Release.install(tmp_path_factory.mktemp("release"))


def project_in(folder):
    """Without the start-up hooks of a run around these tests, which would load today's code into the release."""
    project = Project(folder / "my project")
    for name in ("PYTHONPATH", "KERNLANE_COVERAGE", "KERNLANE_IMPORTS"):
        project.env.pop(name, None)
    return project


@pytest.fixture
def project(tmp_path):
    yield (project := project_in(tmp_path))
    project.close()


def stored(project, name):
    return json.loads((project.root / name).read_text())


def fields_in(value, path=""):
    """Every field of a JSON value, however deep, with its type."""
    if isinstance(value, dict):
        return {field for key, entry in value.items() for field in fields_in(entry, f"{path}.{key}")}
    nested = (field for entry in value for field in fields_in(entry, path)) if isinstance(value, list) else ()
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}", *nested}


# Files


@pytest.fixture(scope="module")
def used_project(released, tmp_path_factory):
    """A project in which the release has run two shards and the whole suite."""
    project = project_in(tmp_path_factory.mktemp("used"))
    project.write(SAMPLE)
    project.configure('[tool.kernlane.coverage]\nsources = ["src"]')
    project.commit()
    for shard in "12":
        released.kernlane(project, "run", "--coverage", "--workers=1", f"--shard={shard}/2", "--out", f"out/{shard}")
    released.kernlane(project, "run", "--coverage", "--workers=1", "--seed=7", "--out", "out/whole").expect(1)
    shutil.copytree(project.root / ".kernlane", project.root.parent / "state")
    yield project
    project.close()


@pytest.fixture
def used(used_project):
    """`used_project`, as the release left it."""
    used_project.git("checkout", "--", ".")
    shutil.rmtree(used_project.root / ".kernlane")
    shutil.copytree(used_project.root.parent / "state", used_project.root / ".kernlane")
    (used_project.root / "signals" / "log").unlink(missing_ok=True)
    return used_project


def test_its_shards_merge(used):
    shutil.rmtree(used.root / ".kernlane")
    merged = used.kernlane("merge", "out/1", "out/2", "--out", "out/merged").expect(1)
    assert merged.outcomes == OUTCOMES
    assert {("src/lib/double.py", 2), ("src/lib/square.py", 2)} <= merged.covered
    shards = [test for shard in "12" for test in stored(used, f"out/{shard}/results.json")["tests"]]
    for before, after in zip(shards, merged.results["tests"], strict=True):
        assert {name: after[name] for name in before} == before | {"spans": after["spans"]}
        assert len(after["spans"]) == len(before["spans"])
    assert "src/lib/square.py" in (used.root / ".kernlane/dependencies.json").read_text()


def test_its_run_is_repeated_and_todays_results_have_its_fields(used):
    used.kernlane("repro", "out/whole/results.json", "--out", "out/again").expect(1, "--seed=7", "--coverage")
    before, again = stored(used, "out/whole/results.json"), stored(used, "out/again/results.json")
    assert {test["id"].partition("::")[2]: test["outcome"] for test in again["tests"]} == OUTCOMES
    assert (again["version"], again["seed"]) == (1, 7)
    assert before["coverage"].items() <= again["coverage"].items()
    assert fields_in(before) - fields_in(again) == set()


def test_its_failures_are_rerun(used):
    assert used.run("--rerun-failed", "out/whole/results.json").expect(1).outcomes == {"test_wrong": "failed"}


def test_its_map_selects_what_a_change_affects(used):
    used.write({"src/lib/square.py": "def square(x):\n    return x**2\n"})
    run = used.run("--changed", "HEAD").expect(1)
    assert run.outcomes == {"test_square": "passed", "test_wrong": "failed"}  # The history says that this one failed.


def test_its_history_orders_and_packs_the_tests(used):
    def tests_in_the_history():
        return stored(used, ".kernlane/history.json")["models"]["CPU"]["full"]

    before = tests_in_the_history()
    used.run("--workers=2", "--devices=cpu:1x280MiB", "test_square.py", "test_large.py").expect(0)  # Room for one.
    longest = max(["test_square", "test_large"], key=lambda name: before[f"{name}.py::{name}"]["seconds"])
    assert used.log[0] == longest
    assert int(used.told("claimed")) >= before["test_large.py::test_large"]["memory"] > 128 * 2**20
    assert tests_in_the_history()["test_double.py::test_double"] == before["test_double.py::test_double"]


def test_todays_comparison_has_its_fields(used, released):
    for name, release in {"released": released, "current": CURRENT}.items():
        release.kernlane(used, "bench", "--base", "HEAD", "speed", "--out", f"out/{name}").expect(0)
    before, now = stored(used, "out/released/bench.json"), stored(used, "out/current/bench.json")
    assert ".benchmarks.speed_up.estimate: number" in fields_in(before)
    assert fields_in(before) - fields_in(now) == set()
    assert (now["version"], now["benchmarks"][0]["finding"]) == (1, before["benchmarks"][0]["finding"])


@needs("ptxas")
def test_what_it_compiled_is_not_compiled_again(standin_project, released):
    shutil.copy(STANDINS / "toyjit.py", standin_project.root)
    standin_project.configure('[tool.kernlane.compile]\nadapters = {toyjit = "toyjit:attach"}')
    standin_project.write(
        test_a="""
        import os, signal_box, toyjit
        def test_kernel():
            signal_box.log("on the device" if os.environ["KERNLANE_DEVICES"] else "precompiled")
            toyjit.run()
        """
    )
    for release in (released, CURRENT):
        release.kernlane(standin_project, "run", "--compile-ahead", "--workers=1").expect(0)
    assert standin_project.log == ["precompiled", "on the device", "on the device"]


# Leases


@pytest.fixture(params=["the release holds", "today's code holds"])
def pair(request, released):
    """The Kernlane that holds a lease, and the other one."""
    return (released, CURRENT) if request.param == "the release holds" else (CURRENT, released)


def test_each_waits_for_the_others_lease(project, pair):
    holder, other = pair
    project.write(
        test_a="""
        import pytest, signal_box
        @pytest.mark.kernlane(memory="7GiB")
        def test_a(): assert signal_box.told("go")
        """
    )
    hold = (sys.executable, "-c", "from signal_box import *; tell('held'); wait_for('go')")
    holding = holder.start(project, "lease", *TEN, "--memory", "6GiB", "--", *hold)
    project.wait_for("held")
    waiting = other.start(project, "run", *TEN, "--workers=1")
    eventually(lambda: "waiting for 7 GiB" in waiting.output or waiting.process.poll() is not None)
    for release in pair:
        status = release.kernlane(project, "status", *TEN).expect(0, "6 GiB held", f"pid {holding.process.pid}")
        assert ["waiting", "7", "GiB"] in [line.split()[:3] for line in status.output.splitlines()]
    project.tell("go")
    waiting.finish().expect(0, "behind 6 GiB for python", "1 passed")
    holding.finish().expect(0)


def test_each_shares_out_the_others_lease_from_inside(standin_project, pair):
    holder, other = pair
    outer = ("lease", "--devices", "cuda:1", "--memory", "2GiB", "--", *other.command, "lease", "--memory")
    holder.kernlane(standin_project, *outer, "1GiB", "--", "printenv", "CUDA_VISIBLE_DEVICES").expect(0, "GPU-bbbb")
    holder.kernlane(standin_project, *outer, "3GiB", "--", "true").expect(11, "in the enclosing lease")


# Names


@pytest.fixture(scope="module")
def surfaces(released, tmp_path_factory):
    """The release's, and today's."""
    project, found = project_in(tmp_path_factory.mktemp("surface")), []
    shutil.copy(REPOSITORY / "tests" / "released_surface.py", project.root / "test_surface.py")
    for release in (released, CURRENT):
        Started([release.python, "-m", "pytest", "-p", "kernlane", "--assert=plain"], project, None).finish().expect(0)
        found.append(stored(project, "surface.json"))
    assert found[0]["file"].startswith(str(released.python.parents[1]))
    return found


def breaks_a_call(before, now):
    """Whether some call that fitted the parameters `before` would now fail, or mean something else."""
    in_order = [name for name, kind, _ in before if "POSITIONAL" in kind]
    added = [parameter for parameter in now if parameter[0] not in {name for name, _, _ in before}]
    return (
        any(parameter not in now for parameter in before)
        or [name for name, _, _ in now[: len(in_order)]] != in_order
        or any(default is None and not kind.startswith("VAR_") for _, kind, default in added)
    )


def test_its_functions_and_fixtures_take_the_same_calls(surfaces):
    before, now = (surface["signatures"] for surface in surfaces)
    assert {"kernlane.StandIn.wrap", "kernlane.nox.lane", "kernlane.tasks.beside", "compare_kernel"} <= before.keys()
    assert before.keys() - now.keys() == set()
    assert [name for name in before if before[name] is not None and breaks_a_call(before[name], now[name])] == []


@pytest.mark.parametrize(("kind", "example"), [("flags", "run --isolate file"), ("tasks", "lease exclusive: bool")])
def test_its_commands_and_tasks_have_their_flags(surfaces, kind, example):
    before, now = (set(surface[kind]) for surface in surfaces)
    assert example in before
    assert before - now == set()


def test_its_markers_take_their_keywords(surfaces, project):
    before, _ = surfaces
    ours = before["markers"][: before["markers"].index("manual") + 1]
    assert "allow_faults" in ours[0]
    project.write(test_a="\n".join(["import pytest", *(f"@pytest.mark.{each}" for each in ours), "def test_a(): pass"]))
    project.run("--devices", "cpu:1x32GiB", "--manual", "only", "--", "--strict-markers").expect(0, "1 passed")


EVERY_SETTING = """
    [tool.kernlane]
    examples = "samples"
    manifest = "samples.yaml"
    preload = ["json"]
    requirements = ["-e", "."]
    check_launches = false
    environment = {project = true, extras = ["test"], groups = ["dev"]}
    build = {source = "cpp", required_paths = ["third"], defines = {A = "a", B = true, C = 1}, type = "Debug"}
    coverage = {sources = ["src"], omit = ["*/third/*"], jit_caches = ["JIT_CACHE"], keep_jit_caches = true}
    compile = {adapters = {jit = "jit:attach"}, strict_autotune = true}
    sizes = {scale = 0.25, tuning_timeout = 5, slow_seconds = 1.5}
    scripts = {paths = ["samples"], ignore = ["samples/old"], success = "Passed"}
    devices.NAME = {ids = [0, 1], memory = "8GiB", env = "NPU_DEVICES", context = "1GiB", one_process = true}
    capabilities.NAME = {env = {SDMA = "1"}, hook = "hooks:enable"}
"""
SETTINGS_LEFT_OUT = """
    import dataclasses, pathlib
    from kernlane._config import load_project

    def left_out(settings, table):
        for field in dataclasses.fields(settings):
            if field.name not in table:
                yield field.name
            elif dataclasses.is_dataclass(value := getattr(settings, field.name)):
                yield from left_out(value, table[field.name])
            elif isinstance(value, dict) and "NAME" in value:
                yield from left_out(value["NAME"], table[field.name]["NAME"])

    project = load_project(pathlib.Path())
    print(list(left_out(project.settings, project.pyproject["tool"]["kernlane"])))
"""


def test_its_settings_are_accepted(project, released):
    project.configure(EVERY_SETTING)
    assert released.evaluate(project, dedent(SETTINGS_LEFT_OUT)) == "[]\n"
    project.kernlane("status", "--devices", "NAME").expect(0, "NAME:1 (NAME, 8 GiB): free")


def test_its_exit_codes_keep_their_meaning(project, released):
    listing = "import json, kernlane._errors as e; print(json.dumps({code.name: code.value for code in e.ExitCode}))"
    before = json.loads(released.evaluate(project, listing))
    assert before == {name: ExitCode[name] for name in before}
