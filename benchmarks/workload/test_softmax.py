import kernels
import pytest
import torch


@pytest.mark.parametrize("temperature", [0.5, 1.0, 2.0])
@pytest.mark.parametrize("width", [100, 512, 1000, 3000, 4096, 8000])
def test_softmax(width, temperature):
    x = torch.randn(512, width)
    torch.testing.assert_close(kernels.softmax(x.cuda(), temperature).cpu(), (x / temperature).softmax(1))


@pytest.mark.parametrize("temperature", [3.0, 4.0, 5.0, 6.0])
def test_on_two_fifths_of_the_card(temperature):
    rows = torch.cuda.get_device_properties(0).total_memory // 5 // (4 * 4096)
    x = torch.randn(rows, 4096, device="cuda")
    torch.testing.assert_close(kernels.softmax(x, temperature)[-8:].cpu(), (x[-8:].cpu() / temperature).softmax(1))
