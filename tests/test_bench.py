"""``kernlane bench`` on real repositories. The samples' clock is made up, so that no test depends on real time."""

import signal
import xml.etree.ElementTree as ET

import pytest
from markdown_it import MarkdownIt

from comparisons import OUT, bench, findings, report
from harness import is_alive
from samples import NATIVE, TIMED


@pytest.fixture(autouse=True)
def _project(project):
    project.write(TIMED)


EVERY_KIND = """
    import os, time, pytest, clock
    NOW = {now}

    @pytest.mark.parametrize("cost", [0.011 if NOW else 0.01], ids=["a|b <i>`"])
    def test_slower(time_kernel, cost): time_kernel(clock.spend, cost)

    def test_two(time_kernel):
        time_kernel(clock.spend, 0.0103 if NOW else 0.01, name="same")
        time_kernel(clock.spend, 0.005 if NOW else 0.01, name="faster")

    @pytest.mark.manual
    @pytest.mark.benchmark(timer=clock.now, warmup=False)
    def test_theirs(benchmark): benchmark.pedantic(clock.spend, [0.02 if NOW else 0.01], rounds=3)

    def test_wrong(time_kernel):
        time_kernel(clock.spend, 0.01)
        assert not NOW

    def test_crashes(time_kernel): os.abort() if NOW else time_kernel(clock.spend, 0.01)

    @pytest.mark.timeout(0.5 if NOW else 0)
    def test_hangs(time_kernel): time.sleep(999) if NOW else time_kernel(clock.spend, 0.01)

    def test_mended(time_kernel): time_kernel(clock.spend, 0.01 / NOW)

    @pytest.mark.skipif(NOW, reason="switched off")
    def test_off(time_kernel): time_kernel(clock.spend, 0.01)

    @pytest.mark.skip
    def test_never(time_kernel): pass

    def test_{name}(time_kernel): time_kernel(clock.spend, 0.01)

    def test_no_benchmark(): assert False
"""


def test_every_finding_worst_first(project):
    project.write(test_speed=EVERY_KIND.format(now=False, name="old"), test_other="import missing")
    project.write(test_file="import clock\ndef test_in_a_file(time_kernel): time_kernel(clock.spend, 0.01)")
    project.configure('[tool.pytest.ini_options]\naddopts = "-p pytest_benchmark.plugin --benchmark-skip"')
    project.commit()
    project.write(test_speed=EVERY_KIND.format(now=True, name="new"), test_file="import os; os.abort()")
    before = project.git("status", "--porcelain"), (project.root / ".git/index").read_bytes()
    bench(project).expect(12, "8 benchmarks missed the speed gate", "note: test_other.py of the base")
    assert list(findings(project).items()) == [
        *((name, "broke") for name in ("test_wrong", "test_crashes", "test_hangs", "test_in_a_file")),
        ("test_off", "vanished"),
        ("test_old", "vanished"),
        ("test_theirs", "slower"),
        ("test_slower[a|b <i>`]", "slower"),
        ("test_mended", "no base"),
        ("test_two same", "same"),
        ("test_two faster", "faster"),
        ("test_new", "new"),
        ("test_never", "skipped"),
    ]
    assert (project.root / ".git/index").read_bytes() == before[1]
    assert project.git("status", "--porcelain").replace("?? __pycache__/\n", "") == before[0].replace(
        "?? __pycache__/\n", ""
    )
    page = MarkdownIt().enable("table").render((project.root / OUT / "bench.md").read_text())
    assert "<code>test_speed.py::test_slower[a|b &lt;i&gt;`]</code></td>\n<td" in page
    assert all(text in page for text in ("0.909 (0.909 to 0.909)", "SIGABRT", "took over 0.5 s"))
    chart = ET.parse(project.root / OUT / "bench.svg")
    assert len(chart.findall(".//{*}circle")) == 4


LOGGED = """
    import os, clock, pytest, lib
    from pathlib import Path

    @pytest.mark.parametrize("name", "ab")
    def test_kernel(time_kernel, name):
        with open(os.environ["LOG"], "a") as log:
            print(lib.SIDE + name, os.getpid(), os.environ["TRITON_CACHE_DIR"].replace(" ", ""), file=log)
        turns = Path(os.environ["LOG"]).read_text().count(lib.SIDE + name + " ")
        time_kernel(clock.spend, 0.01 * (2 if lib.SIDE + name == "Cb" and turns % 2 else 1))
"""


@pytest.mark.parametrize(
    ("devices", "turns"),
    [("cpu", "Ba Ca Bb Cb Ca Ba Cb Bb"), ("solo", "Ba Bb Ca Cb Ca Cb Ba Bb")],
)
def test_the_sides_take_turns_in_fresh_processes_until_it_is_clear_or_too_noisy(project, devices, turns):
    project.env["LOG"] = str(project.root / "signals/log")
    project.write({"src/lib/__init__.py": "SIDE = 'B'"}, test_speed=LOGGED)
    project.configure('[tool.kernlane.devices.solo]\nids = [0]\nmemory = "1GiB"\nenv = "SOLO"\none_process = true')
    project.commit()
    project.write({"src/lib/__init__.py": "SIDE = 'C' "})
    bench(project, "--max-rounds", 6, "--devices", devices).expect(0, "1 too noisy, 1 same")
    names, pids, caches = zip(*map(str.split, project.log), strict=True)
    assert (" ".join(names[:8]), names[20:]) == (turns, ("Cb", "Bb"))
    assert (len(set(pids)), len(set(caches))) == (12, 2)


