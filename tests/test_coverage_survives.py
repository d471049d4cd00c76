"""Lines count however their process ends, and what is lost is named."""

import shutil
import subprocess

import pytest

import kernlane
from harness import needs
from kernlane._coverage.gcda import Counts
from samples import NATIVE, bodies, numbered_functions

WAYS_TO_END = """
    import multiprocessing, signal, subprocess, sys
    import demo.numbers
    from signal_box import *

    def use(i): return getattr(demo.native, f"f{i}")() + getattr(demo.numbers, f"f{i}")()
    def python(code): return subprocess.Popen([sys.executable, "-c", code])

    def test_fork():
        use(0)
        if not os.fork():
            use(1)
            os._exit(0)
        os.wait()
    def test_pools():
        for method, numbers in {"fork": [2, 3], "spawn": [4]}.items():
            with multiprocessing.get_context(method).Pool(2) as pool: pool.map(use, numbers)
    def test_subprocess(): python("from test_ways import *; use(5)").wait()
    def test_exec(): python("from test_ways import *; use(6); os.execv('/bin/true', ['true'])").wait()
    def test_terminated():
        server = python("from test_ways import *; use(7); tell('up'); time.sleep(3000)")
        wait_for("up")
        server.terminate()
        server.wait()
    def test_left_running():
        python("from test_ways import *; use(8); tell('left'); time.sleep(3000)")
        wait_for("left")
    def test_before_a_kill(): use(9)
    def test_killed():
        use(10)
        os.kill(os.getpid(), 9)
    def test_exit():
        use(11)
        os._exit(0)
"""
compilers = pytest.mark.parametrize("compiler", ["c++", pytest.param("clang++", marks=needs("clang++"))])


def test_a_test_that_has_passed_keeps_its_lines_if_a_shared_teardown_then_crashes(project):
    project.write(
        numbered_functions(1),
        test_a="""
        import os, pytest, demo.numbers

        @pytest.fixture(scope="module")
        def shared():
            yield
            os.kill(os.getpid(), 9)

        def test_it(shared):
            assert demo.native.f0() == demo.numbers.f0()
        """,
    )
    run = project.run("--coverage").expect(1, "1 crashed, 1 passed")
    assert bodies(run.covered) == [{0}, {0}]
    [gap] = run.results["coverage"]["gaps"]
    assert "the lines of the teardown after test_a.py::test_it are lost" in gap


@compilers
def test_forks_pools_subprocesses_exits_and_kills(project, compiler):
    project.env["CXX"] = compiler
    project.write(numbered_functions(13), test_ways=WAYS_TO_END)
    run = project.run("--coverage", "--workers", "1").expect(1, "2 failed, 7 passed")
    assert bodies(run.covered) == [set(range(12)) - {10}] * 2
    assert run.lines["csrc/demo.cpp"][2] == 1, "a fork must not count its parent's lines again"
    [gap] = run.results["coverage"]["gaps"]
    assert "test_ways.py::test_killed are lost" in gap
    assert gap in (run.out / "summary.md").read_text()


