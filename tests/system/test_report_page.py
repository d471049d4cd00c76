"""``report.html`` and the coverage's page in headless Chromium. `nox -s browser` runs these."""

import re
import shutil

import pytest

from harness import needs
from kernlane._coverage.formats import write_formats
from kernlane._coverage.gaps import Gaps
from kernlane._coverage.lines import FileCoverage, mark_kernels
from kernlane._coverage.summary import summarise
from kernlane._model.kernels import Kernel, State
from kernlane._model.results import Outcome, Results, Span, Verdict
from kernlane._reports.html import to_html

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = [pytest.mark.manual, needs("chromium")]

MARKUP = "</script><img src=x onerror=alert(1)><!--<script>{script}"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """It is offline, and must load nothing but files and report no error."""
    page, trouble = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", trouble.append)
    page.on("console", trouble.append)
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))
    yield page
    page.context.close()
    assert trouble == []


def show(page, folder, results):
    (folder / "report.html").write_text(to_html(results), encoding="utf-8")
    page.goto((folder / "report.html").as_uri())


def test_a_real_run(project, page):
    project.write(
        lib="x = 1",
        test_a=f"""
        import lib, time
        def test_slow(): time.sleep(1)
        def test_bad(): print({MARKUP!r}); assert not "expected"
        """,
    )
    page.goto((project.run("--coverage", "--workers", "1").out / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text("1 failed, 1 passed")
    expect(page.locator("#slowest li").first).to_contain_text("test_slow")
    expect(page.locator("#split p")).to_have_text(re.compile("start-up.*compiling.*tuning.*running.*waiting"))
    expect(page.locator("#legend")).to_contain_text("collecting")
    page.locator("#tests summary").first.click()
    expect(page.locator("#tests pre")).to_contain_text(["kernlane run test_a.py::test_bad", "expected", MARKUP])
    page.get_by_role("button", name="1 passed").click()
    expect(page.locator("#tests summary")).to_contain_text(["test_slow"])
    page.get_by_role("link", name="By file").click()
    expect(page.locator("body")).to_contain_text("lib.py")


def test_the_coverage_tells_a_kernels_states_apart(page, tmp_path):
    name = "a #b/100%.py"
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text("\n".join([MARKUP, *"bcdefg"]))
    (tmp_path / "whole.py").write_text("x = 1")
    files = {name: FileCoverage(dict.fromkeys(range(1, 8), 1) | {3: 0}, {(2, 0): 1, (2, 1): 0})}
    files["whole.py"] = FileCoverage({1: 1})
    mark_kernels(files, [Kernel("kernel", name, 3, dict(enumerate(State, 4)))])
    write_formats(files, summarise(files, Gaps([MARKUP])), tmp_path, tmp_path / "coverage")
    page.goto((tmp_path / "coverage/index.html").as_uri())
    expect(page.locator("#gaps")).to_have_text(MARKUP)
    expect(page.locator("#files a")).to_have_text([name, "whole.py"])
    page.get_by_role("searchbox").fill("100%")
    page.locator("#files a").click()
    expect(page.locator("#lines td:nth-child(2)").first).to_have_text(MARKUP)
    expect(page.locator("#lines td:last-child")).to_have_text(
        ["", "1 of 2 branches", "missed", "never reached", "only compiled", "may have run", "ran on a device"]
    )
    colours = page.locator("#lines tr").evaluate_all("rows => rows.map(row => getComputedStyle(row).backgroundColor)")
    assert len(set(colours[3:])) == 4
    page.go_back()
    expect(page.locator("#overview")).to_be_visible()


def test_the_timeline_shows_each_kind_and_leads_to_its_test(page, tmp_path):
    stretches = [("waiting", 0, 2), ("running", 2, 10), ("reference", 2, 4), ("holding", 5, 10), ("compiling", 6, 8)]
    spans = tuple(Span(*stretch, "gw0") for stretch in (*stretches, ("tuning", 8, 9)))
    test = Verdict(MARKUP, Outcome.PASSED, "its text", 8, ("0",), spans=spans, peak_memory=2**30)
    show(page, tmp_path, Results(0, (test, Verdict("other", Outcome.SKIPPED)), notes=(MARKUP,)))
    drawn = page.locator("canvas").evaluate(
        """canvas => {
            const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height), colours = new Set();
            for (let i = 0; i < data.length; i += 4) colours.add(`rgb(${data[i]}, ${data[i + 1]}, ${data[i + 2]})`);
            return [...document.querySelectorAll("#legend .swatch")]
                .filter(swatch => !colours.has(getComputedStyle(swatch).backgroundColor))
                .map(swatch => swatch.nextSibling.textContent);
        }"""
    )
    assert drawn == ["compiling ahead", "failure"]
    box = page.locator("canvas").bounding_box()
    page.locator("canvas").click(position={"x": box["width"] / 2, "y": box["height"] - 12})
    expect(page.locator("#tests pre")).to_have_text(["its text"])
    expect(page.locator("#notes li")).to_have_text([MARKUP])
    assert page.locator("img").count() == 0


def test_failures_are_grouped_and_the_timeline_begins_with_the_build(page, tmp_path):
    spans, long_name = (Span("running", 8, 10, "gw0"),), "test_" + "long_" * 60
    alike = [Verdict(f"{long_name}{n}", Outcome.FAILED, f"ValueError: {n} {MARKUP}", 2, spans=spans) for n in range(3)]
    tests = (Verdict("odd", Outcome.FAILED, "KeyError: x"), *alike)
    show(page, tmp_path, Results(1, tests, seconds=10, phases=(("building", 0, 5), ("collecting", 5, 8))))
    expect(page.locator("#causes li")).to_have_text([f"3 tests ValueError: 0 {MARKUP}", "1 test KeyError: x"])
    page.get_by_role("button", name="3 tests").click()
    expect(page.locator("#tests summary")).to_have_count(3)
    assert page.locator("#slowest li").first.evaluate("item => item.scrollWidth <= item.clientWidth")
    built = page.locator("canvas").evaluate("canvas => [...canvas.getContext('2d').getImageData(140, 28, 1, 1).data]")
    expect(page.locator("#legend .swatch").first).to_have_css("background-color", "rgb({}, {}, {})".format(*built))


def test_20000_tests_make_only_a_page_of_rows(page, tmp_path):
    def verdict(i):
        spans = tuple(Span(kind, i // 16, i // 16 + 0.9, f"gw{i}") for kind in ("running", "holding"))
        outcome, message = (Outcome.FAILED, f"wrong {i}\n" + "x" * 20_000) if i % 10 == 3 else (Outcome.PASSED, "")
        return Verdict(f"test_a.py::test_a[{i}]", outcome, message, 0.9, (str(i % 2),), spans=spans, peak_memory=i)

    show(page, tmp_path, Results(1, tuple(map(verdict, range(20_000)))))
    assert (tmp_path / "report.html").stat().st_size < 20 * 2**20
    expect(page.locator("#shown")).to_have_text("200 of 20000 shown")
    assert page.locator("*").count() < 2000
    assert page.locator("canvas").bounding_box()["height"] < 600
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#tests details")).to_have_count(1200)
    page.get_by_role("searchbox").fill("WRONG 19993")
    expect(page.locator("#tests summary")).to_contain_text(["test_a[19993]"])


def test_a_run_that_never_got_to_its_tests(page, tmp_path):
    show(page, tmp_path, Results(10, reason="the build failed"))
    expect(page.locator("#reason")).to_have_text("the build failed")
    expect(page.locator("#timeline")).to_be_hidden()
