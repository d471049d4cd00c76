"""Which failures the stand-in excuses, and how far it carries a test on. It uses the real Triton and torch."""

import importlib.util

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")

PACKAGE = {
    "src/ops/__init__.py": """
        import torch, triton, triton.language as tl

        @triton.jit
        def scale_kernel(x, out, BY: tl.constexpr):
            tl.store(out + tl.program_id(0), tl.load(x + tl.program_id(0)) * BY)

        def scale(x, by=2, grid=None):
            out = torch.empty_like(x)
            scale_kernel[grid or (x.numel(),)](x, out, by)
            return out

        def blocks(x, size):
            return x.numel() // size

        def compact(x):
            return torch.empty(scale(x.int()).sum().item(), device=x.device)
    """,
    "src/ops/demo.py": """
        from ops import scale
        def show(x):
            assert scale(x).sum() == 8  # cut short
            scale(x, 3)
        def ratio(a, b):
            return b.sum().item() / a.sum().item()  # divides
    """,
    "tests/helpers.py": """
        import pytest, torch
        def error_of(a, b):
            return (a - b).abs().max().item()
        def assert_near(a, b):
            if a.shape != b.shape:
                raise AssertionError("shapes differ")
            wrong = (~torch.isclose(a, b)).sum().item()
            if wrong >= 1:
                raise AssertionError(f"{wrong} differ")
        def assert_below(value, limit):
            assert value < limit
        def collect(totals, a):
            totals.append(a.sum().item())
        def check_or_fail(a, b):
            if torch.equal(a.int(), b.int()):
                return
            pytest.fail("they differ")
    """,
}
# After the statements of each, the test launches a second kernel.
CARRIED_ON = {
    "helper": "assert_near(out, x * 2)",
    "bare": "assert (out == 2).all()",
    "variable": "error = error_of(out, x * 2)\nworst = max(error, 0.0)\nassert worst < 0.1",
    "parameter": "error = error_of(out, x * 2)\nassert_below(error, 0.1)",
    "collected": "errors = []\nfor i in range(2): errors.append(out[i].item())\nassert errors == [2, 2]",
    "fail": "check_or_fail(out, x * 2)",
    "other_error": "if out.sum() != 8:\n    raise ValueError('mismatch')",
    "numpy": "numpy.testing.assert_allclose(out.cpu().numpy(), 2)",
    "unittest": "unittest.TestCase().assertEqual(out[0].item(), 2)",
    "nonzero": "found = out.nonzero()\nassert len(found) == 4",
    "masked": "torch.testing.assert_close(out[out > 0], x * 2)",
    "expects": "with pytest.raises(RuntimeError):\n    scale(x)",
    "printed": "text = capfd.readouterr().out\nassert 'hello' in text",
    "timed": "event = torch.cuda.Event()\nassert event.elapsed_time(event) < 1",
    "sized_by_a_kernel": "assert compact(x).shape == (8,)",
    "inline_size": "assert out.unique().numel() == 7",
    "copied_to_the_host": "host = torch.zeros(4)\nhost.copy_(out)\nassert host.sum() == 8",
    "filled_by_a_helper": "errors = []\ncollect(errors, out)\nassert errors == [8]",
    "loop": "for i in range(3):\n    if out.sum() == 8: break\nassert i == 0",
    "index": "assert x[out.long() + 9].sum() == 1",
}
FAILED = {
    "shape": "assert_near(out, x * 2)\nassert out.shape == (5,)",
    "shape_in_a_helper": "assert_near(out, x * 2)\nassert_near(out, x[:2])",
    "shape_in_assert_close": "torch.testing.assert_close(out, x[:2])",
    "shape_in_equal": "assert torch.equal(out, x[:2])",
    "shape_in_numpy": "numpy.testing.assert_allclose(out.cpu().numpy(), numpy.ones(3))",
    "dtype": "assert (out > 0).all()\nassert out.dtype == torch.half",
    "dtype_in_assert_close": "torch.testing.assert_close(out, x.half())",
    "length": "total = out.sum().item()\nassert len(out) == x.size(0) + 1",
    "host_assert": "error = error_of(out, x * 2)\nassert_below(blocks(x, 2), 1)",
    "host_arithmetic": "assert_near(out, x * 2)\nblocks(x, 0)",
    "host_tensors": "torch.testing.assert_close(torch.ones(2), torch.zeros(2))",
    "words_of_pytest": "assert out.dim() == 2, 'DID NOT RAISE, and does not match '",
    "host_does_not_raise": "with pytest.raises(ValueError):\n    blocks(x, 2)",
    "shape_in_a_loop": "for n in (4, 5):\n    assert error_of(out, x.new_ones(n)) < 1",
    "no_gradient": "torch.testing.assert_close(out, x.grad)",
    "shape_in_a_list": "torch.testing.assert_close([out, out], [x, x[:2]])",
    "dtype_of_a_selection": "assert out[out > 0].dtype == torch.half",
    "cpu_tensor": "scale(torch.ones(4))",
    "grid": "scale(x, grid=(1, 65536))",
}
STOPPED = {"cut_short": "demo.show(x)", "divides": "ratio = demo.ratio(out, x)"}
OTHERS = """
@pytest.fixture
def total(): return scale(torch.ones(4, device="cuda")).sum().item()
def test_fixture(total):
    assert total == 8
    scale(torch.ones(4, device="cuda"), 3)
class TestSetUp(unittest.TestCase):
    def setUp(self): self.total = scale(torch.ones(4, device="cuda")).sum().item()
    def test_set_up(self):
        self.assertEqual(self.total, 8)
        scale(torch.ones(4, device="cuda"), 3)
def test_pinned(): scale_kernel[(1,)](torch.ones(4, pin_memory=True), torch.ones(4).pin_memory(), 2)
def test_expected_refusal():
    with pytest.raises(Exception): scale(torch.ones(4))
    assert scale(torch.ones(4, device="cuda")).sum() == 8
def ptx():
    x = torch.ones(4, device="cuda")
    return scale_kernel.warmup(x, x, 2, grid=(1,)).asm["ptx"]
def test_source(): assert "ld.global" in ptx()
def test_wrong_source(): assert "wgmma" in ptx()
"""


