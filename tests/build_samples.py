"""One small extension, and a way to build it with each build system."""

import sysconfig

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
INCLUDE = sysconfig.get_path("include")

# The build systems are told to optimise, and nothing tells them of the header.
SOURCES = {
    "csrc/value.h": """
        static inline int value(int x) {
            if (x > 1000) {
                return 0;  // missed
            }
            return 7;  // hit
        }
    """,
    "csrc/core.c": """
        #include <Python.h>
        #include "value.h"
        static PyObject *get(PyObject *module, PyObject *unused) {
            return PyLong_FromLong(value(1));  // hit
        }
        static PyMethodDef methods[] = {{"get", get, METH_NOARGS}, {0}};
        static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", 0, -1, methods};
        PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&definition); }
    """,
    "csrc/other.c": """
        int other(void) {
            return 1;  // missed
        }
    """,
    "src/ext/__init__.py": """
        def get():
            from ext import _core
            return _core.get()  # hit
    """,
    "tests/test_native.py": "import ext\ndef test_native(): assert ext.get() == 7",
    "tests/test_plain.py": "def test_plain(): pass",
}

SETUP_PY = """
    from setuptools import Extension, setup
    flags = ["-O3", "-flto", "-ffile-prefix-map=csrc=elsewhere"]
    core = Extension("ext._core", ["csrc/core.c", "csrc/other.c"], extra_compile_args=flags)
    setup(name="ext", version="1.2.3", package_dir={"": "src"}, packages=["ext"], ext_modules=[core])
"""
CMAKE_LISTS = """
    cmake_minimum_required(VERSION 3.18)
    project(ext NONE)
    enable_language(C)
    find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
    python_add_library(_core MODULE WITH_SOABI csrc/core.c csrc/other.c)
    set_source_files_properties(csrc/core.c PROPERTIES COMPILE_OPTIONS "-O3;-ffile-prefix-map=${CMAKE_SOURCE_DIR}=.")
    set_target_properties(_core PROPERTIES DEBUG_POSTFIX _d)
    install(TARGETS _core DESTINATION ext)
"""
BUILDS = {
    "setup.py": {"setup.py": SETUP_PY},
    "ext-modules": {
        "pyproject.toml": """
            [project]
            name = "ext"
            version = "1.2.3"
            [tool.setuptools]
            ext-modules = [{name = "ext._core", sources = ["csrc/core.c", "csrc/other.c"]}]
        """
    },
    "cmake": {"CMakeLists.txt": CMAKE_LISTS},
    "setup.py with cmake": {
        "CMakeLists.txt": f"if(NOT FROM_SETUP)\nmessage(FATAL_ERROR)\nendif()\n{CMAKE_LISTS}",
        "setup.py": """
            import os, subprocess, sys
            from setuptools import Extension, setup
            from setuptools.command.build_ext import build_ext
            class Build(build_ext):
                def build_extension(self, extension):
                    out = os.path.dirname(os.path.abspath(self.get_ext_fullpath(extension.name)))
                    defines = ["FROM_SETUP=1", f"CMAKE_LIBRARY_OUTPUT_DIRECTORY={out}"]
                    defines += [f"Python_EXECUTABLE={sys.executable}"]
                    subprocess.run(["cmake", "-B", "native", "-GNinja", *(f"-D{each}" for each in defines)], check=True)
                    subprocess.run(["cmake", "--build", "native"], check=True)
            setup(name="ext", ext_modules=[Extension("ext._core", [])], cmdclass={"build_ext": Build})
        """,
    },
    "meson": {
        "pyproject.toml": """
            build-system = {build-backend = "mesonpy", requires = ["meson-python"]}
            project = {name = "ext", version = "1.2.3"}
        """,
        "meson.build": """
            project('ext', 'c')
            py = import('python').find_installation(pure: false)
            py.extension_module('_core', 'csrc/core.c', 'csrc/other.c', c_args: '-O3', install: true, subdir: 'ext')
            py.install_sources('src/ext/__init__.py', subdir: 'ext')
        """,
    },
    "make": {
        "Makefile": f"CFLAGS = -O3 -Wp,-MD,$@.d -fPIC -I{INCLUDE}\n"
        f"src/ext/_core{SUFFIX}: csrc/core.o csrc/other.o\n\t$(CC) -shared $^ -o $@\n"
    },
    "one command": {
        "pyproject.toml": '[tool.kernlane.build]\ncommand = ["sh", "build.sh"]',
        "build.sh": f"[ -f src/ext/_core.so ] || gcc -O3 -shared -fPIC -I{INCLUDE} csrc/*.c -o src/ext/_core.so -lm",
    },
    "any backend": {
        "pyproject.toml": """
            build-system = {build-backend = "own", backend-path = ["."], requires = ["setuptools"]}
            tool.kernlane.build.backend = "pip"
        """,
        "own.py": "from setuptools.build_meta import *",
        "setup.py": SETUP_PY,
    },
}
