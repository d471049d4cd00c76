"""Every native source in scope is measured or named, and no gate passes over one that is only named."""

import pytest

from harness import needs
from kernlane._config.settings import load_project
from kernlane._coverage.scope import coverage_scope
from samples import NATIVE

FUNCTION = "int {}() {{\n    return 1;\n}}"


def with_sources(*names, more=""):
    return {
        **NATIVE,
        "CMakeLists.txt": NATIVE["CMakeLists.txt"].replace("demo.cpp", " ".join(["demo.cpp", *names])) + more,
    }


def unmeasured(run):
    return run.results["coverage"]["unmeasured"]


def test_each_kind_of_file_is_accounted_for(project):
    project.write(with_sources("csrc/table.cpp", "other/demo.cpp", "linked/far.cpp", "csrc/alias.cpp"))
    project.write(
        {
            "csrc/table.cpp": '#include "declared.h"\n#include "part.cpp"\nint table[] = {1};\nImplicit implicit;',
            "csrc/declared.h": "#include <string>\nint part();\nstruct Implicit { std::string text; };",
            "csrc/part.cpp": FUNCTION.format("part"),
            "other/demo.cpp": FUNCTION.format("namesake"),
            "real/real.cpp": FUNCTION.format("real"),
            "../outside/far.cpp": FUNCTION.format("far"),
            "csrc/kernel.cu": "",
            "csrc/unused.h": "",
            "tests/helper.cpp": "",
        }
    )
    (project.root / "linked").symlink_to(project.root.parent / "outside")
    (project.root / "csrc/alias.cpp").symlink_to("../real/real.cpp")
    run = project.run("--coverage", "--fail-under", "1").expect(12, "can't pass over", "tool.kernlane.coverage.omit")
    assert unmeasured(run) == {
        "csrc/kernel.cu": "the build never compiled it",
        "csrc/unused.h": "no source of the build includes it",
    }
    never_run = {name for name, counts in run.lines.items() if counts == {1: 0, 2: 0}}
    assert never_run == {"csrc/part.cpp", "other/demo.cpp", "linked/far.cpp", "real/real.cpp"}
    project.configure("[tool.kernlane.coverage]\nomit = ['*.cu', '*/unused.h']")
    project.run("--coverage", "--fail-under", "1").expect(0)


@needs("clang++")
def test_a_path_that_stays_remapped(project):
    project.write(
        with_sources(
            more="target_compile_options(demo PRIVATE -ffile-prefix-map=${CMAKE_SOURCE_DIR}/csrc/demo=/gone/demo)"
        )
    )
    project.env["CXX"] = "clang++"
    run = project.run("--coverage").expect(0)
    assert ("csrc/demo.cpp" in run.lines) != ("another path" in unmeasured(run).get("csrc/demo.cpp", ""))


def test_with_no_build_native_code_is_not_quietly_left_out(project):
    project.write({"csrc/a.cpp": "", "lib.py": "x = 1", "test_a.py": "import lib\ndef test_a(): pass"})
    project.run("--coverage").expect(0, "csrc/a.cpp: the run has no instrumented build")
    project.run("--coverage", "--fail-under", "90").expect(12)


def test_counts_of_an_older_source_and_counts_that_cannot_be_true(project):
    project.write(NATIVE)
    project.kernlane("build", "--coverage").expect(0)
    scribbling = """
        extern "C" long counters[] asm("__gcov0.answer");
        extern "C" int answer() {
            counters[0] = -5;
            return 42;
        }
    """
    project.write({"csrc/demo.cpp": scribbling})
    assert "not as it was compiled" in unmeasured(project.run("--coverage", "--no-build").expect(0))["csrc/demo.cpp"]
    assert "can't be true" in unmeasured(project.run("--coverage").expect(0))["csrc/demo.cpp"]


def test_a_merge_has_a_gap_only_where_every_lane_has(project):
    project.write(
        with_sources("$ENV{MORE}"), **{"tests/test_more": "import demo\ndef test_more(): demo.native.answer()"}
    )
    project.write({"csrc/more.cpp": FUNCTION.format("more")})
    project.commit()
    for index in (1, 2):
        project.run("--coverage", "--fail-under", "1", "--shard", f"{index}/2", "--out", f"out{index}").expect(0)
    project.kernlane("merge", "out1", "out2", "--out", "out").expect(12, "csrc/more.cpp: the build never compiled it")
    project.run("--coverage", "--out", "out1").expect(0)
    project.env |= {"MORE": "csrc/more.cpp", "KERNLANE_VARIANT": "more"}
    project.run("--coverage", "--out", "out2").expect(0, "build/coverage-more/")
    merged = project.kernlane("merge", "out1", "out2", "--out", "out", "--fail-under", "1").expect(0)
    assert merged.results["coverage"]["gaps"] == []


OTHERS = ["doc/conf.py", "scripts/plot.py", "benchmarks/__init__.py", "benchmarks/b.cpp", "tests/cpp/t.cpp", "setup.py"]


@pytest.mark.parametrize(
    ("measured", "left_out"),
    [
        (
            ["pkg/__init__.py", "pkg/tools/a.py", "lib/a.cpp"],
            ["bench.py", "tools/a.py", "examples/a.cu", "pkg/tests/util.py"],
        ),
        (["src/pkg/__init__.py", "src/module.py", "src/a.cpp"], ["examples/demo/__init__.py"]),
        (["space/pkg/__init__.py", "space/a.py"], ["misc/a.py"]),
        (["lib.py", "kernels/a.py", "examples/a.py"], []),
    ],
    ids=["flat", "src", "namespace", "no package"],
)
def test_what_is_measured_by_default(inline, measured, left_out):
    inline.write(dict.fromkeys([*measured, *left_out, *OTHERS], ""))
    (inline.root / "signal_box.py").unlink()
    scope = coverage_scope(load_project(inline.root), (), ())
    assert {*scope.python_files(), *scope.native_files.values()} == set(measured)
