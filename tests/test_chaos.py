"""Workers are killed at random during 500 tests. KERNLANE_CHAOS_SEEDS sets how many seeds to try."""

import os
import random
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from samples import bodies, numbered_functions

TESTS = 500
KILLS = 25
SOURCE = """
    import pytest, demo.numbers
    from signal_box import log
    @pytest.fixture(scope="module")
    def module(): yield
    @pytest.mark.parametrize("i", range({first}, {first} + 50))
    def test_it(module, i):
        log(i)
        assert getattr(demo.native, f"f{{i}}")() == getattr(demo.numbers, f"f{{i}}")() == i
"""


ANNOUNCING = {
    "once": """
        import psutil
        from signal_box import *
        MAIN = os.getpid()
        def announce():
            if psutil.Process().parents()[2].pid == MAIN: tell(str(os.getpid()))
        os.register_at_fork(after_in_child=announce)
    """,
    "each": "from signal_box import *\nif 'PYTEST_XDIST_WORKER' in os.environ: tell(str(os.getpid()))",
}


def kill_a_worker(project, run, chance):
    """Workers announce themselves as they start, so a kill can land in starting up, a test, a flush or an exit."""
    with suppress(psutil.NoSuchProcess):
        announced = {path.name for path in (project.root / "signals").iterdir()}
        ours = [child for child in psutil.Process(run.pid).children(recursive=True) if str(child.pid) in announced]
        if ours:
            chance.choice(ours).kill()


@pytest.mark.parametrize("seed", range(int(os.environ.get("KERNLANE_CHAOS_SEEDS", "2"))))
def test_one_verdict_each_and_the_innocents_coverage_whole(project, seed):
    collect = "each" if seed % 2 else "once"
    project.write(numbered_functions(TESTS))
    project.write({f"test_{first}.py": SOURCE.format(first=first) for first in range(0, TESTS, 50)})
    project.write(conftest=ANNOUNCING[collect])
    chance = random.Random(seed)
    started = project.start("run", "--coverage", "--workers", "4", "--collect", collect)
    for progress in sorted(chance.sample(range(1, TESTS), KILLS)):
        while len(project.log) < progress and started.process.poll() is None:
            time.sleep(0.002)
        kill_a_worker(project, started.process, chance)
    run = started.finish().expect(1)

    entries = run.results["tests"]
    outcomes = [(each["id"].rpartition("::")[2], each["outcome"]) for each in entries if not each["runs_with"]]
    assert sorted(name for name, _ in outcomes) == sorted(f"test_it[{i}]" for i in range(TESTS))
    counts = Counter(each["outcome"] for each in entries)  # A kill may also land in a module's teardown.
    assert set(counts) == {"passed", "crashed"}
    assert counts["crashed"] <= KILLS
    assert len(project.log) == len(set(project.log)), "no test ran twice"
    passed = {i for i in range(TESTS) if (f"test_it[{i}]", "passed") in outcomes}
    assert all(passed <= language for language in bodies(run.covered))
    print(f"seed {seed}: {counts['crashed']} crashed")
