import kernels
import pytest
import torch


@pytest.mark.parametrize("block", [256, 512, 1024])
@pytest.mark.parametrize("width", [1024, 2048, 3072, 4096, 6144, 8192])
def test_running_sum(width, block):
    x = torch.rand(256, width)
    torch.testing.assert_close(kernels.running_sum(x.cuda(), block).cpu(), x.cumsum(1), rtol=1e-4, atol=1e-4)
