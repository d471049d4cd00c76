"""One report for both languages."""

import xml.etree.ElementTree as ET

from harness import every_runner, needs, read_lcov
from samples import NATIVE, bodies, numbered_functions


def call_numbers(project, *numbers, name="test_demo"):
    calls = "".join(f"    assert demo.native.f{i}() == demo.numbers.f{i}()\n" for i in numbers)
    project.write({f"tests/{name}.py": f"import demo.numbers\ndef {name}():\n{calls}"})


@every_runner
def test_both_languages_in_every_format(project, runner):
    project.write({**numbered_functions(4), "src/demo/unused.py": "x = 1\ny = 2  # pragma: no cover"})
    call_numbers(project, 0, 1)
    call_numbers(project, 1, name="test_more")
    run = project.run("--coverage", *runner).expect(0, "coverage: Python", "coverage: C++    50.0% (4 of 8 lines)")
    assert bodies(run.covered) == [{0, 1}, {0, 1}]
    assert run.lines["csrc/demo.cpp"][4] == 2
    assert run.lines["src/demo/unused.py"] == {1: 0}
    assert not any(name.startswith("tests/") for name in run.lines)
    assert run.results["coverage"]["gaps"] == []
    cobertura = ET.parse(run.out / "coverage/cobertura.xml")
    assert {entry.get("filename") for entry in cobertura.iter("class")} == set(run.lines)
    for report in ("lcov.info", "cobertura.xml", "index.html"):
        text = (run.out / "coverage" / report).read_text()
        assert "numbers.py" in text
        assert "demo.cpp" in text
        assert str(project.root) not in text


def test_a_gpu_runs_own_helpers_leave_no_gap(gpu_project):
    gpu_project.write(lib="x = 1", test_a="import lib\ndef test_a(): pass")
    (gpu_project.root / "gpu.py").unlink()
    assert gpu_project.run("--coverage").expect(0).results["coverage"]["gaps"] == []


def test_an_item_whose_path_is_a_data_file(project):
    project.write(
        conftest="""
        def pytest_itemcollected(item): item.path = item.path.with_name("case.data")
        """,
        lib="x = 1",
        test_a="import lib\ndef test_a(): pass",
    )
    project.commit()
    project.run("--coverage", "--collect", "each").expect(0, "1 passed")


