import kernels
import pytest
import torch


@pytest.mark.parametrize("tile", [32, 64, 128])
@pytest.mark.parametrize("width", [256, 512, 768, 1024])
@pytest.mark.parametrize("depth", [128, 256, 512, 1024])
def test_gated_linear(depth, width, tile):
    x, (gate, up) = torch.randn(512, depth).half(), (torch.randn(2, depth, width) / depth**0.5).half()
    expected = torch.nn.functional.silu(x.float() @ gate.float()) * (x.float() @ up.float())
    actual = kernels.gated_linear(x.cuda(), gate.cuda(), up.cuda(), tile)
    torch.testing.assert_close(actual.cpu(), expected, rtol=1e-2, atol=1e-2)
