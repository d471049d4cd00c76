"""How soon ``--max-cases`` starts a suite's first test, against only importing the suite. Run it in the suite's root.

With ``--sampler`` it times the choice of 50 from lists of 50,000 cases instead.
"""

import argparse
import itertools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from contest import KERNLANE

from kernlane._selection.sampling import choose

PLUGIN = """
import os, time

def note():
    now = time.monotonic()
    import psutil
    processes = psutil.Process(int(os.environ["BENCHMARK"])).children(recursive=True)
    with open(os.environ["FIRST_TEST"], "a") as file:
        print(now, sum(sum(each.cpu_times()[:4]) for each in processes), file=file)

def pytest_runtest_setup():
    import pytest
    if not os.path.getsize(os.environ["FIRST_TEST"]):
        note()
    pytest.skip("only the start is timed")
"""
IMPORTS = """
import first_test, importlib, sys, torch
if not torch.cuda.is_available():  # A suite may ask as it is imported.
    torch.cuda.get_device_capability = lambda *_: (9, 0)
for name in sys.argv[1:]:
    importlib.import_module(name)
first_test.note()
"""


def measure(command: list[str], scratch: Path) -> tuple[float, float]:
    """The seconds until it has noted a time, and the CPU seconds of all its processes until then."""
    (noted := scratch / "times").write_text("")
    path = os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"FIRST_TEST": str(noted), "BENCHMARK": str(os.getpid()), "PYTHONPATH": path}
    began = time.monotonic()
    output = subprocess.run(command, env=env, capture_output=True, text=True, check=False)  # Since every test skips.
    if not (notes := sorted(tuple(map(float, line.split())) for line in noted.read_text().splitlines())):
        sys.exit(f"No test started:\n{output.stdout}{output.stderr}")
    return notes[0][0] - began, notes[0][1]


def first_test(folder: str, flags: list[str], repeats: int) -> None:
    modules = [".".join(file.with_suffix("").parts) for file in sorted(Path(folder).rglob("test_*.py"))]
    commands = {
        "Importing torch and the test files": [sys.executable, "-c", IMPORTS, *modules],
        f"kernlane run {' '.join(flags)}": [*KERNLANE, folder, *flags, "--", "-p", "first_test"],
    }
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "first_test.py").write_text(PLUGIN)
        rounds = [[measure(command, Path(scratch)) for command in commands.values()] for _ in range(repeats + 1)]
    print("| Command | Median | Range | CPU |\n|---|---|---|---|")
    for name, runs in zip(commands, zip(*rounds[1:], strict=True), strict=True):  # The first round fills the caches.
        seconds, cpu = zip(*runs, strict=True)
        span = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"| {name} | {statistics.median(seconds):.2f} s | {span} | {statistics.median(cpu):.2f} s |")


def sampler() -> None:
    lists = {
        "with many distinct values": [(each, 7 * each, each % 1000, each % 3) for each in range(50_000)],
        "of a product": list(itertools.product(*map(range, (10, 10, 10, 5, 5, 2)))),
    }
    for name, cases in lists.items():
        began = time.process_time()
        choose(cases, 50)
        seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"50 of 50,000 cases {name}: {seconds:.2f} s of CPU, and the process has peaked at {peak:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `kernlane run`.", allow_abbrev=False
    )
    parser.add_argument("--sampler", action="store_true")
    parser.add_argument("--folder", default="tests")
    parser.add_argument("--repeats", type=int, default=5)
    options, flags = parser.parse_known_args()
    if options.sampler:
        sampler()
    else:
        first_test(options.folder, flags or ["--max-cases", "2"], options.repeats)


if __name__ == "__main__":
    main()
