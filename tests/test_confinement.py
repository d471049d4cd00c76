"""A test runs on the device that it has leased, or the run says why it can't."""

import pytest

from kernlane._devices.confinement import confined

CARDS = """
import ctypes
def cards():
    cuda, count, raw = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
    cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    return "".join((cuda.cuDeviceGetUuid_v2(raw, i), raw.raw.hex()[0])[1] for i in range(count.value))
"""


@pytest.mark.parametrize(
    ("written", "leased", "result"),
    [
        ("0", "B", "B"),
        ("3", "B", "B"),
        ("0,1,2", "B", "B"),
        ("1, 0", "BC", "C,B"),
        ("C", "BC", "C"),
        ("A", "BC", "B"),
        ("4", "45", "4"),
        ("", "B", ""),
        ("-1", "B", "-1"),
    ],
)
def test_what_the_suite_writes_is_read_among_the_leased(written, leased, result):
    assert confined(written, list(leased)) == result


@pytest.mark.parametrize("flags", [(), ("--collect", "each"), ("--runner", "xdist"), ("--workers", "0")], ids=" ".join)
def test_a_suite_that_chooses_its_own_card(standin_project, flags):
    standin_project.write(
        probe=CARDS,
        conftest="import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'",
        test_a="""
        import os, subprocess, sys, probe
        def test_child():
            command = [sys.executable, "-c", "import probe; assert probe.cards() == 'b'"]
            subprocess.run(command, env={**os.environ, "CUDA_VISIBLE_DEVICES": "0"}, check=True)
            assert subprocess.check_output(["printenv", "CUDA_VISIBLE_DEVICES"], env={**os.environ})[:6] == b"GPU-bb"
        def test_own(monkeypatch):
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
            assert (os.environ["CUDA_VISIBLE_DEVICES"], probe.cards()) == ("0,1", "b")
        """,
    )
    run = standin_project.run("--devices", "cuda:1", *flags).expect(0)
    assert "0" in flags or "it was kept to the leased devices" in run.notes


def test_each_fork_keeps_its_own_card(standin_project):
    test = "import probe\nfrom signal_box import *\ndef test_{0}(): tell('{0}', probe.cards()); wait_for('{1}')"
    standin_project.write(probe=CARDS, conftest="import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'")
    standin_project.write(test_a=test.format("a", "b"), test_b=test.format("b", "a"))
    standin_project.run("--workers", "2").expect(0)
    assert {standin_project.told("a"), standin_project.told("b")} == {"a", "b"}


def test_with_no_gpu_a_launchers_test_sees_what_it_wrote(project):
    project.write(
        test_a="""
        import subprocess
        def test_a(monkeypatch):
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
            assert subprocess.check_output(["printenv", "CUDA_VISIBLE_DEVICES"]) == b"0,1\\n"
        """
    )
    project.run().expect(0)


def test_a_mask_that_cuda_rejects_is_an_error_and_one_that_hides_is_not(standin_project):
    standin_project.write(test_a="def test_a(): pass")
    standin_project.env["CUDA_VISIBLE_DEVICES"] = "7"
    standin_project.run().expect(11, "CUDA rejects CUDA_VISIBLE_DEVICES='7'")
    standin_project.env["CUDA_VISIBLE_DEVICES"] = "NoDevFiles"
    standin_project.run().expect(0, "gives cpu:0")


def test_one_process_gets_the_card_that_fits(standin_project):
    standin_project.env["STANDIN_LATER_GIB"] = "80"
    standin_project.write(
        probe=CARDS,
        test_a="import probe, pytest\n@pytest.mark.kernlane(memory='40GiB')\ndef test(): assert probe.cards() == 'ba'",
    )
    standin_project.run("--workers", "0").expect(0)
