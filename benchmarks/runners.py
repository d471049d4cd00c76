"""Kernlane beside serial pytest, pytest-forked, a process for each file and pytest-xdist, on a suite of GPU tests.

Run it in a suite's root, or pass --own for the workload in this folder. It adds `.kernlane/` there, and
`kernlane run` has whatever history is in it. All runners load the same pytest plugins. Every test should pass, so
each failure is a false one.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from contest import KERNLANE, ONE_THREAD, PYTEST, Contender, Contest, in_turns

from kernlane._commands.run import cache_step
from kernlane._config.settings import load_project
from kernlane._devices.backends.backend import AbsentError
from kernlane._devices.backends.cuda import nvml
from kernlane._devices.ledger import Ledger
from kernlane._model.units import MIB
from kernlane._os import host

PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "xdist.plugin,pytest_forked"}
CACHES = ("TRITON_CACHE_DIR", "TILELANG_CACHE_DIR", "CUDA_CACHE_PATH")
OURS = "kernlane run"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, cpus = parser.add_argument, host.cpu_count()
    add("paths", nargs="*", default=["."])
    add("--own", action="store_true", help="use a copy of benchmarks/workload")
    add("--caches", nargs="+", choices=("cold", "warm"), default=["cold", "warm"])
    add("--slow", nargs="*", choices=("serial", "forked", "files"), default=["serial", "forked", "files"])
    add("--cap", type=float, default=120, help="seconds after which forked and files are shown as over")
    add("--cold-n", nargs="*", type=int, default=[cpus, max(1, cpus // 2)], help="xdist's -n values to try")
    add("--warm-n", nargs="*", type=int, default=[cpus, max(1, cpus // 2), max(1, cpus // 4)])
    add("--cold-repeats", type=int, default=3, help="of Kernlane and the best xdist")
    add("--warm-repeats", type=int, default=5)
    add("--one-process", metavar="POOL", help="also run --compile-ahead, cold, on this pool of the suite's settings")
    add("--autotune-one", action="store_true", help="also do less work, cold: under the pool, and under the best xdist")
    return parser.parse_args()


def slow_peers(options: argparse.Namespace) -> list[Contender]:
    paths = list(map(Path, options.paths))
    files = [file for path in paths for file in (sorted(path.rglob("test_*.py")) if path.is_dir() else [path])]
    each_file = [(*PYTEST, str(file)) for file in files]
    peers = {
        "serial": Contender("pytest", [(*PYTEST, *options.paths)]),
        "forked": Contender("pytest --forked", [(*PYTEST, "--forked", *options.paths)], cap=options.cap),
        "files": Contender("pytest FILE, one for each core", each_file, ONE_THREAD, host.cpu_count(), options.cap),
    }
    return [peers[name] for name in options.slow]


def device_watch() -> Callable[[], bool]:
    """The device is held while any process has a context on it, or Kernlane a lease."""
    ledger = Ledger()
    try:
        gauges = [nvml.Gauge(gpu.selector) for gpu in nvml.visible_gpus(os.environ)]
    except AbsentError:
        gauges = []
    idle = sum(gauge.used() for gauge in gauges)

    def is_held() -> bool:
        with ledger.transaction() as claims:
            leased = any(claim.devices and not claim.queued for claim in claims)
        return leased or sum(gauge.used() for gauge in gauges) > idle + 64 * MIB

    return is_held


def compare(options: argparse.Namespace, state: str, caches: Path) -> Contest:
    contest, env = Contest(device_watch()), {**PLUGINS, **{name: str(caches / name) for name in CACHES}}

    def run(contender: Contender) -> float:
        if state == "cold":
            for folder in (caches, load_project(Path.cwd()).state / cache_step.FOLDER):
                shutil.rmtree(folder, ignore_errors=True)
        return contest.run(contender, env).seconds

    ours = Contender(OURS, [(*KERNLANE, *options.paths, "--", "-q")])
    if state == "warm" and not caches.exists():
        Contest().run(ours, env)
    for peer in slow_peers(options) if state == "cold" else ():
        run(peer)
    counts = dict.fromkeys(getattr(options, f"{state}_n"))
    tried = [Contender(f"pytest -n {n}", [(*PYTEST, "-n", str(n), *options.paths)], ONE_THREAD) for n in counts]
    best = sorted(tried, key=run)[:1]
    run(ours)
    for contender in in_turns([ours, *best], getattr(options, f"{state}_repeats") - 1):
        run(contender)
    variants = [("--devices", options.one_process, "--compile-ahead")] if options.one_process else []
    if options.autotune_one:
        under_xdist = [("--runner", "xdist", "--workers", contender.name.split()[-1]) for contender in best]
        variants += [("--autotune", "one", *runner) for runner in ((), *under_xdist)]
    for flags in variants if state == "cold" else ():
        run(Contender(f"{OURS} {' '.join(flags)}", [(*KERNLANE, *flags, *options.paths, "--", "-q")]))
    return contest


def main() -> None:
    options = parse()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KERNLANE_LOCK_DIR"] = f"{scratch}/ledger"
        if options.own:
            os.chdir(shutil.copytree(Path(__file__).with_name("workload"), Path(scratch, "workload")))
        for state in options.caches:
            print(f"\nWith a {state} kernel cache:\n\n{compare(options, state, Path(scratch, 'caches')).table(OURS)}")


if __name__ == "__main__":
    main()
