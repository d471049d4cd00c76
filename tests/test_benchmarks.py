"""The benchmarks count what their runners report. Nothing here asserts on a time."""

import importlib.util
import subprocess
import sys

from harness import REPOSITORY

ENDLESS = "from signal_box import *\ndef test_it(): 'KERNLANE_ROOT' in os.environ or wait_for('ever')"


def runners(project, *flags):
    if not importlib.util.find_spec("pytest_forked"):
        project.write(pytest_forked="")
    command = [sys.executable, REPOSITORY / "benchmarks/runners.py", "--caches", "cold", "--cold-repeats", "2", *flags]
    output = subprocess.check_output(command, cwd=project.root, env=project.env, text=True)
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in output.splitlines() if "`" in line]
    return {row[0]: dict(zip(rows[0], row, strict=True)) for row in rows[1:]}


def test_each_runners_passes_and_failures_are_counted(project):
    project.write(test_a="def test_1(): pass\ndef test_2(): pass", test_b="def test_3(): assert False")
    table = runners(project, "--slow", "serial", "files", "--cold-n", "2")
    assert {name: (row["Runs"], row["Passed"], row["Failed"]) for name, row in table.items()} == {
        "pytest": ("1", "2", "1"),
        "pytest FILE, one for each core": ("1", "2", "1"),
        "pytest -n 2": ("2", "2", "1"),
        "kernlane run": ("2", "2", "1"),
    }


def test_a_peer_that_passes_the_cap_is_shown_as_over(project):
    project.write(test_a=ENDLESS)
    table = runners(project, "--slow", "files", "--cap", "1", "--cold-n")
    assert table["pytest FILE, one for each core"]["Median"].startswith("over ")
    assert table["kernlane run"]["Passed"] == "1"
