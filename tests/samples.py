"""Sample projects that several test files share."""

NATIVE = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(demo CXX)
        set(CMAKE_CXX_FLAGS "-Wall")
        add_library(demo SHARED csrc/demo.cpp)
        install(TARGETS demo DESTINATION demo)
    """,
    "csrc/demo.cpp": """
        extern "C" int answer() {
            return 42;  // hit
        }
    """,
    "src/demo/__init__.py": """
        import ctypes
        from pathlib import Path

        native = ctypes.CDLL(str(Path(__file__).resolve().with_name("libdemo.so")))  # hit
    """,
    "tests/test_demo.py": """
        import demo

        def test_answer():
            assert demo.native.answer() == 42
    """,
}

EXTENSION = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(ext C)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        python_add_library(_core MODULE WITH_SOABI core.c)
        install(TARGETS _core DESTINATION ext)
    """,
    "core.c": """
        #include <Python.h>
        static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core"};
        PyMODINIT_FUNC PyInit__core(void) {
            PyObject *module = PyModule_Create(&definition);  // hit
            PyModule_AddIntConstant(module, "VALUE", 7);
            return module;
        }
    """,
    "ext/__init__.py": """
        from ext._core import VALUE  # hit
    """,
    "tests/test_ext.py": """
        import ext

        def test_value():
            assert ext.VALUE == 7
    """,
}

SCIKIT_BUILD = {
    **EXTENSION,
    "pyproject.toml": """
        [build-system]
        requires = ["scikit-build-core"]
        build-backend = "scikit_build_core.build"

        [project]
        name = "ext"
        version = "1.2.3"
    """,
}


# Its clock moves only when a kernel says so, which makes every time exact.
TIMED = {
    "conftest.py": "import clock",
    "clock.py": """
        import timeit

        elapsed = [0.0]
        timeit.default_timer = now = lambda: elapsed[0]

        def spend(seconds):
            elapsed[0] += seconds
    """,
    "src/lib/__init__.py": "COST = 0.001",
    "test_speed.py": """
        import clock, lib

        def test_kernel(time_kernel):
            time_kernel(clock.spend, lib.COST)
    """,
}


def numbered_functions(count):
    """`NATIVE` with a C++ and a Python function for each number, each of whose bodies is on line ``2 * number + 2``."""
    cpp = "".join(f'extern "C" int f{i}() {{\n    return {i}; }}\n' for i in range(count))
    python = "".join(f"def f{i}():\n    return {i}\n" for i in range(count))
    return {**NATIVE, "csrc/demo.cpp": cpp, "src/demo/numbers.py": python, "tests/test_demo.py": ""}


def bodies(covered):
    """The numbers whose C++ and whose Python function ran."""
    files = ("csrc/demo.cpp", "src/demo/numbers.py")
    return [{line // 2 - 1 for name, line in covered if name == file and line % 2 == 0} for file in files]


# Tests that log when they hold which devices, and that wait until `together` have started.
HOLD = """
    import pytest
    from signal_box import *
    @pytest.mark.kernlane({need})
    @pytest.mark.parametrize("i", range({count}))
    def test_holds(i):
        log("+" + os.environ["KERNLANE_DEVICES"])
        while len([line for line in told("log").split() if "+" in line]) < {together}: time.sleep(0.01)
        time.sleep(0.05)
        log("-" + os.environ["KERNLANE_DEVICES"])
"""


def most_at_once(log, device):
    steps = [1 if line[0] == "+" else -1 for line in log if device in line[1:].split(",")]
    return max(sum(steps[: end + 1]) for end in range(len(steps)))
