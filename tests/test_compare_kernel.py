"""The fixture, its tolerances and messages, and what it holds when."""

import xml.etree.ElementTree as ET

import pytest
import torch

import kernlane
from harness import every_runner, needs


@pytest.mark.parametrize(
    ("dtype", "close", "far"),
    [
        (torch.float64, 1e-8, 1e-6),
        (torch.float32, 1e-4, 1e-3),
        (torch.float16, 1e-2, 5e-2),
        (torch.bfloat16, 4e-2, 0.1),
        (torch.int32, 0, 1),
    ],
)
def test_default_tolerances_follow_the_outputs_dtype(compare_kernel, dtype, close, far):
    compare_kernel(lambda x: (x + close).to(dtype), lambda x: x, torch.ones(3, dtype=torch.float64))
    with pytest.raises(AssertionError):
        compare_kernel(lambda x: (x + far).to(dtype), lambda x: x, torch.ones(3, dtype=torch.float64))
    compare_kernel(lambda x: (x + far).to(dtype), lambda x: x, torch.ones(3, dtype=torch.float64), atol=2 * far)


def test_a_mismatch_says_where_and_how_large(compare_kernel):
    def kernel(x):
        x[2:4, 5] += torch.tensor([0.5, 2.0], device=x.device)
        return x, {"sum": x}

    with pytest.raises(AssertionError) as raised:
        compare_kernel(kernel, lambda x: (x, {"sum": x}), torch.full((10, 10), 4.0))
    assert "output[1]['sum'] differs from the reference in 2 of 100 elements (2.0%), within [2:4, 5:6]" in str(
        raised.value
    )
    assert "worst at [3, 5]: 6.0 instead of 4.0, off by 2 (0.5 relative)" in str(raised.value)


@pytest.mark.parametrize(
    ("kernel", "golden", "phrase"),
    [
        (lambda x: x * torch.nan, lambda x: x * torch.nan, "the output has 2 NaN"),
        (lambda x: x / 0, lambda x: -x / 0, "inf instead of -inf"),
        (lambda x: x[None], lambda x: x, r"has shape \(1, 2\), but the reference has \(2,\)"),
        (lambda x: x.sum(), lambda x: 3.0, "2.0 instead of 3.0"),
        (lambda x: x.long() + 2**60, lambda x: x.long() + 2**60 + 1, "2 of 2 elements"),
        (lambda x: (x, x), lambda x: x, r"gave output\[0\], output\[1\], but the reference gave output"),
        (lambda x: 1e100, lambda x: 5e200, "1e.100 instead of 5e.200"),
        (lambda x: (x, x.dtype), lambda x: (x, torch.int8), "is torch.float32, but the reference's is torch.int8"),
        (lambda x: torch.zeros(4096).bfloat16(), lambda x: torch.ones(4096).softmax(0), "4096 of 4096"),
        (lambda x: None, lambda x: None, "anything to compare"),
    ],
)
def test_what_never_matches(compare_kernel, kernel, golden, phrase):
    with pytest.raises(AssertionError, match=phrase):
        compare_kernel(kernel, golden, torch.ones(2))


def test_either_side_may_work_in_place(compare_kernel):
    x = torch.ones(2)
    assert compare_kernel(lambda x, n: x.add_(n), lambda x, n: x.add_(n), x, 2).tolist() == [3, 3]
    assert x.tolist() == [1, 1]


def test_a_buffer_that_both_sides_write_hides_nothing(compare_kernel):
    out = torch.empty(2)
    with pytest.raises(AssertionError, match=r"7\.0 instead of 2\.0"):
        compare_kernel(lambda x: out.copy_(x * 7), lambda x: out.copy_(x + 1), torch.ones(2))


def test_inputs_keep_their_strides_and_aliasing(compare_kernel):
    def layout(a, b, layer):
        same_storage = a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
        return a.stride(), a.storage_offset(), same_storage, layer(a)

    x = torch.randn(4, 6)
    assert compare_kernel(layout, layout, x[:, 1::2], x, torch.nn.Linear(3, 2))[:3] == ((6, 2), 1, True)


