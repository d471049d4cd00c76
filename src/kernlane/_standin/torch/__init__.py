"""A CUDA device for any build of torch. Its tensors live on the CPU, and the large ones hold only zeros."""

from kernlane._standin.standin import StandIn
from kernlane._standin.state import StandInState


def attach(standin: StandIn, state: StandInState) -> None:
    """Call this once torch is imported."""
    import torch

    from kernlane._standin.torch import cuda, modes, overrides, parity, tracing

    cuda.replace(standin, state)
    modes.enter(standin, state)
    overrides.attach(standin)
    parity.attach(standin, state)
    tracing.replace_compile(standin, state)
    for owner, check in (
        (torch.testing, "assert_close"),
        (torch.testing, "assert_allclose"),
        (torch, "allclose"),
        (torch.Tensor, "allclose"),
    ):
        if hasattr(owner, check):
            standin.value_check(owner, check)
