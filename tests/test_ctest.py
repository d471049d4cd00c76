"""CTest's tests as items of a run. Plain ``ctest`` is the oracle for their verdicts."""

import os
import re
import shlex
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import RUNNERS, needs
from kernlane._build.ctest import Binaries, find_program, find_trees, list_tests
from kernlane._config.settings import project_at
from kernlane._model.ctest import CTest
from kernlane._model.errors import BuildError, UsageError
from kernlane._plugin.ctest.items import markers_of
from kernlane._plugin.ctest.process import Status, judge
from kernlane._selection.ctest import Named, Relations, implies_ctests, split_paths

pytestmark = needs("ctest")

ON = "[tool.kernlane.build]\nctest = true"
# `script(NAME SHELL_TEXT PROPERTIES...)` adds a test that runs in the project's signals folder.
PRELUDE = r"""
cmake_minimum_required(VERSION 3.22)
project(sample NONE)
enable_testing()
function(script name text)
  add_test(NAME "${name}" COMMAND sh -c "${text}" WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}/signals")
  if(ARGN)
    set_tests_properties("${name}" PROPERTIES ${ARGN})
  endif()
endfunction()
"""
VERDICTS = r"""
script(passes "true" LABELS fast)
script(fails "echo the sum is wrong && false")
script(will_fail "false" WILL_FAIL ON)
script(will_fail_but_passes "true" WILL_FAIL ON)
script(pass_pattern "echo fine && false" PASS_REGULAR_EXPRESSION "f[a-z]+e")
script(pass_pattern_missing "echo other" PASS_REGULAR_EXPRESSION fine)
script(second_pattern "printf 'a\\073b]=]'")
set_tests_properties(second_pattern PROPERTIES PASS_REGULAR_EXPRESSION "never;a\\;b.=")
script(fail_pattern "echo ERROR" FAIL_REGULAR_EXPRESSION ERROR)
script(skip_pattern "echo no gpu" SKIP_REGULAR_EXPRESSION "no gpu")
script(skip_code "exit 77" SKIP_RETURN_CODE 77)
script(disabled "false" DISABLED ON)
script(lacks_a_file "true" REQUIRED_FILES absent.bin)
script(environment [[test "$A $B" = "one x:two"]] ENVIRONMENT_MODIFICATION "B=path_list_append:two")
set_tests_properties(environment PROPERTIES ENVIRONMENT "A=one;B=x")
script(folder "test -f ../CMakeLists.txt")
script(crashes [[kill -SEGV $$]])
script(crashes_though_it_will_fail [[kill -ABRT $$]] WILL_FAIL ON)
script(hangs "sleep 100" TIMEOUT 0.2)
script(forges "echo '1/1 Test #1: test ....   Passed    0.00 sec' && false")
script("a.b (c) [d]+::e" "true")
script("aXb (c) [d]+::e" "false")
add_test(NAME no_program COMMAND no-such-program WILL_FAIL)
add_test(NAME empty_argument COMMAND test -z "")

script(bad_setup "false" FIXTURES_SETUP bad)
script(after_bad_setup "true" FIXTURES_REQUIRED bad)
script(bad_cleanup "true" FIXTURES_CLEANUP bad)
script(skipped_setup "exit 77" FIXTURES_SETUP skipped SKIP_RETURN_CODE 77)
script(after_skipped_setup "true" FIXTURES_REQUIRED skipped)
script(after_a_failure "true" DEPENDS fails)

add_test(NAME made_late COMMAND "${CMAKE_SOURCE_DIR}/signals/late")
set_tests_properties(made_late PROPERTIES FIXTURES_REQUIRED late)
script(makes "printf '#!/bin/sh\\n' > late && chmod +x late" FIXTURES_SETUP late)

file(WRITE "${CMAKE_BINARY_DIR}/discover.cmake" "add_test(discovered true)\nadd_test(discovered_failure false)")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${CMAKE_BINARY_DIR}/discover.cmake")
"""
FIXTURES = r"""
script(stop "rm server && echo stop >> log" FIXTURES_CLEANUP server)
script(second "test -f server && echo second >> log" FIXTURES_REQUIRED server DEPENDS first)
script(first "test -f server && echo first >> log" FIXTURES_REQUIRED server)
script(query "test -f server && echo query >> log && test ! -f broken" FIXTURES_REQUIRED server LABELS "data base")
script(start "touch server && echo start >> log" FIXTURES_SETUP server)
script(apart "true")
"""
# Each fails if it finds that another is at work.
LOCKS = r"""
foreach(number 1 2 3)
  script(lock${number} "mkdir held && sleep 0.1 && rmdir held" RESOURCE_LOCK port)
endforeach()
script(serial "for look in 1 2 3\ndo test ! -e held -a ! -e busy || exit 1\nsleep 0.05\ndone" RUN_SERIAL ON)
script(device [[test "$KERNLANE_DEVICES" = 0]])
"""
BUSY = "import os, time\ndef test_busy():\n os.mkdir('signals/busy'); time.sleep(0.3); os.rmdir('signals/busy')"


