"""What the `perf` lane times: refkernels' operators, at sizes that fill a GPU, or that a CPU gets through quickly."""

import pytest
import torch

import refkernels


@pytest.fixture
def device():
    return refkernels.default_device()


@pytest.fixture
def rows(device):
    return 8192 if device.type == "cuda" else 64


def test_add(time_kernel, rows, device):
    a, b = torch.randn(2, rows, 4096, device=device)
    torch.testing.assert_close(time_kernel(refkernels.add, a, b), a + b)


@pytest.mark.parametrize("hidden", [128, 4096])
def test_rms_norm(time_kernel, rows, hidden, device):
    x, weight = torch.randn(rows, hidden, device=device), torch.randn(hidden, device=device)
    expected = torch.nn.functional.rms_norm(x, [hidden], weight, eps=1e-6)
    torch.testing.assert_close(time_kernel(refkernels.rms_norm, x, weight), expected, rtol=1e-4, atol=1e-4)


def test_gemm(time_kernel, rows, device):
    a, b = torch.randn(rows, 256, device=device), torch.randn(256, 256, device=device)
    torch.testing.assert_close(time_kernel(refkernels.gemm, a, b), a @ b, rtol=1e-3, atol=1e-3)