def write_tests(project, bodies, more=""):
    text = "import numpy, pytest, torch, unittest\nfrom helpers import *\nfrom ops import *\nfrom ops import demo\n"
    for name, body in bodies.items():
        lines = ["x = torch.ones(4, device='cuda')", "out = scale(x)", *body.splitlines(), "scale(x, 5)"]
        text += f"def test_{name}(capfd):\n" + "".join(f"    {line}\n" for line in lines)
    project.write({**PACKAGE, "tests/test_a.py": text + more})


@pytest.fixture(scope="module")
def run(module_project):
    write_tests(module_project, CARRIED_ON | FAILED | STOPPED, OTHERS)
    module_project.configure("[tool.kernlane]\nrechecks = 0")
    return module_project.run("--compile-only", "sm_80", "--workers", "1").expect(1)


def test_a_test_is_carried_on_to_its_later_kernels(run):
    tests = {name: run.tests[f"test_{name}"] for name in (*CARRIED_ON, "fixture", "set_up")}
    assert {
        name: test["message"] for name, test in tests.items() if not test["carried_on"] or test["kernels"] < 2
    } == {}


def test_only_values_are_excused(run):
    assert {name: outcome for name in FAILED if (outcome := run.outcomes[f"test_{name}"]) != "failed"} == {}
    assert "argument 0 is a CPU tensor" in run.tests["test_cpu_tensor"]["message"].partition("\n")[0]
    assert "its grid is (1, 65536, 1)" in run.tests["test_grid"]["message"].partition("\n")[0]
    assert run.outcomes["test_pinned"] == run.outcomes["test_expected_refusal"] == "compiled"


def test_a_test_of_the_generated_source_has_its_real_outcome(run):
    assert (run.outcomes["test_source"], run.tests["test_source"]["kernels"]) == ("passed", 1)
    assert run.outcomes["test_wrong_source"] == "failed"


def test_a_test_that_stops_early_is_named_with_a_remedy_that_works(run, module_project, project):
    for name, remedy in {"cut_short": "'src/ops/demo.py' to tool.kernlane", "divides": "'ops.demo:ratio'"}.items():
        [(file, line)] = module_project.marked_lines(name.replace("_", " "))
        assert run.tests[f"test_{name}"]["stopped_at"] == f"{file}:{line}"
        assert remedy in run.tests[f"test_{name}"]["remedy"]
        assert f"stopped early: tests/test_a.py::test_{name} [sm_80], at {file}:{line}. " in run.output
        assert f"at {file}:{line}. " in (run.out / "summary.md").read_text().partition("Stopped early\n")[2]
    write_tests(project, STOPPED)
    project.configure('[tool.kernlane.compile]\ntest_code = ["src/ops/demo.py"]\nvalue_checks = ["ops.demo:ratio"]')
    tests = project.run("--compile-only", "sm_80", "--workers", "1").expect(0).tests
    assert [(test["carried_on"], test["kernels"]) for test in tests.values()] == [(True, 3), (True, 2)]


def test_a_value_check_that_does_not_exist(project):
    project.write(helpers="", test_a="import helpers\ndef test_a(): pass")
    project.configure('[tool.kernlane.compile]\nvalue_checks = ["helpers:gone"]')
    project.run("--compile-only", "sm_80").expect(11, "value_checks: helpers has no function gone")


def test_a_script_is_carried_on_and_only_its_values_are_excused(project):
    start = "import torch\nfrom ops import scale\nx = torch.ones(4, device='cuda')\nassert scale(x).sum() == 8\n"
    project.write(
        {**PACKAGE, "examples/good.py": f"{start}scale(x, 3)", "examples/bad.py": f"{start}assert x.dim() > 1"}
    )
    project.configure('[tool.kernlane.scripts]\npaths = ["examples"]')
    tests = project.run("examples", "--compile-only", "sm_80").results["tests"]
    assert {test["id"]: (test["outcome"], test["kernels"]) for test in tests} == {
        "examples/bad.py::script": ("failed", 0),
        "examples/good.py::script": ("compiled", 2),
    }


def test_other_runs_get_no_bytecode_with_guards(project):
    del project.env["PYTHONDONTWRITEBYTECODE"]
    project.write(helpers="def check(): assert False", test_a="import helpers\ndef test_a(): helpers.check()")
    project.run("--compile-only", "sm_80").expect(1, "1 failed")
    assert "NameError" not in project.start_module("pytest").finish().expect(1, "1 failed").output
