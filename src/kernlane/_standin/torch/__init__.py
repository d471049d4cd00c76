"""A CUDA device for any build of torch. Its tensors live on the CPU, and the large ones hold only zeros."""

import os

from kernlane._standin.standin import StandIn, StandInState

_NO_DYNAMO = "TORCHDYNAMO_DISABLE"


def attach(standin: StandIn, state: StandInState) -> None:
    """Call this once torch is imported."""
    import torch

    from kernlane._standin.torch import cuda, modes

    cuda.replace(standin, state)
    modes.enter(standin, state)
    if _NO_DYNAMO not in os.environ:  # Inductor would compile for the CPU, which takes long and proves nothing.
        os.environ[_NO_DYNAMO] = "1"
        state.patches.callback(os.environ.pop, _NO_DYNAMO, None)
    for owner, check in (
        (torch.testing, "assert_close"),
        (torch.testing, "assert_allclose"),
        (torch, "allclose"),
        (torch.Tensor, "allclose"),
    ):
        if hasattr(owner, check):
            standin.value_check(owner, check)
