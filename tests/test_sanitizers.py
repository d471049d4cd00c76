"""``--sanitize`` for host code, with real compilers, and the native stack of an ordinary crash."""

import json

import pytest

from build_samples import BUILDS, SOURCES
from harness import Project, needs
from kernlane._sanitize.reports import report_in

BUGS = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(demo CXX)
        add_library(demo SHARED bugs.cpp)
        install(TARGETS demo DESTINATION demo)
    """,
    "bugs.cpp": """
        #include <stdexcept>
        extern "C" int read_at(int index) {
            int *volatile values = new int[4]();
            int value = values[index];
            delete[] values;
            return value;
        }
        extern "C" int add(int a, int b) { return a + b; }
        extern "C" void fill(char *buffer, int size) { for (int i = 0; i < size; i++) buffer[i] = i; }
        extern "C" int throws() { try { throw std::runtime_error("no"); } catch (...) { return 1; } }
        extern "C" int load(int *pointer) { return *pointer; }
    """,
    "demo/__init__.py": """
        import ctypes, pathlib
        lib = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libdemo.so")))
    """,
    "test_a.py": """
        import ctypes, multiprocessing, subprocess, sys, time, pytest
        from demo import lib
        def test_sound(): assert (lib.read_at(3), lib.add(1, 2), lib.throws()) == (0, 3, 1)
        def test_overflow(): lib.read_at(4)
        def test_same_overflow(): lib.read_at(4)
        def test_signed(): lib.add(2**31 - 1, 1)
        def test_pythons_buffer(): lib.fill(ctypes.create_string_buffer(40), 41)
        def test_child():
            subprocess.run([sys.executable, "-c", "import demo; demo.lib.read_at(4)"], capture_output=True)
        def test_fork():
            (child := multiprocessing.get_context("fork").Process(target=lib.read_at, args=(4,))).start()
            child.join()
        @pytest.mark.timeout(1)
        def test_slow(): time.sleep(1.2)
        def test_other_programs(): assert b"asan" not in subprocess.check_output(["cat", "/proc/self/maps"])
        def test_sound_after(): test_sound()
    """,
}
GUILTY = {"overflow", "same_overflow", "signed", "pythons_buffer", "child", "fork"}


def failures(run):
    return {name[5:]: test["message"] for name, test in run.tests.items() if test["outcome"] != "passed"}


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sanitized") / "my project")
    project.write(BUGS)
    return project, project.run("--sanitize", "address,undefined", "--out", "first").expect(1)


def test_exactly_the_guilty_fail_and_each_has_its_report(sanitized):
    project, run = sanitized
    found, source = failures(run), project.root / "bugs.cpp"
    assert found.keys() == GUILTY
    headlines = {name: text.partition("\n")[0] for name, text in found.items()}
    assert headlines["overflow"] == f"AddressSanitizer: heap-buffer-overflow at {source}:5 in read_at"
    assert headlines["child"] == headlines["fork"] == headlines["overflow"] + ", in a child process"
    assert headlines["signed"].startswith("UndefinedBehaviorSanitizer: signed integer overflow: 2147483647 + 1")
    assert f"{source}:9" in headlines["signed"]
    assert "allocated by thread T0 here" in found["overflow"]
    assert "line 5 in test_overflow" in found["overflow"]
    assert "Shadow bytes" not in found["overflow"]
    assert "_PyEval" not in found["overflow"]


def test_the_mode_is_kept_by_reruns_and_out_of_the_ordinary_history(sanitized):
    project, run = sanitized
    assert "--sanitize address,undefined" in run.tests["test_signed"]["command"]
    project.kernlane("repro", "--dry-run", "first/results.json").expect(0, "--sanitize=address,undefined")
    assert failures(project.run("--rerun-failed", "first/results.json", "--", "-k", "signed")).keys() == {"signed"}
    history = json.loads((project.root / ".kernlane/history.json").read_text())
    assert list(history["models"]["CPU"]) == ["full, sanitize address, sanitize undefined"]


def test_a_known_error_can_be_accepted(sanitized):
    project, _ = sanitized
    project.write({"known.txt": "signed-integer-overflow:bugs.cpp"})
    project.env["UBSAN_OPTIONS"] = f'suppressions="{project.root}/known.txt"'
    project.run("test_a.py::test_signed", "--sanitize", "address,undefined").expect(0)
    del project.env["UBSAN_OPTIONS"]


@needs("clang++")
def test_with_clang(project):
    project.write(BUGS)
    project.env |= {"CC": "clang", "CXX": "clang++"}
    run = project.run("--sanitize", "address,undefined", "--", "-k", "sound or signed or test_overflow").expect(1)
    assert failures(run).keys() == {"overflow", "signed"}


@pytest.mark.parametrize("system", ["setup.py", "meson", "make"])
def test_each_way_to_build_has_the_flavour(project, system):
    project.write({**SOURCES, **BUILDS[system]})
    header = project.root / "csrc/value.h"
    header.write_text(header.read_text().replace("return 7", "volatile int far = 40, bit = 1 << far; return 7"))
    flags = ["--coverage"] * (system == "make")
    run = project.run("--sanitize", "undefined", *flags).expect(1)
    assert list(failures(run)) == ["native"]
    assert "value.h:" in failures(run)["native"].partition("\n")[0]


def test_ctests_programs_are_checked_and_get_more_time(project):
    lists = """
        cmake_minimum_required(VERSION 3.18)
        project(demo C)
        enable_testing()
        add_executable(check check.c)
        add_test(guilty check overflow)
        add_test(slow check)
        set_tests_properties(guilty PROPERTIES WILL_FAIL ON)
        set_tests_properties(slow PROPERTIES TIMEOUT 1)
    """
    source = (
        "#include <unistd.h>\nint main(int n, char **v) { volatile char b[2] = {0}; usleep(1100000); return b[n]; }"
    )
    project.write({"CMakeLists.txt": lists, "check.c": source})
    project.configure("[tool.kernlane.build]\nctest = true")
    tests = project.run("--sanitize", "address").expect(1, "1 passed").tests
    assert tests["guilty"]["message"].startswith("AddressSanitizer: stack-buffer-overflow at ")


def test_with_nothing_to_build_it_is_refused(inline):
    inline.write(test_a="def test_a(): pass")
    inline.run("--sanitize", "address").expect(4, "there is no such build")
    inline.run("--sanitize", "adress").expect(4, "Did you mean 'address'?")


def test_a_compiler_with_no_runtime_is_a_missing_tool(inline):
    inline.write({**BUGS, "bin/clang++": '#!/bin/sh\necho "clang $1"'})
    (compiler := inline.root / "bin/clang++").chmod(0o755)
    inline.env["CXX"] = f"'{compiler}'"
    inline.run("--sanitize", "address").expect(11, "Install the package libclang-rt-dev")


def test_an_ordinary_crash_has_its_native_stack(project):
    project.write(BUGS | {"test_a.py": "from demo import lib\ndef test_crash(): lib.load(None)"})
    project.configure('[tool.kernlane.build]\ntype = "RelWithDebInfo"')
    message = project.run().expect(1).tests["test_crash"]["message"]
    assert f"Native stack (most recent call first):\n  load at {project.root}/bugs.cpp:12\n" in f"{message}\n"
    assert "line 2 in test_crash" in message
    assert "native frame" not in message


def test_ordinary_output_is_no_report():
    assert report_in("ERROR: AddressSanitizer is not in use\nRuntimeError: x") is None
