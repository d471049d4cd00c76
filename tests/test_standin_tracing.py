"""``torch.compile`` and ``flex_attention`` on the stand-in, with the real Triton."""

import importlib.util

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")

TESTS = """
    import pytest, torch, triton, triton.language as tl
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    @triton.jit
    def copy_kernel(x, out):
        tl.store(out + tl.program_id(0), tl.load(x + tl.program_id(0)))

    def launch(x):
        assert x.is_cuda and torch.cuda.get_device_capability(x.device) >= (8, 0)
        assert torch.cuda.get_device_properties(x.device).multi_processor_count
        out = torch.empty(x.shape, device="cuda")
        with torch.cuda.device(x.device):
            copy_kernel[(x.numel(),)](x, out)
        return out

    @torch.library.custom_op("sample::copy", mutates_args=(), device_types="cuda")
    def copy(x: torch.Tensor) -> torch.Tensor: return launch(x)
    copy.register_fake(torch.empty_like)
    @torch.library.custom_op("sample::without_a_fake", mutates_args=(), device_types="cuda")
    def without_a_fake(x: torch.Tensor) -> torch.Tensor: return launch(x)

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x): return launch(x)
        @staticmethod
        def backward(context, gradient): return launch(gradient.contiguous())

    class Layer(torch.nn.Linear):
        def forward(self, x): return copy(super().forward(x).detach())

    def breaks(x):
        y = launch(x)
        print("a side effect")
        return y

    def decides(x): return launch(x) if x.sum() > 0 else x

    def ones(): return torch.ones(4, device="cuda")
    def whole(function): return torch.compile(function, fullgraph=True, mode="max-autotune")

    def test_good_kernel(): torch.testing.assert_close(whole(launch)(ones()), ones())
    def test_good_operator(): whole(lambda x: copy(x + 1))(ones())
    def test_good_module(): whole(Layer(4, 4).cuda())(ones())
    def test_good_function(): whole(lambda x: Function.apply(x))(ones().requires_grad_()).sum().backward()
    def test_good_opcheck(): torch.library.opcheck(copy, [ones()])
    def test_good_host_input(): whole(lambda x, sizes: None if sizes.is_cuda else launch(x))(ones(), torch.ones(1))
    def test_good_nested(): whole(lambda x, inner=whole(launch): inner(x) * 2)(ones())
    def test_good_break_is_allowed(): torch.compile(breaks)(ones())
    def test_good_break_is_expected():
        with pytest.raises(torch._dynamo.exc.Unsupported): whole(breaks)(ones())
        launch(ones())
    @pytest.mark.parametrize("length", [128, 8192])
    @pytest.mark.parametrize("wrap", [lambda function: function, whole], ids=["eager", "whole"])
    def test_good_flex(wrap, length):
        q = torch.randn(1, 8, length, 16, device="cuda", requires_grad=True)
        mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, length, length, device="cuda")
        bias = torch.ones(8, device="cuda")
        out = wrap(flex_attention)(q, q, q, lambda score, b, h, i, j: score + bias[h], mask)
        out.sum().backward()
        assert (out.shape, out.device, q.grad.device) == (q.shape, q.device, q.device)
        launch(ones())

    def test_bad_break(): launch(ones()); whole(breaks)(ones())
    def test_bad_second_call():
        traced = whole(lambda x, chatty: breaks(x) if chatty else launch(x))
        traced(ones(), False), traced(ones(), True)
    def test_bad_branch(): whole(decides)(ones())
    def test_bad_operator(): whole(lambda x: without_a_fake(x))(ones())
"""


def test_a_graph_break_fails_only_under_fullgraph(project):
    project.configure("[tool.kernlane]\nrechecks = 0")
    project.write(test_a=TESTS)
    run = project.run("--compile-only", "sm_80", "--workers", "1").expect(1)
    expected = {name: "failed" if name.startswith("test_bad") else "compiled" for name in run.tests}
    assert {name: test["message"] for name, test in run.tests.items() if test["outcome"] != expected[name]} == {}
    assert len(expected) == 17
    assert "print" in run.tests["test_bad_break"]["message"]
    assert "runs untraced" not in (run.out / "run.log").read_text()
