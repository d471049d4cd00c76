"""How often ``kernlane bench`` raises a false alarm, and how often it catches a kernel that does a tenth more work.

Run it on a host with a GPU. It works on a copy of refkernels, in a repository of its own.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
COPIED = ("CMakeLists.txt", "csrc", "src/refkernels", "benchmarks/kernels")
SETTINGS = '[tool.kernlane.coverage]\njit_caches = ["REFKERNELS_CACHE_DIR"]\n'
# A tenth more blocks, which add the first elements again.
PLANT = (
    ("csrc/cuda/add.cu", "i = thread_index();", "i = thread_index() - (thread_index() < count ? 0 : count);"),
    (
        "src/refkernels/_operators/elementwise.py",
        "a, b, out.numel(), blocks=ceil_div(out.numel(), THREADS)",
        "a, b, out.numel(), blocks=ceil_div(out.numel() * 11 // 10, THREADS)",
    ),
)


def copy_refkernels(project: Path) -> None:
    for name in COPIED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, project / name)
    (project / "pyproject.toml").write_text(SETTINGS)
    (project / ".gitignore").write_text("__pycache__/\n")
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost")
    for step in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Base")):
        subprocess.run(["git", *step], cwd=project, check=True)


def compare(project: Path) -> set[str]:
    """The benchmarks that missed the gate."""
    command = [sys.executable, "-m", "kernlane", "bench", "--base", "HEAD", "--devices", "cuda"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if done.returncode not in (0, 12):
        sys.exit(done.stdout + done.stderr)
    report = json.loads((project / ".kernlane/out/bench/bench.json").read_text())
    rows = {each["id"].partition("::")[2]: each for each in report["benchmarks"]}
    ratios = (f"{name} {row['finding']} {(row['speed_up'] or {}).get('estimate', 0):.3f}" for name, row in rows.items())
    print(f"exit {done.returncode} in {report['seconds']:.0f} s:", ", ".join(ratios), flush=True)
    return {name for name, row in rows.items() if row["finding"] in ("slower", "broke", "vanished")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("code", choices=("identical", "slower"))
    parser.add_argument("--comparisons", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copy_refkernels(project := Path(folder))
        for name, old, new in PLANT if options.code == "slower" else ():
            text = (project / name).read_text()
            assert old in text, f"{name} has changed: update PLANT"
            (project / name).write_text(text.replace(old, new))
        missed = [compare(project) for _ in range(options.comparisons)]
    planted = {"test_add"} if options.code == "slower" else set()
    print(f"false alarms in {sum(bool(names - planted) for names in missed)} of {len(missed)}")
    if planted:
        print(f"the slowdown was caught in {sum(planted <= names for names in missed)} of {len(missed)}")


if __name__ == "__main__":
    main()
