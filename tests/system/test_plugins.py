"""Under each plugin in the manual's table, the pool gives serial pytest's verdicts."""

import json
import re
import xml.etree.ElementTree as ET
from importlib.util import find_spec

import pytest

from harness import REPOSITORY

pytestmark = [
    pytest.mark.manual,
    pytest.mark.skipif(not find_spec("pytest_order"), reason="the `plugins` lane installs the plugins"),
]
ORDER = ("--", "-p", "pytest_order.plugin", "-p", "pytest_dependency")
PLAIN = "def test_passes(): pass\ndef test_fails(): assert False\n"
# The plugin's module, its flags, and a test file.
PLUGINS = {
    "rerunfailures": (
        "pytest_rerunfailures",
        [],
        """
        pytestmark, tries = pytest.mark.flaky(reruns=2), __import__("collections").Counter()
        def nth(name): tries[name] += 1; return tries[name]
        @pytest.fixture(scope="module")
        def engine():
            yield (state := {"open": True})
            state["open"] = False
        @pytest.fixture
        def shaky(): assert nth("fixture") > 1
        def test_flaky_fixture(engine, shaky): assert engine["open"]
        def test_flaky_subtest(subtests):
            with subtests.test(): assert nth("subtest") > 1
        def test_never(engine): assert False
        def test_flaky_last(engine): assert engine["open"] and nth("last") > 2
        """,
    ),
    "randomly": (
        "pytest_randomly",
        ["-p", "xdist", "--randomly-seed=5"],
        """
        import random
        @pytest.mark.parametrize("n", range(12))
        def test_draw(n): assert random.random() < 0.5
        """,
    ),
    "order": (
        "pytest_order.plugin",
        [],
        """
        import sys
        @pytest.mark.order("last")
        def test_last(): assert sys.steps == [1, 2]
        @pytest.mark.order(after="test_first")
        def test_second(): sys.steps.append(2)
        @pytest.mark.order("first")
        def test_first(): sys.steps = [1]
        """,
    ),
    "dependency": (
        "pytest_dependency",
        [],
        """
        @pytest.mark.dependency()
        def test_builds(): pass
        @pytest.mark.dependency(depends=["test_builds"])
        def test_wrong(): assert False
        @pytest.mark.dependency(depends=["test_wrong"])
        def test_skips(): pass
        """,
    ),
    "timeout": ("pytest_timeout", [], "@pytest.mark.timeout(1)\ndef test_hangs(): __import__('time').sleep(600)"),
    "asyncio": (
        "pytest_asyncio.plugin",
        ["--asyncio-mode=auto"],
        """
        import asyncio, pytest_asyncio
        @pytest_asyncio.fixture(scope="module", loop_scope="module")
        async def loop(): yield asyncio.get_running_loop()
        @pytest.mark.asyncio(loop_scope="module")
        @pytest.mark.parametrize("n", range(3))
        async def test_same_loop(loop, n): assert loop is asyncio.get_running_loop() and n
        """,
    ),
    "hypothesis": (
        "_hypothesis_pytestplugin",
        [],
        """
        from hypothesis import given, strategies
        @given(strategies.integers())
        def test_holds(n): assert n == n
        @given(strategies.integers())
        def test_does_not(n): assert n
        """,
    ),
    "mock": (
        "pytest_mock",
        [],
        """
        import os
        @pytest.mark.parametrize("n", range(2))
        def test_mocks(mocker, module_mocker, n):
            module_mocker.patch("os.getpid", return_value=1)
            mocker.patch("os.write").assert_not_called()
            assert os.getpid() == n
        """,
    ),
    "split": ("pytest_split.plugin", ["--splits=2", "--group=1", "--store-durations"], "def test_third(): pass"),
    "html": ("pytest_html.plugin", ["-p", "pytest_metadata.plugin", "--html=own.html"], ""),
}


def verdicts_in(path):
    cases = ET.parse(path).iter("testcase")
    return {case.get("name"): {child.tag for child in case} & {"failure", "error", "skipped"} for case in cases}


