"""On the real examples, every runner covers exactly the lines that plain coverage.py and gcov find file by file."""

import json
import shutil
import subprocess
import sys

import kernlane
from harness import REPOSITORY
from kernlane._os import host

ON_THE_CPU = ("-k", "not default and not schedule")  # The pool would compile these, which plain pytest can't.
# Each test file imports torch afresh, so the small size takes one folder. This one has two files and several kernels.
EXAMPLES = "examples" if kernlane.size() == "full" else "examples/decode_layer"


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
        call(
            *coverage, "run", "--append", "--source=src/refkernels", "-m", "pytest", "-p", "kernlane", file, *ON_THE_CPU
        )
    python = json.loads(call(*coverage, "json", "--quiet", "-o", "-"))["files"]
    covered = {(name, line) for name, file in python.items() for line in file["executed_lines"]}
    for counts in root.glob("build/CMakeFiles/_native.dir/**/*.gcda"):
        for file in json.loads(call("gcov", "--json-format", "--stdout", counts))["files"]:
            if file["file"].startswith(f"{root}/csrc/"):
                name = file["file"].removeprefix(f"{root}/")
                covered |= {(name, line["line_number"]) for line in file["lines"] if line["count"]}
    return covered


def test_every_runner_covers_the_same_lines_as_plain_tools(project):
    for folder in ("csrc", "src/refkernels", EXAMPLES):
        shutil.copytree(REPOSITORY / folder, project.root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(REPOSITORY / "CMakeLists.txt", project.root)
    project.env["CI"] = "true"  # For the small size.
    plain = shutil.copytree(project.root, project.root.parent / "plain")
    expected = covered_by_plain_tools(plain, project.env)
    assert {name.rpartition(".")[2] for name, _ in expected} == {"py", "cpp", "h"}
    for runner in (("--workers", "1"), ("--workers", "4"), ("--runner", "xdist", "--workers", "2")):
        run = project.run(
            "examples", "--coverage", "--coverage-sources", "src,csrc", *runner, "--", *ON_THE_CPU
        ).expect(0)
        assert run.covered == expected, runner
