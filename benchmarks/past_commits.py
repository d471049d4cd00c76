"""Undoes a project's recent commits, one at a time, and prints what ``--changed`` selects for each.

Run it in a clean checkout, after a coverage run there:  python past_commits.py --count 30 src/ops
It runs no test: the shares of time are from that run.
Tests that failed in it are left out, since they are always selected.
"""

import argparse
import gc
import json
import statistics
import subprocess
import time
from pathlib import Path

from kernlane._config.settings import load_project
from kernlane._impact.changes import Doubt, impact_of
from kernlane._impact.dependencies import read_maps
from kernlane._model.results import Outcome


def git(*args: str, check: bool = True) -> str:
    return subprocess.run(["git", *args], capture_output=True, text=True, check=check).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", help="take the commits that touch these")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--results", type=Path, default=Path(".kernlane/out/default/results.json"))
    args, project = parser.parse_args(), load_project(Path.cwd())
    if git("status", "--porcelain", "--untracked-files=no"):
        parser.error("the checkout has edits, which would be lost")
    gc.set_threshold(100_000, 1000)  # As the command does.
    setting = list(read_maps(project.state))[-1]
    tests = json.loads(args.results.read_text())["tests"]
    seconds = {test["id"]: test["seconds"] for test in tests if not Outcome(test["outcome"]).is_failure}
    shares, slowest = [], 0.0
    print("| Commit | Share of the time | Test files | First reason |\n|---|---|---|---|")
    for commit in git("log", "--format=%h", f"-{args.count}", "--", *args.paths).split():
        git("revert", "--no-commit", "-Xtheirs", commit, check=False)  # A file that has gone since stays in conflict.
        git("add", "--update")
        began = time.perf_counter()
        try:
            impact = impact_of("HEAD", project, [setting], ())
            chosen = {test: why for test in seconds if (why := impact.why(test, test.partition("::")[0]))}
        except Doubt as doubt:
            chosen = dict.fromkeys(seconds, str(doubt))
        slowest = max(slowest, time.perf_counter() - began)
        git("reset", "--hard", "HEAD")
        shares.append(sum(map(seconds.get, chosen)) / sum(seconds.values()))
        files = " ".join(sorted({Path(test.partition("::")[0]).stem for test in chosen}))
        print(f"| {commit} | {shares[-1]:.1%} | {files} | {next(iter(chosen.values()), '')} |", flush=True)
    print(
        f"median {statistics.median(shares):.1%}, mean {statistics.mean(shares):.1%}; at most {slowest:.2f} s to choose"
    )


if __name__ == "__main__":
    main()