def test_the_absolute_tolerance_follows_the_size_of_the_reference(compare_kernel):
    compare_kernel(torch.matmul, lambda a, b: a.double() @ b.double(), torch.randn(64, 4096), torch.randn(4096, 64))


def test_cap_threads_only_lowers_and_always_restores():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        with kernlane.cap_threads(8):
            assert torch.get_num_threads() == 4
        with pytest.raises(ZeroDivisionError), kernlane.cap_threads(2):
            1 / (torch.get_num_threads() - 2)
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)


COUNTED = """
    import torch
    from signal_box import *
    def test_compared(compare_kernel):
        compare_kernel(lambda x: log("kernel") or x + drift(), lambda x: log("golden") or x, torch.ones(1))
    def drift(): return told("log").count("kernel") == 3
    def test_plain(): pass
"""


def test_rounds_repeat_the_kernel_against_one_reference(project):
    project.write(test_a=COUNTED)
    project.run("--rounds", "5", "--workers", "1").expect(1, "This was round 3 of 5.")
    assert project.log == ["golden", "kernel", "kernel", "kernel"]


@every_runner
def test_skip_golden_is_unchecked_and_never_passed(project, runner):
    project.write(test_a=COUNTED)
    run = project.run("--skip-golden", *runner).expect(0, "1 passed, 1 unchecked in")
    assert run.outcomes == {"test_compared": "unchecked", "test_plain": "passed"}
    assert project.log == ["kernel"]
    assert [child.tag for child in ET.parse(run.out / "junit.xml").find(".//testcase")] == ["properties"]


def test_the_device_is_held_around_the_kernel_only(gpu_project):
    """Each reference waits for something that could not happen if it held the device, which both want to themselves."""
    gpu_project.env["OMP_NUM_THREADS"] = "12"
    gpu_project.write(
        test_a="""
        import pytest, torch
        from signal_box import *
        pytestmark = pytest.mark.kernlane(exclusive=True)
        def kernel(x):
            assert x.is_cuda == torch.cuda.is_available()
            log("+"); time.sleep(0.2); log("-")
            return x
        def test_slow_reference(compare_kernel):
            def golden(x):
                assert torch.get_num_threads() <= 8
                tell("computing"); wait_for("other kernel ran")
                time.sleep(0.5)
                return x
            compare_kernel(kernel, golden, torch.ones(1))
        def test_other(compare_kernel):
            wait_for("computing")
            compare_kernel(kernel, lambda x: x, torch.ones(1))
            tell("other kernel ran")
            compare_kernel(kernel, lambda x: x, torch.ones(1))
        """
    )
    slow = gpu_project.run("--workers", "2", "--rounds", "3").expect(0, "s in references").tests["test_slow_reference"]
    assert gpu_project.log == ["+", "-"] * 9
    assert slow["reference_seconds"] >= 0.5
    assert 0.6 <= slow["held_seconds"] <= slow["seconds"] - slow["reference_seconds"] + 0.01


def test_waiting_at_the_kernel_counts_as_neither_timeout_nor_duration(project):
    project.write(
        test_a="""
        import pytest, torch
        from signal_box import *
        pytestmark = pytest.mark.kernlane(memory="1GiB")
        @pytest.mark.timeout(0)
        def test_holds(compare_kernel):
            wait_for("started")
            compare_kernel(lambda x: tell("held") or time.sleep(6) or x, lambda x: x, torch.ones(1))
        def test_waits(compare_kernel):
            tell("started")
            compare_kernel(lambda x: x, lambda x: wait_for("held") and x, torch.ones(1))
        """
    )
    waits = project.run("--devices", "cpu:1x1GiB", "--workers", "2", "--timeout", "5").expect(0).tests["test_waits"]
    assert waits["wait_seconds"] > waits["seconds"]


@needs("cc")
def test_compile_time_is_that_of_compilers_only(project):
    project.write(
        {"a.c": "int main(void) { return 0; }"},
        test_a="""
        import subprocess
        def test_program(): subprocess.run(["cc", "a.c"], check=True)
        def test_other_program(): subprocess.run(["sleep", "0.1"], check=True)
        """,
    )
    program, other = project.run().expect(0).tests.values()
    assert 0 < program["compile_seconds"] <= program["seconds"]
    assert other["compile_seconds"] == 0