@compilers
def test_native_forks_programs_and_several_libraries(project, compiler):
    project.env["CXX"] = compiler
    project.write(NATIVE)
    project.write(
        {
            "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.18)
            project(demo CXX)
            set(CMAKE_POSITION_INDEPENDENT_CODE ON)
            set(CMAKE_CXX_VISIBILITY_PRESET hidden)
            add_subdirectory(csrc)
            """,
            "csrc/CMakeLists.txt": """
            project(inner CXX)
            add_library(common STATIC common.cpp)
            add_library(demo SHARED demo.cpp)
            add_executable(tool tool.cpp)
            target_link_libraries(demo common)
            target_link_libraries(tool common)
            install(TARGETS demo DESTINATION demo)
            install(TARGETS tool DESTINATION bin)
            """,
            "csrc/common.cpp": """
            int in_the_child() { return 1; }  // hit
            int in_the_tool() { return 2; }  // hit
            """,
            "csrc/demo.cpp": """
            #include <sys/wait.h>
            #include <unistd.h>
            int in_the_child();
            extern "C" __attribute__((visibility("default"))) int answer() {
                if (!fork()) _exit(in_the_child());
                wait(nullptr);
                return 42;  // hit
            }
            """,
            "csrc/tool.cpp": """
            #include <csignal>
            int in_the_tool();
            int main() { in_the_tool(); raise(SIGTERM); }
            """,
        },
        test_tool="import subprocess\ndef test_tool(): assert subprocess.call(['tool']) == -15",
    )
    assert project.marked_lines("hit") <= project.run("--coverage").expect(0).covered


def test_a_fork_that_is_terminated_at_once_does_end(project):
    project.write(
        test_a="""
        import signal
        from signal_box import *
        def test_it():
            for _ in range(30):
                if not (child := os.fork()):
                    time.sleep(20)
                    os._exit(0)
                os.kill(child, signal.SIGTERM)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
        """
    )
    project.run("--coverage").expect(0)


def test_pools_never_hang_as_they_terminate(project):
    [pools] = kernlane.shape(150)
    project.write(
        test_a=f"""
        import multiprocessing, pytest, signal_box
        @pytest.mark.parametrize("i", range({pools}))
        def test_it(i):
            with multiprocessing.get_context("fork").Pool(3) as pool: pool.map(abs, [i])
        """
    )
    project.run("--coverage", "--workers", "4", "--timeout", "60").expect(0)


def test_threads_that_start_together_all_run_and_are_traced(project):
    project.write(
        test_a="""
        import signal_box, sys, threading
        def in_threads(count, work):
            threads = [threading.Thread(target=work) for _ in range(count)]
            for thread in threads: thread.start()
            for thread in threads: thread.join()
        def is_traced():
            monitoring = getattr(sys, "monitoring", None)  # Coverage.py's way from Python 3.14 on.
            return bool(sys.gettrace() or (monitoring and monitoring.get_tool(monitoring.COVERAGE_ID)))
        def test_it():
            sys.setswitchinterval(1e-6)
            traced = []
            in_threads(4, lambda: in_threads(300, lambda: traced.append(is_traced())))
            assert sum(traced) == 1200
        """
    )
    project.run("--coverage").expect(0)


def test_backward_is_traced_in_a_thread_that_python_did_not_start(project):
    project.write(
        lib="""
        import torch
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return 2 * x  # ran
            @staticmethod
            def backward(ctx, grad):
                return 2 * grad  # ran
        """,
        test_a="""
        import _thread, queue, torch, lib
        def test_it():
            y, done = lib.Double.apply(torch.ones((), requires_grad=True)), queue.Queue()
            _thread.start_new_thread(lambda: done.put(y.backward()), ())
            done.get()
        """,
    )
    assert project.marked_lines("ran") <= project.run("--coverage").expect(0).covered


def test_coverage_keeps_no_object_alive(project):
    project.write(
        test_a="""
        import signal_box, sys, weakref
        class Tensor: pass
        def test_it():
            seen = weakref.ref(tensor := Tensor())
            sys.audit("library.event", tensor)
            del tensor
            assert seen() is None
        """
    )
    project.run("--coverage").expect(0)


def test_a_subprocess_that_drops_pythonpath_still_counts(project):
    project.write(
        lib="x = 1",
        test_a="""
        import os, subprocess, sys
        def test_it():
            subprocess.run([sys.executable, "-c", "import lib"], env={**os.environ, "PYTHONPATH": ""}, check=True)
        """,
    )
    assert ("lib.py", 1) in project.run("--coverage").expect(0).covered


def test_damaged_and_missing_data_is_named(project):
    project.write(
        {**NATIVE, "src/demo/broken.py": "def ("},
        test_damage="""
        import os, subprocess, sys
        from pathlib import Path
        def test_damage():
            data, build = Path(os.environ["KERNLANE_COVERAGE"]), os.environ["KERNLANE_BUILD_DIR"]
            (data / "python/1.log").write_text('{"cut')
            (data / "python/data.host.2.x").write_text("not a database")
            (data / "gcda/3-0.part").mkdir()
            counts = Path(f"{data}/gcda/direct{build}/CMakeFiles/demo.dir/csrc/demo.cpp.gcda")
            counts.parent.mkdir(parents=True)
            counts.touch()
            subprocess.run([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"])
        """,
    )
    phrases = ["process 1 is damaged", "data.host.2.x is damaged", "process 3 was killed", "demo.cpp is left out"]
    run = project.run("--coverage").expect(
        0, *phrases, "broken.py: it can't be read as Python", "started by test_damage.py::test_damage"
    )
    assert project.marked_lines("hit") <= run.covered


@pytest.mark.not_quick
@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=needs("clang"))])
def test_count_files_add_up_as_gcovs_own_runtime_adds_them(tmp_path, monkeypatch, compiler):
    monkeypatch.delenv("GCOV_PREFIX", raising=False)
    (tmp_path / "a.c").write_text("int idle(void) { return 1; }\nint main(int n, char **v) { return n > 1 ? 0 : !v; }")
    subprocess.run([compiler, "--coverage", "-c", "a.c"], cwd=tmp_path, check=True)
    subprocess.run([compiler, "--coverage", "a.o"], cwd=tmp_path, check=True)

    def counts_after(*runs):
        for args in runs:
            subprocess.run(["./a.out", *args], cwd=tmp_path, check=True)
        return shutil.move(tmp_path / "a.gcda", tmp_path / "moved").read_bytes()

    total = Counts(counts_after([]))
    total.add(Counts(counts_after(["x"], ["x"])))
    together = counts_after([], ["x"], ["x"])
    assert bytes(total) == bytes(Counts(together))
    with pytest.raises(ValueError, match="cut short"):
        Counts(bytes(total)[:-9])


def test_a_test_that_stops_tracing_costs_later_tests_nothing(project):
    project.write(
        lib="def f():\n    return 1", test_a="import sys, lib\ndef test_a(): sys.settrace(None)\ndef test_b(): lib.f()"
    )
    assert ("lib.py", 2) in project.run("--coverage", "--workers", "1").expect(0).covered
