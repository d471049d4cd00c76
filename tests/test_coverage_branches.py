"""``--branch``, and the settings files of coverage.py."""

import xml.etree.ElementTree as ET

import pytest

from harness import needs
from kernlane._coverage import python
from kernlane._coverage.gaps import Gaps
from kernlane._coverage.scope import Scope
from samples import NATIVE

SOURCES = {
    **NATIVE,
    "csrc/demo.cpp": """
        #include <string>
        extern "C" int pick(int n) {
            std::string text = std::to_string(n) + "if";
            if (text.size() > 3)  // both
                return 2;
            if (std::stoi(text) == 7)  // one
                return 7;
            return n < 0 ? 1 : 0;  // GCOVR_EXCL_BR_LINE
        }
    """,
    "src/demo/pick.py": """
        def pick(n):
            if n > 9:  # both
                return 2
            if n == 7:  # one
                return 7
            return 0
    """,
    "tests/test_demo.py": """
        import demo.pick, pytest
        @pytest.mark.parametrize("n", [1, 10])
        def test_pick(n): assert demo.native.pick(n) == demo.pick.pick(n)
    """,
}


def branches_of(run):
    """For each line that has any: how many were taken, and how many there are."""
    taken = {}
    for record in (run.out / "coverage/lcov.info").read_text().split("SF:")[1:]:
        name, *lines = record.splitlines()
        for line, _, _, count in (line[5:].split(",") for line in lines if line.startswith("BRDA:")):
            taken.setdefault((name, int(line)), []).append(count not in ("0", "-"))
    return {place: (sum(each), len(each)) for place, each in taken.items()}


def expected_branches(project):
    return dict.fromkeys(project.marked_lines("both"), (2, 2)) | dict.fromkeys(project.marked_lines("one"), (1, 2))


def test_through_shards_and_a_merge_with_no_branch_for_an_exception(project):
    project.write(SOURCES)
    project.commit()
    for index in (1, 2):
        shard = project.run("--coverage", "--branch", "--shard", f"{index}/2", "--out", f"out{index}").expect(0)
        assert {branches_of(shard)[place] for place in project.marked_lines("both")} == {(1, 2)}
    merged = project.kernlane("merge", "out1", "out2", "--out", "out")
    merged.expect(0, "Python branches 75.0% (3 of 4 branches)", "C++ branches 75.0% (3 of 4 branches)")
    assert branches_of(merged) == expected_branches(project)
    cobertura = ET.parse(merged.out / "coverage/cobertura.xml").getroot()
    assert (cobertura.get("branches-covered"), cobertura.get("branches-valid")) == ("6", "8")
    assert "branches" in (merged.out / "summary.md").read_text()
    assert branches_of(plain := project.run("--coverage").expect(0)) == {}
    assert plain.covered == merged.covered


@needs("clang++")
def test_with_clang(project):
    project.write(SOURCES)
    project.env |= {"CC": "clang", "CXX": "clang++"}
    branches = branches_of(project.run("--coverage", "--branch").expect(0))
    assert branches.keys() == expected_branches(project).keys()
    assert all(branches[place][0] < branches[place][1] for place in project.marked_lines("one"))


def test_a_crash_keeps_the_branches_of_earlier_tests(project):
    project.write(
        lib=SOURCES["src/demo/pick.py"],
        test_a="import lib, os\ndef test_a(): lib.pick(1), lib.pick(10)\ndef test_b(): os.abort()",
    )
    run = project.run("--coverage", "--branch", "--coverage-sources", "lib.py", "--workers", "1").expect(1)
    assert branches_of(run) == expected_branches(project)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".coveragerc", "[report]\nexclude_also = debugging"),
        (".coveragerc.toml", "[tool.coverage.report]\nexclude_also = ['debugging']"),
        (".coveragerc.toml", "[report]\nexclude_also = ['debugging']"),
        ("setup.cfg", "[coverage:report]\nexclude_also = debugging"),
        ("tox.ini", "[coverage:report]\nexclude_also = debugging"),
        ("pyproject.toml", "[tool.coverage.report]\nexclude_also = ['debugging']"),
    ],
)
def test_each_settings_file_of_coverage_py(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "lib.py").write_text("x = 1\ndebugging()")
    files = python.PythonCoverage(Scope(tmp_path, (tmp_path,), ())).gather(tmp_path, {}, Gaps(), branch=False)
    assert files["lib.py"].lines == {1: 0}
