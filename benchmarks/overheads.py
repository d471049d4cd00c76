"""What Kernlane costs where there is no GPU to save. Run it with the lanes' Python, on an otherwise idle host."""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from contest import KERNLANE, ONE_THREAD, PYTEST, Contender, Contest, in_turns

from kernlane._coverage.formats.lcov import read_lcov
from kernlane._os import host

ROOT = Path(__file__).resolve().parents[1]
ON_THE_CPU = ("-k", "not default and not schedule")  # Kernlane would compile these, which plain pytest can't.


def race(contenders: list[Contender], repeats: int) -> Contest:
    """The first is Kernlane. A round that doesn't count fills the caches."""
    contest = Contest()
    for contender in contenders:
        Contest().run(contender)
    for contender in in_turns(contenders, repeats):
        contest.run(contender)
    print(contest.table(contenders[0].name), flush=True)
    return contest


def trivial(repeats: int) -> None:
    """20,000 tests that do nothing, against pytest-xdist and against 2,000."""
    Path("pyproject.toml").touch()
    for number in range(200):
        (folder := Path("few" if number < 20 else "more")).mkdir(exist_ok=True)
        (folder / f"test_{number}.py").write_text("".join(f"def test_{case}(): pass\n" for case in range(100)))
    ours = (*KERNLANE, "--workers", "2")
    contenders = [
        Contender("kernlane run --workers 2", [(*ours, "--", "-q")]),
        Contender("pytest -n 2", [(*PYTEST, "-n", "2")]),
        Contender("kernlane run --workers 2, 2,000 tests", [(*ours, "few", "--", "-q")]),
    ]
    race(contenders, repeats)
    peaks = peak_memory(psutil.Popen(ours, stdout=subprocess.DEVNULL))
    print(f"Peak memory: the command {peaks[0]:.0f} MB, the largest process below it {max(peaks[1:]):.0f} MB")


def peak_memory(command: psutil.Popen) -> list[float]:
    """Of the command, and then of each process below it."""
    peaks = {command.pid: 0.0}
    while command.poll() is None:
        with suppress(psutil.Error, FileNotFoundError, ProcessLookupError):
            for process in (command, *command.children(recursive=True)):
                if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                    peaks[process.pid] = int(found[1]) * 1024 / 1e6
            command.wait(0.05)
    return list(peaks.values())


def lane(repeats: int) -> None:
    """A lane on one folder with nothing to build, against bare pytest on a build that is in place."""
    built = build_in_place("Release")
    os.chdir(ROOT)
    nox = (sys.executable, "-m", "nox", "-s", "examples", "--", "--dirs", "gemm")
    bare = Contender("pytest examples/gemm", [(*PYTEST, "examples/gemm")], {"PYTHONPATH": built, "CI": "true"})
    race([Contender("nox -s examples -- --dirs gemm", [nox]), bare], repeats)


def coverage(repeats: int) -> None:
    """Both have their instrumented build already, and end with a report."""
    env = {"PYTHONPATH": build_in_place("Debug", "-DCMAKE_CXX_FLAGS=--coverage"), "CI": "true", **ONE_THREAD}
    files = shutil.copytree(ROOT / "examples", "examples")
    tool, cpus = f"{sys.executable} -m coverage", host.cpu_count()
    each = f"{tool} run -p --source=src/refkernels -m pytest -q {ON_THE_CPU[0]} '{ON_THE_CPU[1]}'"
    Path("per-file.sh").write_text(
        f"cd {Path.cwd()}; find build -name '*.gcda' -delete\n"
        f"one() {{ {each} $1 | tail -n 1; }}; export -f one\n"  # Or another's dots could hide its count.
        f"ls {files}/*/test_*.py | xargs -n 1 -P {cpus} bash -c 'one $0'\n"
        f"{tool} combine -q && {tool} lcov -q -o python.info && {tool} html -q\n"
        f"{sys.executable} -m gcovr -j {cpus} --filter csrc --json cpp.json --html-details cpp.html build\n"
    )
    here = Path.cwd()
    os.chdir(ROOT)
    ours = (*KERNLANE, "examples", "--size", "small", "--coverage", "--out", str(here / "out"), "--", "-q", *ON_THE_CPU)
    theirs = Contender("coverage run -m pytest FILE, one for each core", [("bash", str(here / "per-file.sh"))], env)
    race([Contender("kernlane run --coverage", [ours]), theirs], repeats)
    plain = covered(here / "python.info") | {
        (file["file"], line["line_number"])
        for file in json.loads((here / "cpp.json").read_text())["files"]
        for line in file["lines"]
        if line["count"]
    }
    found = covered(here / "out/coverage/lcov.info")
    print(f"Lines: {len(found & plain)} in both, {len(found - plain)} only in ours, {len(plain - found)} not in ours")


def covered(lcov: Path) -> set[tuple[str, int]]:
    return {(name, line) for name, file in read_lcov(lcov).items() for line, count in file.lines.items() if count}


def build_in_place(kind: str, *defines: str) -> str:
    """Builds a copy of refkernels in the working directory, without Kernlane, and gives its import root."""
    for name in ("CMakeLists.txt", "csrc", "src/refkernels"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, name)
    configure = ("-B", "build", "-G", "Ninja", f"-DCMAKE_BUILD_TYPE={kind}", f"-DPython_EXECUTABLE={sys.executable}")
    for step in ((*configure, *defines), ("--build", "build"), ("--install", "build", "--prefix", "src")):
        subprocess.run(["cmake", *step], check=True, stdout=subprocess.DEVNULL)
    return str(Path("src").absolute())


def unused(repeats: int) -> None:
    """The plugin's import, against pytest's own."""
    command = [sys.executable, "-X", "importtime", "-c", "import pytest, kernlane._plugin"]
    logs = [subprocess.run(command, capture_output=True, text=True, check=True).stderr for _ in range(3 * repeats)]
    theirs, ours = (
        statistics.median(sum(map(int, re.findall(rf"(\d+) \| {name}\S*$", log, re.M))) / 1000 for log in logs)
        for name in ("pytest", "kernlane")
    )
    print(f"Importing pytest takes {theirs:.0f} ms, and the plugin {ours:.1f} ms: {ours / theirs:.3f} of that")


def main() -> None:
    known = {each.__name__: each for each in (trivial, lane, coverage, unused)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", choices=known)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.environ |= {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "xdist.plugin,pytest_timeout,kernlane._plugin",
    }
    os.environ["PATH"] = host.search_path()
    for name in options.benchmarks:
        print(f"\n{known[name].__doc__}\n")
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            known[name](options.repeats)


if __name__ == "__main__":
    main()