@pytest.mark.parametrize("collect", ["auto", "each"])
@pytest.mark.parametrize("plugin", PLUGINS)
def test_the_verdicts_are_serial_pytests(project, plugin, collect):
    module, flags, source = PLUGINS[plugin]
    project.write(test_a=source, test_b="def test_other_file(): pass")
    (project.root / "test_a.py").write_text(f"import pytest\n{PLAIN}{(project.root / 'test_a.py').read_text()}")
    project.configure("[tool.kernlane]\nrechecks = 0")
    serial = project.start_module("pytest", "-p", module, *flags, "--junitxml=serial.xml").finish()
    for name in ("own.html", ".test_durations"):
        (project.root / name).unlink(missing_ok=True)
    run = project.run("--workers", "2", "--collect", collect, "--", "-p", module, *flags, "--junitxml=pool.xml")
    assert run.code == serial.code == 1, run.output
    expected = verdicts_in(project.root / "serial.xml")
    assert verdicts_in(project.root / "pool.xml") == expected
    kinds = {"passed": set(), "skipped": {"skipped"}, "failed": {"failure"}, "timeout": {"failure"}}
    assert {name: kinds[outcome] for name, outcome in run.outcomes.items()} == expected
    assert [name for name, test in run.tests.items() if test["flaky"]] == [
        name for name in run.tests if "flaky" in name
    ]
    if plugin == "html":
        assert "test_a.py::test_fails" in (project.root / "own.html").read_text()
    if plugin == "split":
        assert len(json.loads((project.root / ".test_durations").read_text())) == len(expected)


@pytest.mark.parametrize("flags", [("--workers", "0"), ("--runner", "xdist", "--workers", "2")], ids=" ".join)
def test_rerunfailures_without_the_pool(project, flags):
    project.write(test_a="import pytest\nT = []\n@pytest.mark.flaky\ndef test_a(): T.append(1); assert len(T) > 1")
    test = project.run(*flags, "--", "-p", "pytest_rerunfailures").expect(0).tests["test_a"]
    assert (test["outcome"], test["flaky"], len(test["attempts"])) == ("passed", True, 1)


@pytest.mark.parametrize("collect", ["once", "each"])
def test_all_of_them_loaded_at_once(project, collect):
    del project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
    project.write(test_a=f"{PLAIN}def test_crashes(): __import__('os')._exit(1)")
    run = project.run("--workers", "2", "--collect", collect, "--", "--html=own.html").expect(1)
    assert run.outcomes == {"test_passes": "passed", "test_fails": "failed", "test_crashes": "crashed"}


CHAIN = {
    "test_a.py": """
        import pytest
        from signal_box import *
        @pytest.mark.order(2)
        @pytest.mark.dependency(depends=["test_b.py::test_builds"], scope="session")
        def test_checks(): log(os.environ["NEXT"]); assert told("mended")
    """,
    "test_b.py": """
        import pytest
        from signal_box import *
        @pytest.mark.order(1)
        @pytest.mark.dependency()
        def test_builds():
            log("builds"); os.environ["NEXT"] = "checks"
            if told("flaky"): os.remove(HOME / "flaky"); assert False
    """,
    "test_c.py": "def test_free(): pass",
}


@pytest.mark.parametrize("flags", [(), ("--isolate", "test"), ("--isolate", "file", "--collect", "each")], ids=" ".join)
def test_markers_hold_across_files_and_isolation(project, flags):
    project.write(CHAIN)
    run = project.run("--workers", "3", *flags, *ORDER).expect(1)
    assert run.outcomes == {"test_builds": "passed", "test_checks": "failed", "test_free": "passed"}


def test_a_chain_shares_a_shard_and_is_rerun_whole(project):
    project.write(CHAIN)
    shards = [project.run("--shard", f"{index}/2", "--out", f"out{index}", *ORDER).outcomes for index in (1, 2)]
    assert shards == [{"test_builds": "passed", "test_checks": "failed"}, {"test_free": "passed"}]
    assert project.run("--rerun-failed", "out1/results.json", *ORDER).expect(1).outcomes == shards[0]


def test_a_test_that_skipped_for_a_flaky_one_runs_after_its_retry(project):
    project.write(CHAIN)
    project.tell("flaky")
    run = project.run("--workers", "1", "--retries", "1", *ORDER).expect(1, "1 failed, 2 passed")
    assert (run.outcomes["test_checks"], run.tests["test_builds"]["flaky"]) == ("failed", True)
    assert project.log == ["builds", "builds", "checks", "builds", "checks"]


def test_the_manuals_table_has_these_plugins():
    table = (REPOSITORY / "docs/parallel.md").read_text().partition("## Plugins")[2].partition("\n## ")[0]
    assert re.findall(r"^\| (?:pytest-)?([a-z]+) \|", table, re.MULTILINE) == list(PLUGINS)
