"""Sharing by memory with no annotations."""

import math
import sys

import pytest

from harness import eventually
from kernlane._devices import meter
from kernlane._devices.claims import Claim, State
from kernlane._devices.device import Device
from kernlane._model.causes import Cause, cause_of_death, cause_of_exception
from kernlane._model.units import GIB, MIB
from samples import HOLD

# Each takes 300 MiB, on a device that behaves as if only one fitted. Until told otherwise, the first two meet.
HUNGRY = """
    import fcntl, pytest
    from signal_box import *
    @pytest.mark.parametrize("i", range(2))
    def test_hungry(i):
        log(i)
        with open(HOME / "card", "w") as card:
            try: fcntl.flock(card, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                tell("met")
                raise MemoryError from None
            held = b"x" * 300 * 2**20
            wait_for("met")
            time.sleep(0.5)
"""


def test_out_of_memory_while_sharing_is_rerun_alone_and_learned(project):
    project.write(test_a=HUNGRY)
    flags = ("--devices", "cpu:1x500MiB", "--workers", "2")
    first = project.run(*flags).expect(0, "2 passed", "was rerun alone").tests.values()
    assert sorted(entry["reran_alone"] for entry in first) == [False, True]
    assert all(not entry["flaky"] and len(entry["attempts"]) == entry["reran_alone"] for entry in first)
    assert all(290 * MIB < entry["peak_memory"] < 400 * MIB for entry in first)
    second = project.run(*flags).expect(0).tests.values()
    assert not any(entry["reran_alone"] for entry in second)
    assert len(project.log) == 5


def test_alone_means_alone_on_the_host(project):
    project.write(test_a="from signal_box import *\ndef test_it():\n    if not told('go'): raise MemoryError")
    other = project.start("lease", "--", "sh", "-c", "echo > signals/held; until [ -e signals/go ]; do sleep 0.1; done")
    project.wait_for("held")
    run = project.start("run")
    eventually(lambda: "waiting for sole use" in run.output)
    project.tell("go")
    other.finish().expect(0)
    assert run.finish().expect(0).tests["test_it"]["reran_alone"]


def test_out_of_memory_when_alone_is_a_failure(project):
    project.write(
        test_a="from signal_box import *\ndef test_it(): log(1); raise RuntimeError('CUDA error: out of memory')"
    )
    assert project.run("--workers", "1").expect(1).outcomes == {"test_it": "failed"}
    assert len(project.log) == 1
    project.write(
        test_a="from signal_box import *\ndef test_it(): log(1); wait_for('b'); raise MemoryError",
        test_b="from signal_box import *\ndef test_other(): tell('b'); assert 'memory' == 'fine'",
    )
    run = project.run("--workers", "2").expect(1)
    assert [entry["reran_alone"] for entry in run.tests.values()] == [True, False]
    assert len(project.log) == 3


def test_a_learned_peak_above_the_budget_refuses_nothing(project):
    project.write(test_a="def test_it(): assert b'x' * 300 * 2**20")
    for _ in range(2):
        project.run("--devices", "cpu:1x200MiB").expect(0)


def test_memory_that_torch_knows_nothing_of_is_sampled(standin_project):
    standin_project.write(
        test_a="""
        from signal_box import *
        def test_it():
            tell("usage", f"{os.getpid()} {5 * 1024 + 768}")
            time.sleep(2)
        """
    )
    assert standin_project.run("--devices", "cuda:0").expect(0).tests["test_it"]["peak_memory"] == 5 * GIB


def test_what_foreign_processes_hold_is_counted(standin_project):
    standin_project.write({"signals/usage": "1 10240"}, test_a=HOLD.format(need="memory='8GiB'", count=1, together=1))
    started = standin_project.start("run", "--devices", "cuda:0")
    eventually(lambda: "waiting for 8.75 GiB on cuda:0, behind 10 GiB for processes with no lease" in started.output)
    assert standin_project.log == []
    (standin_project.root / "signals/usage").unlink()
    assert started.finish().expect(0).tests["test_holds[0]"]["wait_seconds"] > 0


def test_foreign_memory_is_told_from_ours_by_totals_and_not_waited_on_forever(monkeypatch):
    class Gauge:
        def __init__(self, _uuid): ...
        def used(self):
            return used * GIB

    def foreign(*held):
        claims = gauge.unclaimed([Claim(("GPU-0",), State.BUSY, 0.0, extra=size * GIB) for size in held], waiting=True)
        return sum(claim.memory for claim in claims) // GIB

    monkeypatch.setattr("kernlane._devices.backends.cuda.nvml.Gauge", Gauge)
    gauge = meter.Meter([Device("cuda", "0", "GPU-0", "test", 80 * GIB, selector="GPU-0")])
    used = 40
    assert (foreign(), foreign(31)) == (40, 40), "a claim that has not allocated yet hides nothing"
    used = 75
    assert foreign(31) == 44, "whatever exceeds the claims is foreign too"
    used = 31
    assert foreign(31) == 31, "no more than is in use"
    monkeypatch.setattr(meter, "PATIENCE_SECONDS", -math.inf)
    assert (foreign(), foreign(1)) == (0, 31)