def test_a_clone_that_lacks_a_files_old_content(project):
    project.write(test_a="def test_a(): pass")
    project.commit()
    blob = project.git("rev-parse", "HEAD:test_a.py")
    (project.root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    project.write(test_a="def test_edited(): pass")
    assert project.run().expect(0).results["origin"]["dirty"] == "unknown"


def test_only_this_runs_data_counts(project):
    project.write(numbered_functions(2))
    call_numbers(project, 0)
    project.run("--coverage").expect(0)
    call_numbers(project, 1)
    assert bodies(project.run("--coverage").expect(0).covered) == [{1}, {1}]


def test_a_source_that_left_the_build_leaves_the_report(project):
    cmake = NATIVE["CMakeLists.txt"]
    project.write({**NATIVE, "csrc/old.cpp": "int old() { return 1; }"})
    project.write({"CMakeLists.txt": cmake.replace("demo.cpp", "demo.cpp csrc/old.cpp")})
    assert project.run("--coverage").expect(0).lines["csrc/old.cpp"] == {1: 0}
    project.write({"CMakeLists.txt": cmake})
    assert "csrc/old.cpp" not in project.run("--coverage").expect(0).lines


def test_jit_caches_start_empty_unless_kept(project):
    project.env |= {"TRITON_CACHE_DIR": "warm", "MY_CACHE": "warm"}
    project.write(
        {"pyproject.toml": "[tool.kernlane.coverage]\njit_caches = ['MY_CACHE']"},
        test_a="""
        from signal_box import *
        def test_it(): log(os.environ["TRITON_CACHE_DIR"]); log(os.environ["MY_CACHE"])
        """,
    )
    project.run("--coverage").expect(0)
    project.run("--coverage").expect(0)
    assert len(set(project.log) - {"warm"}) == 4
    project.write({"pyproject.toml": "[tool.kernlane.coverage]\nkeep_jit_caches = true"})
    project.run("--coverage").expect(0)
    assert project.log[4:] == ["warm", "warm"]


def test_sources_omit_and_the_projects_own_exclusions(project):
    project.write(
        {
            "pyproject.toml": """
            [tool.kernlane.coverage]
            sources = ["a", "b"]
            omit = ["*/generated.py"]
            [tool.coverage.report]
            exclude_also = ["debugging"]
            """,
            "a/util.py": "x = 1\nif x == 2: debugging()",
            "b/util.py": "y = 1",
            "b/generated.py": "z = 1",
            "c/util.py": "z = 1",
        },
        test_a="import a.util, c.util\ndef test_it(): pass",
    )
    assert project.run("--coverage").expect(0).lines == {"a/util.py": {1: 1}, "b/util.py": {1: 0}}


def test_what_is_installed_inside_the_project_is_not_measured(project):
    folders = ["src/env/site-packages", "src/usr/dist-packages", "src/our-packages"]
    project.configure(f"[tool.pytest.ini_options]\npythonpath = {folders}")
    project.write({f"{folder}/{name}.py": "x = 1" for folder, name in zip(folders, "abc", strict=True)})
    project.write(test_it="import a, b, c\ndef test_it(): pass")
    assert project.run("--coverage", "--coverage-sources", "src").expect(0).lines == {"src/our-packages/c.py": {1: 1}}


def test_the_gate(project):
    project.write({"src/half.py": "def f():\n    return 1"}, test_a="import half\ndef test_it(): pass")
    flags = ("--coverage", "--coverage-sources", "src", "--fail-under")
    project.run(*flags, "50").expect(0)
    assert project.run(*flags, "50.1").expect(12, "50.0% (1 of 2 lines), under the gate of 50.1%").lines
    project.write(test_b="def test_it(): assert False")
    project.run(*flags, "51").expect(1, "under the gate")


def test_an_empty_or_failed_merge_is_an_error(project):
    project.write(test_a="def test_it(): pass")
    assert project.run("--coverage").expect(3, "the coverage is empty").outcomes == {"test_it": "passed"}
    project.write(NATIVE)
    project.env["GCOV"] = "false"
    run = project.run("--coverage")
    assert run.code == 3
    assert "merging coverage failed" in run.output


@needs("nvcc")
def test_nvcc_host_code(project):
    project.write(NATIVE)
    project.write(
        {
            "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.18)
            set(CMAKE_CUDA_ARCHITECTURES 80)
            project(demo CXX CUDA)
            add_library(demo SHARED csrc/demo.cu)
            install(TARGETS demo DESTINATION demo)
            """,
            "csrc/demo.cu": """
            __global__ void kernel(int *out) {
                *out = 1;
            }
            extern "C" void launch() {
                kernel<<<1, 1>>>(nullptr);  // missed
            }
            extern "C" int answer() {
                return 42;  // hit
            }
            """,
            "csrc/demo.cpp": "",
        }
    )
    run = project.run("--coverage").expect(0)
    assert project.marked_lines("hit") <= run.covered
    assert run.lines["csrc/demo.cu"][6] == 0


def test_merging_the_outputs_of_several_runs(project):
    project.write(numbered_functions(3))
    call_numbers(project, 0)
    call_numbers(project, 1, name="test_more")
    project.run("tests/test_demo.py", "--coverage", "--out", "a").expect(0)
    project.run("tests/test_more.py", "--coverage", "--out", "b").expect(0)
    project.kernlane("clean").expect(0, "removed build")
    merged = project.kernlane("merge", "a", "b", "--out", "both").expect(0, "coverage: C++    66.6%")
    assert merged.outcomes == {"test_demo": "passed", "test_more": "passed"}
    assert bodies(merged.covered) == [{0, 1}, {0, 1}]
    project.kernlane("merge", "a", "b", "--out", "both", "--fail-under", "99").expect(12)
    project.kernlane("merge", "a", "b", "--out", "a").expect(4, "also an input")
    assert read_lcov(project.root / "a/coverage/lcov.info")
    (project.root / "b/coverage/lcov.info").write_text("SF:csrc/demo.cpp\nDA:1")
    project.kernlane("merge", "a", "b", "--out", "both").expect(3, "b/coverage/lcov.info", "cut short")


def test_a_merge_keeps_a_tests_worst_verdict(project):
    for name, body in {"a": "pass", "b": "assert False"}.items():
        project.write(test_a=f"def test_it(): {body}")
        project.run("--out", name)
    for order in ("ab", "ba"):
        assert project.kernlane("merge", *order, "--out", "both").expect(1).outcomes == {"test_it": "failed"}
        project.kernlane("merge", *order, "--out", "both", "--coverage").expect(4, "has coverage")


def test_a_library_linked_into_the_source_tree_follows_the_flavour(project):
    rule = "set_target_properties(demo PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/src/demo)"
    project.write(
        {**NATIVE, "CMakeLists.txt": NATIVE["CMakeLists.txt"].replace("install(TARGETS demo DESTINATION demo)", rule)}
    )
    project.kernlane("build", "--coverage").expect(0)
    project.kernlane("build").expect(0)
    assert project.marked_lines("hit") <= project.run("--coverage").expect(0).covered


def test_a_coverage_run_inside_another_measures_its_own_project(project):
    project.write(
        {"inner/pyproject.toml": "", "inner/lib.py": "x = 1", "inner/test_in.py": "import lib\ndef test_in(): pass"},
        test_a="""
        import signal_box, subprocess, sys
        def test_it(): subprocess.run([sys.executable, "-m", "kernlane", "run", "--coverage"], cwd="inner", check=True)
        """,
    )
    project.run("test_a.py", "--coverage", "--coverage-sources", "signal_box.py").expect(0)