def test_both_revisions_are_built_with_their_submodules_from_a_subfolder(project):
    inner = project.root / "third"
    project.write({"third/cost.h": "#define COST 10\n"})
    for step in (("init", "-q"), ("add", "."), ("commit", "-qm", "Cost")):
        project.git("-C", inner, *step)
    source = '#include "../third/cost.h"\nextern "C" int answer() { return COST; }\n'
    test = "import clock, demo\ndef test_a(time_kernel): time_kernel(clock.spend, demo.native.answer() / 1000)\n"
    project.write({**NATIVE, "csrc/demo.cpp": source, "tests/test_demo.py": test})
    project.git("init", "-q", "-b", "main", "..")
    project.git("-c", "advice.addEmbeddedRepo=false", "add", ".")
    project.git("commit", "-qm", "Base")
    project.write({"third/cost.h": "#define COST 20\n", "tests/test_demo.py": test + test.replace("test_a", "test_b")})
    project.start_module("kernlane", "bench", "--base", "main", "tests/test_demo.py::test_a").finish().expect(12)
    [only] = report(project)["benchmarks"]
    assert (only["id"], only["speed_up"]["estimate"]) == ("tests/test_demo.py::test_a", pytest.approx(0.5))


def test_an_installed_working_tree_cannot_stand_in_for_the_base(project):
    project.commit()
    project.write({"src/lib/__init__.py": "COST = 0.002 ", "elsewhere/extra.py": ""})
    editable = "import os, sys\nsys.path[:0] = [os.environ['TREE'] + '/src', os.environ['TREE'] + '/elsewhere']\n"
    project.write({"../site/sitecustomize.py": editable})
    project.env |= {"TREE": str(project.root), "PYTHONPATH": str(project.root.parent / "site")}
    project.write(tasks="from kernlane.tasks import namespace")
    project.start_module("invoke", "bench", "--base", "HEAD", "--threshold", "50").finish().expect(12, "0.500")
    project.write(conftest="import os, clock, extra\nos.environ['TRITON_INTERPRET'] = '1'")
    project.commit()
    bench(project).expect(10, "elsewhere/extra.py from the working tree")


def test_it_holds_the_device_alone_and_can_be_cancelled(project):
    test = """
        import os, pathlib, time
        def test_broken(time_kernel): assert False
        def test_a(time_kernel):
            pathlib.Path(os.environ["PID"]).write_text(str(os.getpid()))
            time.sleep(999)
    """
    project.env["PID"] = str(project.root / "signals/pid")
    project.write(test_speed=test)
    project.commit()
    started = project.start("bench", "--base", "HEAD")
    worker = project.wait_for("pid")
    project.kernlane("status").expect(0, "kernlane bench", "sole use")
    started.process.send_signal(signal.SIGINT)
    started.finish().expect(2, "cancelled by SIGINT")
    assert (report(project)["exit_code"], is_alive(worker)) == (2, False)
    assert findings(project) == {"test_broken": "broke"}
    assert "kernlane bench" not in project.kernlane("status").output


def test_bad_input_and_nothing_to_compare(project):
    bench(project).expect(4, "--base needs a git repository")
    project.write(test_speed="import missing\ndef test_a(time_kernel): pass")
    project.commit()
    project.kernlane("bench").expect(4, "required: --base")
    project.kernlane("bench", "--base=--all").expect(4, "'--all' is not a commit")
    bench(project, "--max-rounds", 2).expect(4, "from 5 to 1000")
    bench(project, "--count", 2).expect(11, "needs sole use of 2 devices")
    bench(project, "--", "--nonsense").expect(4, "unrecognized arguments")
    project.write({**TIMED, "test_plain.py": "def test_a(): pass"})
    bench(project, "test_plain.py").expect(5, "no benchmark was found")
    bench(project, "test_plain.py::test_typo").expect(4, "not found", "test_typo")
    bench(project).expect(5, "none could be compared")


TUNED = """
    import os, clock, lib
    from pathlib import Path

    def test_tuned(time_kernel):
        choice, tunings = Path(os.environ["TRITON_CACHE_DIR"], "choice"), Path(os.environ["TUNINGS"])
        if not choice.exists():
            choice.parent.mkdir(parents=True)
            choice.write_text("2" if tunings.read_text() == "." else "1")  # The second tuning alone is unlucky.
            tunings.write_text(tunings.read_text() + ".")
        time_kernel(clock.spend, lib.COST * int(choice.read_text()))
"""


@pytest.mark.parametrize(("cost", "finding", "tunings"), [(0.001, "too noisy", 4), (0.0015, "slower", 6)])
def test_a_difference_must_survive_tuning_afresh(project, cost, finding, tunings):
    project.write(test_speed=TUNED)
    project.commit()
    project.write({"src/lib/__init__.py": f"COST = {cost}", "signals/tunings": ""})
    project.env["TUNINGS"] = str(project.root / "signals" / "tunings")
    run = bench(project).expect(12 if finding == "slower" else 0)
    assert (findings(project), len(project.told("tunings"))) == ({"test_tuned": finding}, tunings)
    assert ("went away" in run.output) == (finding == "too noisy")