def test_torchs_memory_is_measured_and_given_back(real_gpu_project):
    real_gpu_project.write(
        test_a="""
        import torch
        def test_fails_holding_memory():
            held = torch.empty(2**30, dtype=torch.uint8, device="cuda")
            assert held is None
        def test_next(): assert torch.cuda.memory_reserved() < 2**28
        """
    )
    failed, following = real_gpu_project.run("--workers", "1").expect(1).tests.values()
    assert following["outcome"] == "passed"
    assert following["peak_memory"] < GIB / 2 < GIB <= failed["peak_memory"]


@pytest.mark.parametrize("asker", ["test", "command"])
def test_16_idle_workers_make_way_for_nearly_the_whole_card(standin_project, asker):
    standin_project.write(
        test_a="""
        import gpu, pytest
        from signal_box import *
        @pytest.mark.parametrize("i", range(16))
        def test_small(i):
            gpu.work()
            log(os.getpid())
            wait_for("go")
        @pytest.mark.kernlane(memory="15GiB")
        def test_large(): pass
        """
    )
    run = standin_project.start("run", "--devices", "cuda:0", "--workers", "16")
    eventually(lambda: len(set(standin_project.log)) == 16)
    if asker == "command":
        other = standin_project.start("lease", "--devices", "cuda:0", "--memory", "15GiB", "--", "true")
        eventually(lambda: "waiting for" in other.output)
    standin_project.tell("go")
    run.finish().expect(0, "17 passed")
    assert asker == "test" or other.finish().code == 0


def test_a_shared_fixture_that_runs_out_of_memory_once_fails_no_test(project):
    project.write(
        test_a="""
        import pytest
        from signal_box import *
        @pytest.fixture(scope="session")
        def model():
            if not told("tried"):
                tell("tried")
                raise MemoryError
        @pytest.mark.parametrize("i", range(6))
        def test_it(model, i): pass
        """
    )
    project.run("--workers", "2").expect(0, "6 passed")


class OutOfMemoryError(RuntimeError):
    pass


def raised_from(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (OutOfMemoryError("Tried to allocate 31.00 GiB"), True),
        (RuntimeError("CUDA error: out of memory"), True),
        (raised_from(ValueError("no model"), MemoryError()), True),
        (AssertionError("assert 'ok' == 'out_of_memory'"), False),
        (ValueError(), False),
        (RuntimeError("out of resource: shared memory"), False),
    ],
)
def test_which_exceptions_count_as_out_of_memory(error, verdict):
    assert (cause_of_exception(error) is Cause.OUT_OF_MEMORY) is verdict


@pytest.mark.parametrize(
    ("stderr", "verdict"),
    [
        ("Traceback (most recent call last):\n  File 'child.py'\nRuntimeError: CUDA error: out of memory", True),
        ("terminate called after throwing an instance of 'std::bad_alloc'", True),
        ("RuntimeError: CUDA out of memory\nhandled\nValueError: another matter", False),
        ("RuntimeError: CUDA out of memory", False),
        ("    with raises(MemoryError):\nAssertionError: no MemoryError", False),
    ],
)
def test_which_deaths_count_as_out_of_memory(stderr, verdict):
    assert (cause_of_death(stderr) is Cause.OUT_OF_MEMORY) is verdict


def test_only_the_exception_that_failed_a_test_can_have_it_rerun(project):
    project.write(
        test_a="""
        import pytest, subprocess, sys
        from signal_box import *
        def test_prints(): print("RuntimeError: CUDA out of memory", file=sys.stderr); assert False
        def test_expects():
            with pytest.raises(MemoryError): pass
        @pytest.fixture
        def hungry():
            yield
            raise MemoryError
        def test_wrong_first(hungry): assert False
        def test_child(): subprocess.run([sys.executable, "-c", "raise MemoryError"], check=True)
        """
    )
    other = project.start("lease", "--", "sh", "-c", "echo > signals/held; until [ -e signals/go ]; do sleep 0.1; done")
    project.wait_for("held")
    started = project.start("run", "--workers", "1")
    eventually(lambda: "waiting for sole use" in started.output)
    project.tell("go")
    other.finish().expect(0)
    assert [test["reran_alone"] for test in started.finish().tests.values()] == [False, False, False, True]


def test_a_newcomer_sees_foreign_memory_behind_a_claim_that_is_not_yet_used(standin_project):
    standin_project.write({"signals/usage": "1 6144"})
    status = (sys.executable, "-m", "kernlane", "status")
    standin_project.kernlane("lease", "--memory", "7GiB", "--", *status).expect(0, "13.75 GiB held", "foreign  6 GiB")