def with_ctests(project, tests, settings=ON):
    project.write({"CMakeLists.txt": PRELUDE + tests})
    project.configure(settings)
    return project


def outcomes(run):
    return {test["id"].removeprefix("ctest::"): test["outcome"] for test in run.results["tests"]}


def entry(run, name):
    return next(test for test in run.results["tests"] if test["id"] == f"ctest::{name}")


def take_log(project):
    lines = project.log
    (project.root / "signals/log").unlink(missing_ok=True)
    return lines


# Decisions


def sample(name, **properties):
    return CTest(name, ("true",), properties)


SERVER = [
    sample("stop", FIXTURES_CLEANUP=["server"], DEPENDS=["one", "two", "start"]),
    sample("one", FIXTURES_REQUIRED=["server"], DEPENDS=["data", "no such test"]),
    sample("two", FIXTURES_REQUIRED=["server"]),
    sample("start", FIXTURES_SETUP=["server"], FIXTURES_REQUIRED=["disk"]),
    sample("mount", FIXTURES_SETUP=["disk"]),
    sample("data"),
]


def test_a_test_brings_what_it_needs_but_not_the_other_users_of_its_fixture():
    relations = Relations(SERVER)
    assert relations.with_companions(["one"]) == {"one", "data", "start", "mount", "stop"}
    assert relations.with_companions(["stop"]) == {"stop"}
    assert relations.in_order([test.name for test in SERVER]) == ["mount", "start", "two", "data", "one", "stop"]
    assert relations.all_earlier("stop", {"stop", "two", "start", "mount"}) == ["mount", "start", "two"]


def test_a_cycle_is_refused():
    with pytest.raises(BuildError, match="Remove the cycle"):
        Relations([sample("a", DEPENDS=["b"]), sample("b", DEPENDS=["a"])]).in_order(["a", "b"])


def test_which_paths_bring_them(tmp_path, monkeypatch):
    for folder in ("tests/python", "examples/gemm"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "tests/test_a.py").touch()
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    paths = [".", "tests", "tests/python", "examples", "examples/gemm", "tests/test_a.py", "tests/test_a.py::test_b"]
    assert [path for path in paths if implies_ctests(project_at(tmp_path), [path])] == paths[:4]

    assert split_paths(tmp_path, ["tests", "ctest::a::b", "./ctest::c"]) == (["tests"], Named(False, ("a::b", "c")))
    assert split_paths(tmp_path, ["ctest"]) == ([], Named(every=True))
    (tmp_path / "ctest").mkdir()
    assert split_paths(tmp_path, ["ctest"]) == (["ctest"], Named(every=True))
    assert split_paths(tmp_path, ["./ctest"]) == (["./ctest"], Named())


def test_an_unknown_name_gets_the_likeliest():
    with pytest.raises(UsageError, match="Did you mean 'start'"):
        Named(names=("strat",)).check(SERVER)


def test_a_label_is_only_a_name():
    labels = ["gpu", "two words", "a:b", "skip", "_own"]
    assert markers_of(sample("a", LABELS=labels)) == ["ctest", "gpu", "two_words", "a_b", "label_skip", "label__own"]


