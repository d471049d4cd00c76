"""``--patch`` and its gate."""

import pytest

from kernlane._coverage.lines import FileCoverage, mark_kernels
from kernlane._coverage.patch import Patch, read_patch
from kernlane._model.kernels import Kernel, State
from samples import NATIVE

BEFORE = {
    **NATIVE,
    "src/demo/ops.py": "def old():\n    return 1\n",
    "tests/test_ops.py": "import demo.ops\ndef test_ops(): pass",
}
AFTER = {
    "csrc/demo.cpp": """
        extern "C" int answer() {
            int answer = 42;
            if (answer < 0)
                return 0;  // missed
            return answer;
        }
    """,
    "src/demo/ops.py": """
        def old():
            return 1
        def new():
            return 2  # missed
    """,
    "src/demo/kernels.py": """
        import triton  # missed
        @triton.jit  # missed
        def kernel(x):  # missed
            x += 1  # missed
    """,
}


def missed_by(run):
    return {(each["file"], each["line"]) for each in run.results["coverage"]["patch"]["missed"]}


@pytest.fixture
def branch(project):
    project.write(BEFORE)
    project.commit()
    project.git("switch", "-qc", "work")
    return project


def test_the_changed_lines_of_every_language_in_every_report(branch):
    branch.write({"csrc/demo.cpp": AFTER["csrc/demo.cpp"]})
    branch.commit()
    branch.write(AFTER)
    branch.env["GITHUB_ACTIONS"] = "true"
    listed = [
        "csrc/demo.cpp:5 (C++)",
        "src/demo/ops.py:5 (Python)",
        "src/demo/kernels.py:5 (kernel, never reached)",
    ]
    run = branch.run("--coverage", "--patch", "main", "--fail-under-patch", "40")
    run.expect(0, *listed, "40.0% (4 of 10 lines changed since main)", "::warning file=src/demo/ops.py,line=5,")
    assert missed_by(run) == branch.marked_lines("missed")
    assert all(line in (run.out / "summary.md").read_text() for line in listed)
    branch.run("--coverage", "--patch", "main", "--fail-under-patch", "41").expect(12, "under the gate of 41%")


def test_shards_leave_it_to_the_merge(branch):
    branch.write(AFTER)
    branch.commit()
    for index in (1, 2):
        flags = ("--shard", f"{index}/2", "--out", f"out{index}")
        branch.run("--coverage", "--patch", "main", "--fail-under-patch", "41", *flags).expect(0, "merge` applies it")
    merged = branch.kernlane("merge", "out1", "out2", "--out", "out").expect(12, "under the gate of 41%")
    assert missed_by(merged) == branch.marked_lines("missed")


def test_with_changed_and_on_a_merge_of_runs_that_had_no_patch(project):
    project.write(lib="x = 1\n", other="y = 1", test_a="import lib\ndef test_a(): lib.x")
    project.write(test_b="import other\ndef test_b(): pass")
    project.commit()
    project.run("--coverage").expect(0)
    flags = ("--coverage", "--changed", "main", "--patch", "main", "--fail-under-patch", "100")
    project.run(*flags).expect(0, "no measured line has changed since main")
    project.write(lib="x = 2\ndef f():\n    return 2\n")
    run = project.run(*flags).expect(12, "lib.py:3")
    assert list(run.tests) == ["test_a"]

    project.run("--coverage", "--out", "out1").expect(0)
    merge = ("merge", "out1", "--out", "out")
    project.kernlane(*merge, "--fail-under-patch", "50").expect(4, "Add --patch REF")
    assert missed_by(project.kernlane(*merge, "--patch", "main", "--fail-under-patch", "50").expect(0)) == {
        ("lib.py", 3)
    }


def test_bad_flags_are_refused_before_any_test(inline):
    inline.run("--patch", "main").expect(4, "Add --coverage")
    inline.run("--coverage", "--fail-under-patch", "80").expect(4, "Add --patch REF")
    inline.run("--coverage", "--patch", "main").expect(4, "git can't compare with 'main'")
    inline.commit()
    inline.run("--coverage", "--patch", "mian").expect(4, "git can't compare with 'mian'")


def test_the_diff_is_read_whatever_gits_settings_and_the_files_names(inline):
    odd, moved = 'caf\xe9 "x".py', "".join(f"x{i} = {i}\n" for i in range(9))
    inline.write({odd: "a = 1\nb = 2\nc = 3\n", "old.py": moved, "only shrinks.py": "a = 1\nb = 2\n"})
    inline.commit()
    for setting in ("diff.noprefix=true", "color.ui=always", "diff.interHunkContext=9", "diff.renames=false"):
        inline.git("config", *setting.split("="))
    inline.git("mv", "old.py", "new.py")
    inline.write({odd: "++ b/a.py\nb = 2\nc = 4\n", "new.py": f"{moved}y = 1\n", "only shrinks.py": "a = 1\n"})
    assert read_patch(inline.root, "main").lines == {odd: {1, 3}, "new.py": {10}}


def test_an_edit_inside_a_statement_counts_at_its_first_line(tmp_path):
    (tmp_path / "a.py").write_text("if f(\n    1,\n):\n    g(\n        2,\n    )\n    h()\n")
    files = {"a.py": FileCoverage({1: 0, 4: 0, 7: 0})}
    missed = [[each.line for each in Patch("", {"a.py": {n}}).coverage(files, (), tmp_path).missed] for n in (2, 5)]
    assert missed == [[1], [4]]


def test_an_uncertain_line_is_neither_and_an_unmeasured_file_fails_the_gate(tmp_path):
    files = {"a.cu": FileCoverage({1: 0, 2: 0})}
    mark_kernels(files, [Kernel("a", "a.cu", 1, {1: State.RAN, 2: State.UNCERTAIN})])
    patch = Patch("main", {"a.cu": {1, 2}, "b.cu": {1}})
    covered = patch.coverage(files, (), tmp_path)
    assert (covered.totals.covered, covered.totals.total, covered.uncertain_lines) == (1, 1, 1)
    assert not covered.misses(100)
    assert patch.coverage(files, ["b.cu"], tmp_path).misses(1)
