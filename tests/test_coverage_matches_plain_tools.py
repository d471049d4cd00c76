"""Every runner covers exactly the lines that plain coverage.py and gcov find file by file."""

import json
import shutil
import subprocess
import sys

import pytest

import kernlane
from harness import REPOSITORY
from kernlane._os import host
from samples import numbered_functions

ON_THE_CPU = ("-k", "not default and not schedule")  # The pool would compile these, which plain pytest can't.


def three_small_examples(project):
    """They share some lines and leave others out, in Python, in C++ and in a header."""
    files = numbered_functions(5)
    files["CMakeLists.txt"] = files["CMakeLists.txt"].replace('"-Wall"', '"${CMAKE_CXX_FLAGS} -Wall"')
    files["csrc/sign.h"] = "inline int sign(int i) {\n    if (i < 0)\n        return -1;\n    return i > 0;\n}\n"
    files["csrc/demo.cpp"] += '#include "sign.h"\nextern "C" int sign_of(int i) { return sign(i); }\n'
    project.write(files)
    for i in range(3):
        calls = (f"demo.native.f{i}()", f"demo.numbers.f{i + 1}()", f"demo.native.sign_of({i})")
        project.write({f"examples/{i}/test_{i}.py": f"import demo.numbers\ndef test_it(): {'; '.join(calls)}"})


def the_real_examples(project):
    for folder in ("csrc", "src/refkernels", "examples"):
        shutil.copytree(REPOSITORY / folder, project.root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(REPOSITORY / "CMakeLists.txt", project.root)
    project.env["CI"] = "true"  # For the small size.


# The real examples take two builds of nanobind and dozens of imports of torch.
PROJECTS = [three_small_examples, the_real_examples] if kernlane.size() == "full" else [three_small_examples]


def covered_by_plain_tools(root, env):
    """Builds with ``--coverage`` in place, and runs each test file by itself. Kernlane has no part in it."""
    env = {name: value for name, value in env.items() if not name.startswith(("KERNLANE", "COVERAGE", "GCOV"))}
    env |= {"PYTHONPATH": str(root / "src"), "PATH": host.search_path()}

    def call(*command):
        return subprocess.run(command, cwd=root, env=env, check=True, stdout=subprocess.PIPE).stdout

    defines = ("CMAKE_BUILD_TYPE=Debug", "CMAKE_CXX_FLAGS=--coverage", f"Python_EXECUTABLE={sys.executable}")
    call("cmake", "-B", "build", "-G", "Ninja", *(f"-D{define}" for define in defines))
    call("cmake", "--build", "build")
    call("cmake", "--install", "build", "--prefix", "src")
    coverage = (sys.executable, "-m", "coverage")
    for file in root.glob("examples/*/test_*.py"):
        call(*coverage, "run", "--append", "--source=src", "-m", "pytest", "-p", "kernlane", file, *ON_THE_CPU)
    python = json.loads(call(*coverage, "json", "--quiet", "-o", "-"))["files"]
    covered = {(name, line) for name, file in python.items() for line in file["executed_lines"]}
    for counts in root.glob("build/CMakeFiles/*.dir/csrc/**/*.gcda"):
        for file in json.loads(call("gcov", "--json-format", "--stdout", counts))["files"]:
            if file["file"].startswith(f"{root}/csrc/"):
                name = file["file"].removeprefix(f"{root}/")
                covered |= {(name, line["line_number"]) for line in file["lines"] if line["count"]}
    return covered


@pytest.mark.parametrize("write", PROJECTS)
def test_every_runner_covers_the_same_lines_as_plain_tools(project, write):
    write(project)
    plain = shutil.copytree(project.root, project.root.parent / "plain")
    expected = covered_by_plain_tools(plain, project.env)
    assert {name.rpartition(".")[2] for name, _ in expected} == {"py", "cpp", "h"}
    for runner in (("--workers", "1"), ("--workers", "4"), ("--runner", "xdist", "--workers", "2")):
        run = project.run(
            "examples", "--coverage", "--coverage-sources", "src,csrc", *runner, "--", *ON_THE_CPU
        ).expect(0)
        assert run.covered == expected, runner