@pytest.mark.parametrize(("code", "report"), [(-9, ""), (0, ""), (8, "1/1 Test #1: test ....   Passed    0.00 sec")])
def test_a_pass_takes_both_the_exit_code_and_the_word(code, report):
    assert judge(sample("a"), code, report, "", "").status not in (Status.PASSED, Status.SKIPPED)


def test_every_top_most_folder_is_listed_and_names_are_made_unique(tmp_path):
    files = {
        "a": "add_test(same true)\nsubdirs(inner)",
        "a/inner": "add_test(inner true)",
        "_deps/lib": "add_test(x y)",
    }
    for folder, text in {**files, "temp/b": 'message(STATUS "discovering")\nadd_test(same true)'}.items():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "CTestTestfile.cmake").write_text(text)
    trees = find_trees(tmp_path)
    assert trees == [tmp_path / "a", tmp_path / "temp/b"]
    program = find_program(trees[0])
    assert [test.name for test in list_tests(program, trees)] == ["same", "inner", "same (2)"]
    (tmp_path / "a/CTestTestfile.cmake").write_text('message(FATAL_ERROR "discovery has crashed")')
    with pytest.raises(BuildError, match=r"(?s)ctest -N.*discovery has crashed"):
        list_tests(program, trees)


@pytest.mark.parametrize(
    ("record", "line"), [(".ninja_log", "0\t1\t2\t{}\tabc\n"), ("CMakeFiles/a.dir/cmake_clean.cmake", '  "{}"\n')]
)
def test_only_a_product_of_the_build_can_have_been_rebuilt(tmp_path, record, line):
    """A test is free to write programs and libraries of its own."""
    products, others = {"program": 1, "libold.so.1": 1, "libnew.so": 3}, {"a.out": 3, "jit.so": 3}
    for name, time in (products | others).items():
        (tmp_path / name).touch(0o755)
        os.utime(tmp_path / name, ns=(time, time))
    (tmp_path / record).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / record).write_text("".join(map(line.format, products)))
    test = CTest("a", ("mpirun", str(tmp_path / "program"), str(tmp_path / "a.out")))
    binaries = Binaries.take(tmp_path, [test], built_at=2)
    assert [Path(file).name for file in binaries.changed(test.command)] == ["libnew.so"]
    (tmp_path / "program").unlink()
    assert [Path(file).name for file in binaries.changed(test.command)] == ["program", "libnew.so"]


# Runs


def test_the_verdicts_are_those_of_plain_ctest(project):
    run = with_ctests(project, VERDICTS).run("--workers", "2").expect(1, "the sum is wrong")
    (project.root / "signals/late").unlink()
    [tree] = find_trees(project.root / ".kernlane/build/plain")
    command = [find_program(tree), "--output-junit", "plain.xml"]
    report = subprocess.run(command, cwd=tree, env=project.env, capture_output=True, text=True).stdout
    failed = set(re.findall(r"^\s+\d+ - (.*) \(", report.partition("The following tests FAILED")[2], re.MULTILINE))
    plain = {
        case.get("name"): "bad"
        if case.get("name") in failed
        else "passed"
        if case.get("status") == "run"
        else "skipped"
        for case in ElementTree.parse(tree / "plain.xml").iter("testcase")
    }
    ours = outcomes(run)
    assert {name: outcome if outcome in ("passed", "skipped") else "bad" for name, outcome in ours.items()} == plain
    assert {ours[name] for name in ("environment", "second_pattern", "made_late", "discovered", "folder")} == {"passed"}
    kinds = {"fails": "failed", "crashes": "crashed", "hangs": "timeout", "no_program": "error"}
    assert {name: ours[name] for name in kinds} == kinds
    assert "ctest::bad_setup, failed" in entry(run, "after_bad_setup")["message"]
    assert "absent.bin" in entry(run, "lacks_a_file")["message"]
    line = (PRELUDE + VERDICTS).splitlines().index('script(fails "echo the sum is wrong && false")') + 1
    assert entry(run, "fails")["failed_at"] == ["CMakeLists.txt", line]
    assert entry(run, "discovered_failure")["failed_at"] == ["CMakeLists.txt", 1]

    _, *words = shlex.split(entry(run, name := "aXb (c) [d]+::e")["command"])
    assert outcomes(project.kernlane(*words).expect(1)) == {name: "failed"}


@pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)
def test_order_locks_and_devices_under_every_runner(project, runner):
    """The conftest turns the order round, as a plugin that shuffles might."""
    conftest = "def pytest_collection_modifyitems(items): items.reverse()"
    with_ctests(project, FIXTURES + LOCKS).write(test_a=BUSY, conftest=conftest)
    run = project.run(*runner, "--devices", "cpu:1x1GiB").expect(0)
    assert list(outcomes(run).values()) == ["passed"] * 12
    first, *middle, last = project.log
    assert (first, sorted(middle), last) == ("start", ["first", "query", "second"], "stop")
    assert middle.index("first") < middle.index("second")
    assert "depend on their order" not in run.notes


def test_selecting(project):
    with_ctests(project, FIXTURES).write({"tests/test_a.py": "def test_a(): pass"})
    python = "tests/test_a.py::test_a"

    def selected(*args):
        return list(outcomes(project.run(*args).expect(0)))

    assert selected("ctest::second", "--", "--deselect", "ctest::apart") == ["start", "first", "second", "stop"]
    assert selected("tests/test_a.py", "--", "--deselect", "ctest::apart") == [python]
    assert selected("--", "tests/test_a.py") == [python]
    run = project.run("tests", "--", "--strict-markers", "-m", "data_base or not ctest").expect(0, "3 deselected")
    assert list(outcomes(run)) == [python, "start", "query", "stop"]
    assert selected("ctest", "--", "-k", "apart or test_a") == ["apart"]
    project.run("ctest::qeury").expect(4, "Did you mean 'query'?")

    shards = [selected("--shard", f"{index}/2", "--isolate", "file", "--out", f"out{index}") for index in (1, 2)]
    assert sorted(map(len, shards)) == [2, 5]
    assert len(outcomes(project.kernlane("merge", "out1", "out2", "--out", "out").expect(0))) == 7


def test_running_a_failure_again(project):
    with_ctests(project, FIXTURES).write(test_a="def test_a(): pass")
    project.tell("broken")
    run = project.run("--retries", "1", "--workers", "2", "--out", "out").expect(1, "kernlane run ctest::query ")
    assert len(entry(run, "query")["attempts"]) == 1
    log = take_log(project)
    assert (log.count("start"), log.count("query"), log.count("stop"), log[-1]) == (2, 2, 2, "stop")

    assert list(outcomes(project.run("--", "--lf").expect(1))) == ["start", "query", "stop"]
    (project.root / "signals/broken").unlink()
    again = project.run("--rerun-failed", "out/results.json").expect(0)
    assert outcomes(again).keys() == {"start", "first", "second", "query", "stop"}
    assert "ctest::query" in (project.root / ".kernlane/history.json").read_text()


def test_waiting_for_a_lock_does_not_use_up_the_timeout(project):
    """The holder has a limit of its own, and holds the lock for longer than the waiter's."""
    tests = """
    script(holds "touch holding && sleep 3" RESOURCE_LOCK port TIMEOUT 0)
    script(first "until test -f holding\\ndo sleep 0.01\\ndone" TIMEOUT 0)
    script(waits "true" RESOURCE_LOCK port DEPENDS first)
    """
    run = with_ctests(project, tests).run("--timeout", "2", "--workers", "2").expect(0)
    assert set(outcomes(run).values()) == {"passed"}


def test_a_set_up_that_outlasts_the_timeout_fails_its_dependants(project):
    tests = 'script(start "echo so far && sleep 100" FIXTURES_SETUP f)\nscript(use "true" FIXTURES_REQUIRED f)'
    run = with_ctests(project, tests).run("--timeout", "1.5", "--workers", "1").expect(1, "so far")
    assert outcomes(run) == {"start": "timeout", "use": "error"}


