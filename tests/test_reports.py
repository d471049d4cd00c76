"""Text from tests stays text, and stays small."""

import json
import xml.etree.ElementTree as ET

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kernlane._model.errors import UsageError
from kernlane._model.results import Attempt, CoverageSummary, Key, LineTotals, Outcome, Results, Verdict
from kernlane._plugin.output import LIMIT
from kernlane._reports.junit import to_junit
from kernlane._reports.markdown import to_markdown
from kernlane._state.journal import Journal, read_journal
from kernlane._state.results_file import read_results, results_to_json

FRAGMENTS = [
    "`",
    "```",
    "~~~",
    "\n",
    "\r",
    "\n\n",
    "<script>",
    "]]>",
    "&",
    "[a](b)",
    "![a](b)",
    "\0",
    "\x1b[31m",
    "\udc80",
    "\uffff",
    "::",
    "[",
]
hostile = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=8).map("".join)


@settings(derandomize=True, deadline=None)
@given(text=hostile)
def test_any_text_stays_text(text):
    failed = Verdict(text, Outcome.FAILED, text, output=text, flaky=True, properties=((text, text),))
    coverage = CoverageSummary({"Python": LineTotals(1, 2)}, (text,))
    results = Results(
        1, (failed, Verdict("s", Outcome.SKIPPED, text)), text, (text,), devices=(text,), coverage=coverage
    )
    assert len(ET.fromstring(to_junit(results)).findall(".//testcase")) == 2
    assert json.dumps(json.loads(results_to_json(results)), ensure_ascii=False).encode("utf-8")
    page = MarkdownIt().render(to_markdown(results))
    assert not any(tag in page for tag in ("<script", "<a ", "<img"))
    assert page.count("<h2>") == 7


def test_real_bytes_from_a_real_test(project):
    project.write(
        {"src/<b>&.py": "x = '<script>'", "src/lib.py": "x = 1"},
        test_a=r"""
        import os, lib, pytest
        @pytest.mark.parametrize("case", ["<b>`]]>"])
        def test_it(case):
            os.write(1, b"\xff\x00\x1b[2J")
            raise OSError("\udc80\x00")
        """,
    )
    run = project.run("--coverage").expect(1)
    case = ET.parse(run.out / "junit.xml").find(".//testcase")
    assert case.get("name") == "test_it[<b>`]]>]"
    assert case.find("failure").get("message") == r"OSError: \udc80\x00"
    assert r"\x00\x1b[2J" in case.find("system-out").text
    pages = "".join(page.read_text() for page in (run.out / "coverage").glob("*.html"))
    assert "<b>&" not in pages
    assert "'<script>'" not in pages


@pytest.mark.parametrize("end", ["assert False", "os.abort()"])
def test_a_flood_of_output_is_cut_in_the_middle(project, end):
    project.write(
        conftest="""
        from signal_box import log
        def pytest_runtest_logreport(report):
            log(max([len(report.longreprtext), *(len(text) for _, text in report.sections)]))
        """,
        test_a=f"""
        import logging, os
        def test_floods():
            print("first")
            for _ in range(64): os.write(1, b"x" * 2**20)
            logging.error("y" * 2**22)
            print("last")
            {end}
        def test_long_message(): raise OSError("z" * 2**22)
        """,
    )
    output = project.run("--workers", "1").expect(1).tests["test_floods"]["output"]
    assert "first" in output
    assert "left out" in output
    assert max(map(int, project.log)) < LIMIT + 100


def test_results_open_whole(tmp_path):
    test = Verdict(
        "a", Outcome.PASSED, "m", 1.5, ("0",), None, True, "o", (Attempt(Outcome.CRASHED, "c"),), (("k", "v"),)
    )
    coverage = CoverageSummary({"C++": LineTotals(1, 2)}, ("gap",))
    results = Results(0, (test,), "r", ("n",), 7, 2.0, ("cpu:0",), {"a.so": "/a.so"}, coverage)
    (path := tmp_path / "results.json").write_text(results_to_json(results))
    assert read_results(path) == results


@pytest.mark.parametrize(
    ("text", "phrase"), [('{"version": 2}', "Upgrade"), ('{"version": 1', "not a whole"), ("[]", "not a whole")]
)
def test_other_files_are_refused(tmp_path, text, phrase):
    (path := tmp_path / "results.json").write_text(text)
    with pytest.raises(UsageError, match=phrase):
        read_results(path)


def test_an_event_cut_short_spoils_no_other(tmp_path):
    (path := tmp_path / "journal").write_text('\n["verdict", {"id": ')
    Journal(path).started(Key("a"))
    account = read_journal(path)
    assert account.running.keys() == {Key("a")}
    assert "lost" in account.notes[0]