def test_a_program_that_another_run_rebuilds_gives_no_verdict(project):
    """A fixture that builds its test's program is no other run."""
    tests = """
    foreach(name replaced own)
      add_custom_command(OUTPUT ${name} COMMAND cp "${CMAKE_SOURCE_DIR}/${name}.sh" ${name} VERBATIM DEPENDS ${name}.sh)
      add_test(NAME ${name} COMMAND "${CMAKE_BINARY_DIR}/${name}")
    endforeach()
    add_custom_target(programs ALL DEPENDS replaced own)
    add_test(NAME builds COMMAND "${CMAKE_COMMAND}" --build . --target own)
    set_tests_properties(own PROPERTIES DEPENDS builds)
    """
    meanwhile = """
    import os, subprocess
    def test_a():
        os.utime("replaced.sh")
        os.utime("own.sh")
        subprocess.run(["cmake", "--build", os.environ["KERNLANE_BUILD_DIR"], "--target", "replaced"], check=True)
    """
    scripts = dict.fromkeys(("replaced.sh", "own.sh"), "#!/bin/sh\n")
    with_ctests(project, tests).write(scripts, test_a=meanwhile)
    for name in scripts:
        (project.root / name).chmod(0o755)
    run = project.run("--workers", "1").expect(1, "replaced changed after this run's build")
    assert outcomes(run) == {"test_a.py::test_a": "passed", "replaced": "error", "builds": "passed", "own": "passed"}


def test_what_is_said_of_tests_that_do_not_run(project):
    with_ctests(project, FIXTURES, settings="").write(test_a="def test_a(): pass")
    assert "6 CTest tests were not run. Set `ctest = true`" in project.run().expect(0).notes
    project.run("ctest").expect(4, "tool.kernlane.build.ctest is not set")

    project.configure(ON)
    run = project.run("--compile-only", "sm_90a").expect(0)
    assert "stand-in GPU" in entry(run, "start")["message"]
    assert project.log == []

    project.write({"CMakeLists.txt": PRELUDE})
    assert "CTest finds no test" in project.run().expect(0).notes
    (project.root / "CMakeLists.txt").unlink()
    project.run("ctest").expect(4, "this run has no build")


@needs("gcov")
def test_their_lines_count_and_any_change_selects_them(project):
    lists = """
    cmake_minimum_required(VERSION 3.22)
    project(sample C)
    enable_testing()
    add_executable(check src/check.c)
    add_test(NAME check COMMAND check)
    """
    source = """
    int main(int count, char **words) {
        if (count > 1)
            return 1;  // missed
        return 0;  // ran
    }
    """
    project.write({"CMakeLists.txt": lists, "src/check.c": source, "src/lib.py": "", "README.md": ""})
    project.write({"src/test_a.py": "import lib\ndef test_a(): pass"})
    project.configure(f'{ON}\n[tool.kernlane.coverage]\nsources = ["src"]')
    project.commit()
    run = project.run("--coverage").expect(0)
    assert project.marked_lines("ran") <= run.covered
    assert not project.marked_lines("missed") & run.covered

    assert outcomes(project.run("--changed", "HEAD", "--coverage").expect(0)) == {}
    project.write({"README.md": "The program may read this."})
    run = project.run("--changed", "HEAD", "--coverage").expect(0)
    assert "may read any file" in entry(run, "check")["why"]


def test_each_sees_one_gpu_and_runs_once_with_compile_ahead(standin_project):
    one_gpu = r"""script(gpu [[echo "$CUDA_VISIBLE_DEVICES" | grep -x '[^,]\+']] RUN_SERIAL ON)"""
    run = with_ctests(standin_project, FIXTURES + one_gpu).run("--compile-ahead", "--workers", "2").expect(0)
    assert run.results["compile_ahead"]
    assert list(outcomes(run).values()) == ["passed"] * 7
    assert standin_project.log == ["start", "first", "second", "query", "stop"]
